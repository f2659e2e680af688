"""The guard's limits may change while the robot moves."""

import pytest

from qualia_core.geometry.pose import Velocity
from qualia_core.settings import Settings
from qualia_core.settings.robot import Robot
from qualia_runners.safety.perception import Perception
from support.floor_plans import GuardedRobot, cells_of, floor

FULL_AHEAD = Velocity(3.0, 0.0)
FAST = {"max_speed_mps": 2.0, "max_accel_mps2": 0.5}


def limits(**robot):
    return Settings(robot=Robot(**robot))


def fast_base(length_m):
    return GuardedRobot(floor(length_m, 3), (1, 1.5, 0), limits(**FAST), latency=True)


@pytest.mark.parametrize("at_first", [{"max_speed_mps": 0.2}, FAST | {"max_accel_mps2": 8}])
def test_more_speed_or_less_braking_is_as_safe_as_starting_so(at_first):
    robot, fastest_mps = fast_base(14), 0
    robot.settings = limits(**at_first)
    robot.restart()
    robot.drive(Velocity(0.2, 0), 1)
    robot.guard.configure(limits(**FAST))
    for _ in range(130):
        robot.drive(FULL_AHEAD)
        fastest_mps = max(fastest_mps, robot.velocity.linear_mps)
    assert fastest_mps > 1.9
    assert robot.world.truth.x > 13.5
    assert robot.world.collisions == 0
    assert robot.guard.perception.radius_m == Perception(limits(**FAST)).radius_m


def test_a_fast_robot_that_is_slowed_still_sees_as_far_as_it_needs_to_stop():
    robot, slow = fast_base(11), limits(**FAST | {"max_speed_mps": 0.1})
    while robot.velocity.linear_mps < 1.9:
        robot.drive(FULL_AHEAD)
    robot.guard.configure(slow)
    robot.drive(FULL_AHEAD, 0.5)
    assert robot.guard.perception.memory.obstacles[:, 0].max() > 9.8
    robot.drive(FULL_AHEAD, 7)
    assert robot.velocity.linear_mps <= 0.1 + 1e-9
    assert (robot.world.collisions, robot.guard.fault) == (0, "")
    assert robot.guard.perception.radius_m == Perception(slow).radius_m


def test_what_the_guard_remembers_is_kept():
    robot = GuardedRobot(floor(6, 3), (1, 1.5, 0), Settings(sim_lidar={"range_min_m": 0.5}))
    robot.world.walls.solid[cells_of(robot.world.walls.plan, (2, 1.4, 2.2, 1.6))] = True
    robot.drive(FULL_AHEAD, 4)
    robot.guard.configure(limits(max_speed_mps=1.0))
    robot.drive(FULL_AHEAD, 2)
    assert robot.world.truth.x > 1.7
    assert robot.world.collisions == 0
