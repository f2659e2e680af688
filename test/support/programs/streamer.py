"""Sends or watches a stream of large scans, with our nodes' DDS settings: `streamer.py send|watch`.

It prints a line for each scan that it receives, until its input ends.
"""

import sys
import tempfile
from pathlib import Path

import rclpy
from sensor_msgs.msg import LaserScan

from qualia_ros.context import ros_context
from support.programs.json_lines import report, spin


def main(role):
    node = rclpy.create_node(role)
    if role == "send":
        scans = node.create_publisher(LaserScan, "scan", 10)
        node.create_timer(0.05, lambda: scans.publish(LaserScan(ranges=[1.0] * 4000)))
    else:
        node.create_subscription(LaserScan, "scan", lambda _: report(), 10)
    spin(node)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, ros_context(Path(folder)):
        main(sys.argv[1])
