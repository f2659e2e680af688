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

TICK_S, DISCOVERY_PERIOD_S = 0.05, 0.5
ZERO_REPEATS = 20  # a base may subscribe best-effort, and miss one
TYPES = {"geometry_msgs/msg/Twist": Twist, "geometry_msgs/msg/TwistStamped": TwistStamped}
NOT_BASE = ("qualia_", "recorder", "rosbag2_recorder", "foxglove_bridge", "_ros2cli", "rqt", "rviz")


class Deadman:
    """With two topics it relays. With one it only monitors, so its crash blocks no command."""

    def __init__(self, source: str, target: str, timeout_s: float) -> None:
        self._source, self._target, self._timeout_s = source, target, timeout_s
        self._relays = source != target
        # Other nodes identify a base by its node name: a relay counts as one, a monitor does not.
        name = "qualia_relay" if self._relays else "qualia_deadman"
        self.node = rclpy.create_node(name, start_parameter_services=False)
        self._type: Any = None
        self._publisher: Any = None
        self._subscription: Any = None
        self._moved_s = self._searched_s = self._zeroed_s = -math.inf
        self._zeros_left = 0

    def tick(self) -> None:
        now_s = time.monotonic()
        if now_s - self._searched_s > DISCOVERY_PERIOD_S:
            self._searched_s = now_s
            self._match_base()
        timed_out = now_s - self._moved_s > self._timeout_s
        if self._zeros_left and timed_out and now_s - self._zeroed_s >= TICK_S:
            self._zeros_left, self._zeroed_s = self._zeros_left - 1, now_s
            self._send_zero()

    def shutdown(self) -> None:
        if self._publisher:
            self._send_zero()
            self._publisher.wait_for_all_acked(Duration(seconds=0.5))

    def _match_base(self) -> None:
        """Use the message type that the base subscribes to, since it ignores the other."""
        node, topic = self.node, self.node.resolve_topic_name(self._target)
        subs = node.get_subscriptions_info_by_topic(topic)
        wanted = {s.topic_type for s in subs if not s.node_name.startswith(NOT_BASE)} & TYPES.keys()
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
        self._restart_timeout()  # the base may still be executing an earlier command
        node.get_logger().info(f"{topic} ({self._type.__name__}) times out in {self._timeout_s} s")

    def _on_command(self, message: Any) -> None:
        if self._relays:
            self._publisher.publish(message)
        if (message.twist if self._type is TwistStamped else message) != Twist():
            self._restart_timeout()

    def _restart_timeout(self) -> None:
        self._moved_s, self._zeros_left = time.monotonic(), ZERO_REPEATS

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
        args = parser.parse_args(remove_ros_args(sys.argv)[1:])
    except RuntimeError as error:
        parser.error(f"bad --ros-args: {error}")
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _frame: signals.append(number))
    os.environ["ROS_SUPER_CLIENT"] = "TRUE"  # or a discovery server would hide the base
    os.environ.setdefault("FASTDDS_BUILTIN_TRANSPORTS", "UDPv4")  # a logout empties /dev/shm
    source = args.input or args.topic
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        deadman = Deadman(source, args.topic, args.timeout)
        input_topic, topic = map(deadman.node.resolve_topic_name, (source, args.topic))
    except (RuntimeError, ValueError) as error:
        parser.error(str(error))
    if source != args.topic and input_topic == topic:  # it would repeat the last command for ever
        parser.error(f"--input and --topic are both {topic}: leave --input out")
    deadman.node.get_logger().info(f"waiting for a base to subscribe to {topic}")
    executor = SingleThreadedExecutor()
    executor.add_node(deadman.node)
    try:
        while not signals:
            executor.spin_once(timeout_sec=TICK_S)
            deadman.tick()
    finally:
        deadman.shutdown()
        rclpy.shutdown()


if __name__ == "__main__":
    main()
