"""Sets and clears `lost`, as `pose` does after one bad scan. Prints the mission's status."""

import rclpy
from qualia.msg import Mission
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import Bool

from support.programs.json_lines import read_stdin, report


def main():
    reader = read_stdin()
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
    report(status=statuses[-1].status)
    reader.join()
    rclpy.shutdown()


if __name__ == "__main__":
    main()
