"""Says on `lost` what `pose` says after one bad scan, and prints what became of the mission."""

import json
import sys
import threading
import time

import rclpy
from qualia.msg import Mission
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import Bool


def main():
    told = threading.Thread(target=sys.stdin.read, daemon=True)
    told.start()
    rclpy.init()
    node, statuses = rclpy.create_node("lost_scan"), []
    latched = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    flags = node.create_publisher(Bool, "lost", latched)
    node.create_subscription(Mission, "mission", statuses.append, 10)
    while not statuses:
        rclpy.spin_once(node, timeout_sec=0.1)
    flags.publish(Bool(data=True))
    while statuses[-1].status == "running" and not statuses[-1].stopping:
        rclpy.spin_once(node, timeout_sec=0.1)
    flags.publish(Bool(data=False))
    print(json.dumps({"status": statuses[-1].status, "at_s": time.monotonic()}), flush=True)
    told.join()
    rclpy.shutdown()


if __name__ == "__main__":
    main()
