"""Sends or watches a stream of large scans, with our nodes' DDS settings: `streamer.py send|watch`.

It prints a line for each scan that it receives, until its input ends.
"""

import json
import sys
import tempfile
import threading
import time
from pathlib import Path

import rclpy
from sensor_msgs.msg import LaserScan

from qualia_ros.context import ros_context


def say(_scan):
    print(json.dumps({"at_s": time.monotonic()}), flush=True)


def main(role):
    told = threading.Thread(target=sys.stdin.read)
    told.start()
    node = rclpy.create_node(role)
    if role == "send":
        scans = node.create_publisher(LaserScan, "scan", 10)
        node.create_timer(0.05, lambda: scans.publish(LaserScan(ranges=[1.0] * 4000)))
    else:
        node.create_subscription(LaserScan, "scan", say, 10)
    while told.is_alive():
        rclpy.spin_once(node, timeout_sec=0.05)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, ros_context(Path(folder)):
        main(sys.argv[1])
