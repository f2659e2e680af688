"""Without `belief`, a base with no timeout is still told zero when `drive` freezes or dies."""

import signal
import subprocess
import time

from support.live_stack import QUALIA, START_S, LiveStack
from support.waiting import until

DEADLINE_S = 0.5


def start_turning(stack, twist):
    robot = stack.external_node("outside_robot.py", "/", twist)
    stack.until_ok("drive")
    if stack.run.has("watchdog"):
        stack.until_ok("watchdog")
    stack.command("arm")
    robot.send(teleop=[0, 1.0])
    return robot


def seconds_to_zero(stack, robot, signal_number):
    """Signal `drive` while the robot moves, and time the first zero that no motion follows."""
    began_s = time.monotonic()

    def is_moving():
        last = robot.since(began_s)[-10:]
        return len(last) == 10 and all(any(line["velocity"]) for line in last)

    def zeros():
        lines = robot.since(signalled_s)
        moving = [i for i, line in enumerate(lines) if any(line["velocity"])]
        return lines[max(moving, default=-1) + 1 :]

    until(is_moving, "steady motion", START_S)
    signalled_s = time.monotonic()
    stack.signal("drive", signal_number)
    until(lambda: len(zeros()) >= 3, "zeros on cmd_vel", 3)
    return zeros()[0]["at_s"] - signalled_s


def assert_stops_when_drive_freezes_or_dies(stack, robot):
    try:
        assert seconds_to_zero(stack, robot, signal.SIGSTOP) <= DEADLINE_S
    finally:
        stack.signal("drive", signal.SIGCONT)
    assert seconds_to_zero(stack, robot, signal.SIGKILL) <= DEADLINE_S


def test_a_stack_without_belief_still_stops_the_base(tmp_path, ros):
    with LiveStack(tmp_path, ros, {"only": "agent,drive"}) as stack:
        robot = start_turning(stack.up(), "TwistStamped")
        assert_stops_when_drive_freezes_or_dies(stack, robot)
        # The robot's clock began at 1 s, so a stamp from any other clock is years away.
        assert abs(robot.lines[-1]["stamp_age_s"]) < 2
        assert stack.interrupt() == 0
        stack.assert_left_nothing()


def test_a_drive_that_joins_by_itself_gets_a_watchdog(tmp_path, ros):
    with LiveStack(tmp_path, ros, {"only": "agent"}) as stack:
        stack.up().until_ok()
        drive = subprocess.Popen([*QUALIA, "node", "drive"], env=stack.environment)
        stack.callback(drive.wait)
        stack.callback(drive.kill)
        until(lambda: stack.run.pid_of("drive"), "drive to join", START_S)
        assert_stops_when_drive_freezes_or_dies(stack, start_turning(stack, "Twist"))
        assert stack.interrupt() == 0
        assert not stack.run.pid_of("watchdog")
