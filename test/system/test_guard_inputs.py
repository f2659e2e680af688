"""The guard on a robot with a short lidar, a wrong clock and a bumper that reports only changes."""

import signal
import time

import numpy as np
import pytest

from qualia_core.state import flags
from support.scenarios import comes_to_rest, cruising
from support.waiting import until


def until_reported(stack, reason):
    until(lambda: reason in stack.health("drive")["reason"], reason)


def until_held(stack, robot, reason):
    until_reported(stack, reason)
    comes_to_rest(robot, time.monotonic())


@pytest.mark.stack(only="agent,belief,drive", settings={"ros": {"hazard_topic": "bumper"}})
class TestGuardInputs:
    @pytest.fixture(scope="class")
    @classmethod
    def robot(cls, stack):
        robot = stack.external_node("outside_robot.py", "/", "TwistStamped", "short")
        stack.until_ok()
        stack.command("arm")
        return robot

    @pytest.fixture
    def driving(self, stack, robot):
        stack.post("/arm").raise_for_status()
        robot.send(bumper=False, teleop=[0.1, 0], sideways=0.0)
        cruising(robot)

    def test_a_bumper_pressed_before_the_start_holds_until_released(self, stack, robot):
        held_s = time.monotonic()
        until_reported(stack, "hazard")
        robot.send(teleop=[0.1, 0])
        until_held(stack, robot, "hazard")
        assert not any(any(line["velocity"]) for line in robot.since(held_s))
        robot.send(bumper=False)
        cruising(robot)

    def test_commands_are_stamped_with_the_robots_clock(self, robot, driving):
        """That clock began at 1 s, and falls behind whenever the robot's timer is late."""
        assert np.median([abs(line["stamp_age_s"]) for line in robot.lines[-10:]]) < 0.5

    def test_an_impossible_odometry_twist_is_reported(self, stack, robot, driving):
        robot.send(twist=100)
        until_reported(stack, "dropped impossible odometry twist: 1 so far")

    def test_a_sideways_command_is_reported(self, stack, robot, driving):
        robot.send(sideways=0.2)
        until_reported(stack, "sideways motion is ignored")

    def test_a_bump_while_drive_restarts_is_not_missed(self, stack, robot, driving):
        stack.signal("drive", signal.SIGKILL)
        robot.send(bump=True)
        until_held(stack, robot, "hazard")
        robot.send(bump=False)
        cruising(robot)

    def test_one_sensor_does_not_clear_anothers_hazard(self, stack, robot, driving):
        robot.send(cliff=True)
        until_held(stack, robot, "hazard")
        robot.send(bump=True, cliff=False)
        until_held(stack, robot, "stopped")
        assert "several nodes" in flags.stop_of(stack.home).reason
        stack.command("arm")
        cruising(robot)

    def test_a_stop_that_cannot_be_stored_holds_through_a_restart(self, stack, robot, driving):
        (stack.home.path / "stopped").symlink_to("nowhere/stopped")  # which cannot be written
        robot.send(stop=True)
        until_held(stack, robot, "stopped")
        stack.kill("drive")
        until_held(stack, robot, "stopped")

    def test_the_robot_hits_nothing(self, stack, robot, driving):
        stack.shut_down()
        assert robot.lines[-1]["hits"] == 0
