"""A mock of RViz: prints each `pose` and `lost`, and publishes an `initialpose` from stdin."""

import rclpy
from rclpy.qos import DurabilityPolicy, QoSProfile

from qualia_core.geometry.pose import Pose2
from qualia_ros import convert, topics
from support.programs.json_lines import report, spin


def main():
    rclpy.init()
    node = rclpy.create_node("rviz")
    pose_type, lost_type = (topics.interface(t.type_name) for t in (topics.POSE, topics.LOST))
    publisher = node.create_publisher(pose_type, "initialpose", 1)

    def on_input(fields):
        pose = Pose2(*fields["initialpose"])
        publisher.publish(convert.pose_with_covariance(0, "map", pose, 0.0))

    latched = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    node.create_subscription(lost_type, "lost", lambda m: report(lost=m.data), latched)
    node.create_subscription(
        pose_type, "pose", lambda m: report(pose=convert.pose_from(m.pose.pose)), 10
    )
    spin(node, on_input)
    rclpy.shutdown()


if __name__ == "__main__":
    main()
