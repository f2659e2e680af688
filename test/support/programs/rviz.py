"""Does as RViz does: prints each `pose` and `lost`, and sends `initialpose` when told to."""

import json
import sys
import threading
import time

import rclpy
from rclpy.qos import DurabilityPolicy, QoSProfile

from qualia_core.geometry.pose import Pose2
from qualia_ros import convert, topics


def main():
    rclpy.init()
    node = rclpy.create_node("rviz")
    pose_type, lost_type = (topics.interface(t.type_name) for t in (topics.POSE, topics.LOST))
    hints = node.create_publisher(pose_type, "initialpose", 1)

    def show(**fields):
        print(json.dumps({"at_s": time.monotonic(), **fields}), flush=True)

    def obey():
        for line in sys.stdin:
            pose = Pose2(*json.loads(line)["initialpose"])
            hints.publish(convert.pose_with_covariance(0, "map", pose, 0.0))

    latched = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    node.create_subscription(lost_type, "lost", lambda m: show(lost=m.data), latched)
    node.create_subscription(
        pose_type, "pose", lambda m: show(pose=convert.pose_from(m.pose.pose)), 10
    )
    told = threading.Thread(target=obey, daemon=True)
    told.start()
    while told.is_alive():
        rclpy.spin_once(node, timeout_sec=0.1)
    rclpy.shutdown()


if __name__ == "__main__":
    main()
