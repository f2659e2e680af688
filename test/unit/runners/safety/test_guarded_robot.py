import numpy as np
import pytest

from qualia_core.geometry.pose import Velocity
from qualia_core.settings.robot import Disturbances
from qualia_core.state.site import MapPose, Site, Zone
from qualia_runners.safety.keep_out import KeepOut
from qualia_sim.buildings import generate
from support.floor_plans import GuardedRobot, floor


@pytest.mark.parametrize("latency", [False, True])
def test_flat_out_at_a_wall_it_stops_just_short(latency):
    robot = GuardedRobot(floor(4, 2), (1, 1, 0), latency=latency)
    for _ in range(120):
        robot.drive(Velocity(9, 0))
    assert robot.world.collisions == 0
    assert robot.world.clearance_m(robot.world.truth) < 0.1


@pytest.mark.parametrize(
    "disturbances", [Disturbances(), Disturbances.everything()], ids=["kind", "unkind"]
)
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_a_reckless_driver_hits_nothing(seed, disturbances):
    robot = GuardedRobot(generate(seed), None, seed=seed, **dict(disturbances))
    random = np.random.default_rng(seed)
    for _ in range(60):
        request = Velocity(random.choice([-0.5, 0.5, 0.5]), random.choice([0, 0, 1.5, -1.5, 0.5]))
        for _ in range(random.integers(3, 40)):
            robot.drive(request)
    assert robot.world.distance_m > 5  # it did drive, though mostly into walls
    assert robot.world.collisions == 0


def test_wheels_that_spin_against_something_unseen_are_stopped():
    robot = GuardedRobot(floor(8, 2), (1, 1, 0))
    robot.world.scene.gap_m = lambda _body, pose, _limit: 2 - pose.x  # a kerb, below the lidar
    for _ in range(150):
        robot.drive(Velocity(0.5, 0))
    assert "scan matching disagree" in robot.decision.reason
    assert robot.velocity == Velocity()


def box(left, bottom, right, top):
    corners = (left, bottom), (right, bottom), (right, top), (left, top)
    return Zone(rings=[[MapPose(x=x, y=y) for x, y in corners]])


@pytest.mark.parametrize(
    ("zones", "reason", "limit_m"),
    [({"far": box(40, 0, 41, 1)}, "lost among keep-out zones", 1.5), ({}, "lost", 2.3)],
)
def test_a_pose_that_times_out_counts_as_lost(zones, reason, limit_m):
    robot = GuardedRobot(floor(40, 2), (1, 1, 0))
    robot.guard.keep_out = KeepOut(Site(zones=zones))
    robot.drive(Velocity(0.5, 0), 1)
    robot.localised, before_m = False, robot.world.distance_m
    assert robot.drive(Velocity(0.5, 0), 12).reason == reason
    assert robot.world.distance_m - before_m < limit_m
    robot.localised = True
    assert robot.drive(Velocity(0.5, 0), 1).velocity == pytest.approx((0.5, 0))


def test_the_last_of_500_zones_is_enforced_far_from_where_the_robot_started():
    zones = {f"z{i}": box(i / 10, 9, i / 10 + 0.5, 9.5) for i in range(499)}
    robot = GuardedRobot(floor(9, 2), (1, 1, 0))
    robot.guard.keep_out = KeepOut(Site(zones=zones | {"glass": box(7, 0, 7.05, 2)}))
    robot.drive(Velocity(0.5, 0), 16)
    assert 6.6 < robot.world.truth.x < 6.8
