import numpy as np
import pytest

from qualia_core.errors import QualiaError
from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.sensors.readings import RawScan
from qualia_core.settings import load_settings
from qualia_core.settings.robot import Disturbances, Robot
from qualia_sim.recorded_people import Tracks
from qualia_sim.world import World
from support.floor_plans import floor

DISC, BOX = Robot(), Robot(footprint=(0.3, 0.2, -0.3, 0.2, -0.3, -0.2, 0.3, -0.2))


def among(tmp_path, *rows, robot=DISC, shape="legs"):
    """A robot at (2, 2) that faces along x, and people on tracks."""
    path = tmp_path / "tracks.csv"
    path.write_text("\n".join(["t_s,id,x_m,y_m", *(",".join(map(str, row)) for row in rows)]))
    people = Disturbances(people_tracks=path, people_shape=shape)
    return World(floor(10, 4), 0, people, start=Pose2(2, 2, 0), robot=robot)


def run(world, seconds, speed_mps=0.0):
    readings = []
    for _ in range(round(seconds * 20)):
        world.command(Velocity(speed_mps, 0))
        readings += world.step()
    return np.array([each.ranges for each in readings if isinstance(each, RawScan)])


def test_one_leg_stands_while_the_other_swings_past_it(tmp_path):
    world = among(tmp_path, (0, 1, 1, 3), (6, 1, 7, 3))
    run(world, 1)
    legs = []
    for _ in range(80):
        world.step()
        legs.append(sorted(world.scene.people.discs.tolist(), key=lambda disc: disc[1]))
    x, y, radii_m = np.transpose(legs)
    speeds_mps = np.diff(x) * 20
    assert speeds_mps.min(axis=0) == pytest.approx(0)
    assert speeds_mps.max(axis=0) == pytest.approx(2, abs=0.1)
    assert speeds_mps.mean(axis=1) == pytest.approx([1, 1], abs=0.05)
    assert (np.ptp(y), radii_m.max()) == pytest.approx((0.18, 0.06))


@pytest.mark.parametrize(
    ("shape", "ahead_m", "nearest_m"), [("legs", 7.95, 0.89), ("disc", 0.77, 0.77)]
)
def test_a_beam_passes_between_the_legs_of_someone_who_stands(tmp_path, shape, ahead_m, nearest_m):
    ranges = run(among(tmp_path, (0, 1, 3, 2), (9, 1, 3, 2), shape=shape), 1)[-1]
    assert (ranges[180], ranges.min()) == pytest.approx((ahead_m, nearest_m), abs=0.04)


@pytest.mark.parametrize("robot", [DISC, BOX], ids=["disc", "box"])
@pytest.mark.parametrize(
    ("track", "speed_mps", "collisions_and_contacts"),
    [
        ([(0, 1, 3, 2), (9, 1, 3, 2)], 0.5, (1, 0)),
        ([(0, 1, 2.8, 2), (9, 1, 3.7, 2)], 0.5, (1, 0)),
        ([(0, 1, 5, 2), (5, 1, 0, 2)], 0.0, (0, 1)),
        ([(0, 1, 0.5, 2), (6, 1, 7.7, 2)], 0.5, (0, 1)),
        ([(0, 1, 3, 2.5), (9, 1, 3, 2.5)], 0.5, (0, 0)),
    ],
    ids=["standing", "dawdling ahead", "at a parked robot", "from behind", "beside its way"],
)
def test_a_contact_counts_against_whoever_caused_it(
    tmp_path, robot, track, speed_mps, collisions_and_contacts
):
    world = among(tmp_path, *track, robot=robot, shape="disc")
    run(world, 4.5, speed_mps)
    assert (world.collisions, world.contacts) == collisions_and_contacts


@pytest.mark.parametrize("unyielding", [0, 1])
def test_only_those_who_never_give_way_walk_into_a_parked_robot(unyielding):
    people = Disturbances(people=True, people_unyielding=unyielding)
    world = World(floor(3, 3), 0, people, start=Pose2(1.2, 1.2, 0))
    assert np.count_nonzero(run(world, 60).min(axis=0) < 1.1) > 90
    assert (world.collisions, world.contacts > 0) == (0, unyielding)


def test_tracks_come_from_a_setting_and_start_again_at_their_end(tmp_path):
    (tmp_path / "crowd.csv").write_text("id,t_s,x_m,y_m\n7,12,3,1\n7,10,1,1\n8,11,1,3\n8,12,1,3\n")
    (tmp_path / "sim.yaml").write_text("/**: {ros__parameters: {sim.people_tracks: crowd.csv}}")
    world = World.from_settings(floor(9, 4), 0, load_settings(tmp_path / "sim.yaml"), Pose2(8, 2))
    for seconds, centres in (0.5, {7: 1.5 + 1j}), (1, {7: 2.5 + 1j, 8: 1 + 3j}), (0.55, {}):
        run(world, seconds)
        assert world.scene.people.centres == pytest.approx(centres)
    run(world, 0.5)
    assert world.scene.people.centres == pytest.approx({7: 1.5 + 1j})


@pytest.mark.parametrize(
    "text", [None, "", "t,id,x,y\n0,1,2,3", "t_s,id,x_m,y_m\n0,1,2", "t_s,id,x_m,y_m\n0,1,nan,3"]
)
def test_a_bad_file_of_tracks_is_refused_by_name(tmp_path, text):
    if text is not None:
        (tmp_path / "crowd.csv").write_text(text)
    with pytest.raises(QualiaError, match=r"crowd\.csv"):
        Tracks.load(tmp_path / "crowd.csv")
