"""A robot whose `odom` topic disagrees with tf, as a Jackal's does."""

import time

from support.live_stack import START_S, LiveStack
from support.waiting import until

WARNING = "the odom topic disagrees with odom → base_link on tf"


def test_our_map_to_odom_is_right_for_tf_listeners(tmp_path, ros):
    with LiveStack(tmp_path, ros, {"only": "agent,belief,pose"}) as stack:
        robot = stack.up().external_node("ekf_robot.py")
        until(lambda: robot.lines, "map → odom", START_S)
        robot.send(velocity=[0.3, 0.6])
        turning_s = time.monotonic()
        until(lambda: len(robot.since(turning_s)) > 20, "some driving")
        assert max(line["error_m"] for line in robot.lines) < 0.1
        until(lambda: WARNING in stack.health("pose")["reason"], "the warning")


def test_another_slam_is_followed_until_it_stops(tmp_path, ros):
    def is_asked_to_move():
        return robot.lines and any(robot.lines[-1]["velocity"])

    with LiveStack(tmp_path, ros, {"only": "agent,mission_broker,explore"}) as stack:
        robot = stack.up().external_node("ekf_robot.py", "slam")
        until(lambda: WARNING in stack.health("explore")["reason"], "the warning", START_S)
        stack.command("arm")
        stack.command("mission", "cancel")
        stack.command("mission", "goto", "2", "0")  # straight ahead, if the robot is placed right
        speed, turn = until(lambda: is_asked_to_move() and robot.lines[-1]["velocity"], "a request")
        assert speed > 0
        assert abs(turn) < 0.3

        robot.send(localize=False)
        until(lambda: "stale" in stack.health("explore")["reason"], "the timeout")
        until(lambda: not is_asked_to_move(), "a zero request")
