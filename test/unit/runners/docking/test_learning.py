import numpy as np
import pytest

from qualia_core.errors import RefusedError
from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.scans import Observation, Scan
from qualia_core.settings import load_settings
from qualia_runners.docking.learning import ScansAtRest, learn_dock, warnings_about
from support.docks import add_leg, in_front, rig_on


def refusal(rig, backwards=None):
    with pytest.raises(RefusedError) as raised:
        rig.learn(backwards=backwards)
    assert not rig.site.docks
    return str(raised.value)


@pytest.mark.parametrize(
    ("shape", "robot", "backwards"),
    [("box", None, True), ("cradle", None, False), ("v", "turtlebot3_burger", True)],
)
def test_the_shape_is_the_dock_alone_and_the_direction_is_inferred(shape, robot, backwards):
    rig = rig_on(shape, robot, backwards=backwards)
    dock = rig.learn()
    assert dock.backwards == backwards
    assert dock.base_pose == pytest.approx(rig.dock.docked)
    edges = [np.linspace(each, np.roll(each, 1, 0), 200) for each in rig.dock.outlines]
    truth = np.concatenate([each.reshape(-1, 2) for each in edges]) @ (1, 1j)
    points = dock.base_pose.apply(np.array(dock.shape)) @ (1, 1j)
    assert np.abs(points[:, None] - truth).min(axis=1).max() < 0.012
    assert warnings_about(dock, charging=True) == []
    assert "not charging" in warnings_about(dock, charging=False)[0]


def test_someone_who_stands_by_is_no_part_of_the_dock_and_gives_a_wall_no_shape():
    with_box, flat = rig_on("box"), rig_on("flat")
    for rig in (with_box, flat):
        for leg in ((-0.1, 0.36), (-0.1, 0.56), (-0.7, 0.1), (-0.7, -0.1)):
            add_leg(rig, *leg)
    dock = with_box.learn()
    assert min(x for x, _ in dock.shape + dock.backdrop) > 0.19
    assert "as a flat wall does" in refusal(flat)


def test_a_round_pillar_gives_no_heading():
    rig = in_front(rig_on("flat"), 1.2)
    add_leg(rig, -1.0, 0.0, diameter_m=0.4)
    assert "looks the same" in refusal(rig)


def test_a_dock_that_is_too_near_for_the_lidar_is_refused():
    assert "nothing within 0.12 m of itself" in refusal(rig_on("cradle", "turtlebot3_burger"))


def test_a_dock_in_a_blind_sector_is_refused():
    assert "blind behind" in refusal(rig_on(backwards=True, sim__blind_rear=True), backwards=True)
    masked = rig_on("box", backwards=True, lidar__blind_sectors_deg=[160.0, 200.0])
    assert "blind behind" in refusal(masked)


def test_a_robot_that_is_not_on_a_dock_or_may_not_reverse_is_refused():
    assert "Put the robot on the dock" in refusal(in_front(rig_on()))
    assert "max_reverse_mps" in refusal(rig_on(navigation__max_reverse_mps=0.0))


def test_with_something_at_both_ends_the_direction_must_be_given():
    rig = rig_on()
    add_leg(rig, -0.5, 0.0)
    assert "say whether it docks backwards" in refusal(rig)
    assert not rig.learn(backwards=False).backwards


def test_a_base_that_docks_by_itself_needs_no_scan():
    dock = learn_dock([], Pose2(1, 2, 3), load_settings(robot="turtlebot4"))
    assert (dock.base_pose, dock.shape) == (Pose2(1, 2, 3), [])


def test_scans_count_only_at_rest():
    gathered = ScansAtRest()
    with pytest.raises(RefusedError, match="dock_command"):
        gathered.take("no scan on /scan")
    for step in range(50):
        scan = Scan(step * 10**8, (0, 0), np.zeros(1), np.ones(1), 3.0)
        gathered.add(Observation(scan, Pose2(0.002 * step)))
    with pytest.raises(RefusedError, match="is moving"):
        gathered.take()
