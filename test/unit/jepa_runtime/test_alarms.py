"""What an approved model's alarm can and cannot do to the robot."""

import numpy as np
import pytest

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.pose import Velocity
from qualia_core.state.site import MapPose
from qualia_runners.navigation.navigator import Navigator
from support.floor_plans import GuardedRobot, floor

AHEAD = Velocity(0.5, 0)


def drive(robot, scans, alarm=""):
    for _ in range(scans):
        if alarm:
            robot.guard.alarm(alarm, robot.world.now_ns)
        robot.drive(AHEAD)
    return robot.velocity.linear_mps


def test_an_alarm_slows_the_robot_only_while_it_repeats():
    robot = GuardedRobot(floor(9, 3), (1, 1.5, 0), None)
    speeds = drive(robot, 10), drive(robot, 10, "slipping"), drive(robot, 20)
    assert speeds == pytest.approx((0.5, 0.15, 0.5))


def test_an_alarm_does_not_override_the_guard():
    robot = GuardedRobot(floor(2, 3), (1, 1.5, 0), None)
    assert drive(robot, 100, "stuck") < 0.02
    assert robot.world.collisions == 0


def test_an_alarm_starts_one_recovery_and_never_fails_the_trip():
    plan = floor(6, 4)
    robot = GuardedRobot(plan, (1, 2, 0), None)
    navigator = Navigator(robot.settings, BeliefRisk())
    navigator.planner.on_map(plan)
    world = robot.world
    navigator.update(world.now_ns, robot.state)
    speeds = []
    for request in navigator.go_to(MapPose(x=5.0, y=2.0)):
        robot.drive(request)
        navigator.update(world.now_ns, robot.state)
        speeds.append(request.linear_mps)
        if len(speeds) >= 10:
            navigator.on_alarm()
    assert min(speeds[:10]) > 0 > max(speeds[10:25])
    assert min(speeds[60:]) >= 0
    assert np.hypot(world.truth.x - 5, world.truth.y - 2) < 0.15
