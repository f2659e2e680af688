#!/usr/bin/env python3
"""Gives a base a `cmd_vel` timeout: when the commands stop, it sends zeros.

Run it on the computer that the base is wired to. This file needs only rclpy, so it can be copied
there alone: `python3 deadman.py --help`.
"""

import argparse
import math
import os
import signal
import sys
import time
from typing import Any

import rclpy
from geometry_msgs.msg import Twist, TwistStamped
from rclpy.duration import Duration
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from rclpy.utilities import remove_ros_args

TICK_S, SEARCH_S = 0.05, 0.5
ZEROS = 20  # a base may subscribe best-effort, and miss one
TYPES = {"geometry_msgs/msg/Twist": Twist, "geometry_msgs/msg/TwistStamped": TwistStamped}
NO_BASES = ("qualia_", "recorder", "rosbag2_recorder", "foxglove_bridge", "_ros2cli", "rqt", "rviz")


class Deadman:
    """With two topics it relays. With one it only listens, so its own death cuts nothing off."""

    def __init__(self, source: str, target: str, timeout_s: float) -> None:
        self._source, self._target, self._timeout_s = source, target, timeout_s
        self._relays = source != target
        # To whoever looks for a base, a relay is one and a listener is not.
        name = "qualia_relay" if self._relays else "qualia_deadman"
        self.node = rclpy.create_node(name, start_parameter_services=False)
        self._type: Any = None
        self._publisher: Any = None
        self._subscription: Any = None
        self._moved_s = self._searched_s = self._zeroed_s = -math.inf
        self._zeros_owed = 0

    def tick(self) -> None:
        now_s = time.monotonic()
        if now_s - self._searched_s > SEARCH_S:
            self._searched_s = now_s
            self._follow_the_base()
        is_silent = now_s - self._moved_s > self._timeout_s
        if self._zeros_owed and is_silent and now_s - self._zeroed_s >= TICK_S:
            self._zeros_owed, self._zeroed_s = self._zeros_owed - 1, now_s
            self._send_zero()

    def leave(self) -> None:
        if self._publisher:
            self._send_zero()
            self._publisher.wait_for_all_acked(Duration(seconds=0.5))

    def _follow_the_base(self) -> None:
        """Use the type that it subscribes to, since it ignores the other."""
        node, topic = self.node, self.node.resolve_topic_name(self._target)
        ends = node.get_subscriptions_info_by_topic(topic)
        wanted = {e.topic_type for e in ends if not e.node_name.startswith(NO_BASES)} & TYPES.keys()
        if not wanted or self._type in [TYPES[name] for name in wanted]:
            return
        if self._publisher:
            node.destroy_publisher(self._publisher)
            node.destroy_subscription(self._subscription)
        self._type = TYPES[min(wanted)]
        self._publisher = node.create_publisher(self._type, self._target, 1)
        any_publisher = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
        self._subscription = node.create_subscription(
            self._type, self._source, self._on_command, any_publisher
        )
        self._expect_motion()  # the base may be running on a command from before our start
        node.get_logger().info(f"{topic} ({self._type.__name__}) times out in {self._timeout_s} s")

    def _on_command(self, message: Any) -> None:
        if self._relays:
            self._publisher.publish(message)
        if (message.twist if self._type is TwistStamped else message) != Twist():
            self._expect_motion()

    def _expect_motion(self) -> None:
        self._moved_s, self._zeros_owed = time.monotonic(), ZEROS

    def _send_zero(self) -> None:
        zero = self._type()
        if self._type is TwistStamped:
            zero.header.stamp = self.node.get_clock().now().to_msg()
        self._publisher.publish(zero)


def _seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be a number of seconds above 0, not {text}")
    return float(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="--ros-args may follow.")
    parser.add_argument("--topic", default="cmd_vel", help="what the base subscribes to")
    parser.add_argument("--input", help="relay commands from this other topic")
    parser.add_argument("--timeout", type=_seconds, default=0.3, help="in seconds; 0.3 by default")
    try:
        given = parser.parse_args(remove_ros_args(sys.argv)[1:])
    except RuntimeError as error:
        parser.error(f"bad --ros-args: {error}")
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _frame: signals.append(number))
    os.environ["ROS_SUPER_CLIENT"] = "TRUE"  # or a discovery server would hide the base
    os.environ.setdefault("FASTDDS_BUILTIN_TRANSPORTS", "UDPv4")  # a logout empties /dev/shm
    source = given.input or given.topic
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        deadman = Deadman(source, given.topic, given.timeout)
        heard, topic = map(deadman.node.resolve_topic_name, (source, given.topic))
    except (RuntimeError, ValueError) as error:
        parser.error(str(error))
    if source != given.topic and heard == topic:  # it would repeat the last command for ever
        parser.error(f"--input and --topic are both {topic}: leave --input out")
    deadman.node.get_logger().info(f"waiting for a base to subscribe to {topic}")
    executor = SingleThreadedExecutor()
    executor.add_node(deadman.node)
    try:
        while not signals:
            executor.spin_once(timeout_sec=TICK_S)
            deadman.tick()
    finally:
        deadman.leave()
        rclpy.shutdown()


if __name__ == "__main__":
    main()
