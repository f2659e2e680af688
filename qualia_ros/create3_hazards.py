"""Relays the bumpers and cliff sensors of a Create 3, the TurtleBot 4's base, to `hazard`."""

import signal
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import rclpy
from irobot_create_msgs.msg import HazardDetection, HazardDetectionVector
from rclpy.duration import Duration
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from std_msgs.msg import Bool

from qualia_ros.context import ros_context

SOURCE = "hazard_detection"
IGNORED = (HazardDetection.BACKUP_LIMIT, HazardDetection.OBJECT_PROXIMITY)
"""These are not contacts, and they persist for as long as the robot stands still."""
DISCOVERY_TIMEOUT_S = 5.0
CHECK_PERIOD_S, REPEAT_S = 0.25, 0.2
LAST_MESSAGE_TIMEOUT_S = 1.0


class HazardRelay:
    """The base may publish only changes, so it never times out. A missing publisher is a hazard."""

    def __init__(self, ros_arguments: list[str]) -> None:
        self.node = node = rclpy.create_node(
            "create3_hazards", cli_args=ros_arguments, start_parameter_services=False
        )
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._publisher = node.create_publisher(Bool, "hazard", latched)
        any_publisher = QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT)
        self._source = node.create_subscription(
            HazardDetectionVector, SOURCE, self._on_detections, any_publisher
        ).topic_name
        self._started_s = time.monotonic()
        self._detected: bool | None = None
        self._is_missing = False
        self._published: bool | None = None
        self._published_s = 0.0

    def check_source(self) -> None:
        is_found = self.node.count_publishers(self._source) > 0
        is_overdue = time.monotonic() > self._started_s + DISCOVERY_TIMEOUT_S
        if is_found and self._is_missing:
            self._is_missing = False
            self._publish(bool(self._detected))
        elif is_overdue and not (is_found or self._is_missing):
            self._is_missing = True
            self.node.get_logger().warning(
                f"{self._source} has no publisher, which counts as a hazard. On a TurtleBot 4, "
                "uncomment it in turtlebot4_bringup's config/republisher.yaml"
            )
            self._publish(True)

    def repeat(self) -> None:
        """So that the guard notices a relay that has been killed, or hangs."""
        if self._published is not None and time.monotonic() > self._published_s + REPEAT_S:
            self._send(self._published)

    def close(self) -> None:
        """Nothing watches the bumpers and cliff sensors from now on, which is a hazard too."""
        self._publish(True)
        self._publisher.wait_for_all_acked(Duration(seconds=LAST_MESSAGE_TIMEOUT_S))

    def _on_detections(self, message: Any) -> None:
        self._detected = any(found.type not in IGNORED for found in message.detections)
        self._publish(self._detected)

    def _publish(self, hazard: bool) -> None:
        if hazard != self._published:
            self._send(hazard)

    def _send(self, hazard: bool) -> None:
        self._published, self._published_s = hazard, time.monotonic()
        self._publisher.publish(Bool(data=hazard))


def main() -> None:
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _frame: signals.append(number))
    with tempfile.TemporaryDirectory() as folder, ros_context(Path(folder)):
        try:
            relay = HazardRelay(sys.argv[1:])
        except RuntimeError as error:
            sys.exit(f"qualia: bad --ros-args: {error}")
        executor = SingleThreadedExecutor()
        executor.add_node(relay.node)
        with closing(relay):
            while not signals:
                executor.spin_once(timeout_sec=CHECK_PERIOD_S)
                relay.check_source()
                relay.repeat()


if __name__ == "__main__":
    main()
