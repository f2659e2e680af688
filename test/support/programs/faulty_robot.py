"""A robot with one fault for `qualia doctor` to find: `faulty_robot.py FAULT`.

It turns left all the time. It prints a line when it is up, and one for each command that it gets.
"""

import sys
import time
from dataclasses import replace

import rclpy
from geometry_msgs.msg import TwistStamped
from nav_msgs.msg import Odometry
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import LaserScan
from tf2_msgs.msg import TFMessage

from qualia_core.geometry.pose import Pose2
from qualia_ros import convert
from support import ideal_sensors
from support.programs.json_lines import report, spin

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
LIDAR = Pose2(0.1, 0, 0)
TURN_RAD = 0.15  # between two scans


def main(fault):
    rclpy.init()
    node = rclpy.create_node("robot")
    scans = node.create_publisher(LaserScan, "scan", qos_profile_sensor_data)
    odometry = node.create_publisher(Odometry, "odom", 10)
    if fault != "no tf":
        mount = convert.transforms([ideal_sensors.mount(LIDAR)])
        node.create_publisher(TFMessage, "tf_static", LATCHED).publish(mount)
    if fault != "no base":
        node.create_subscription(TwistStamped, "cmd_vel", lambda _: report(commanded=True), 10)
    pose = Pose2()

    def tick():
        nonlocal pose
        pose, now_ns = pose @ Pose2(yaw=TURN_RAD), time.time_ns()
        base_ns = now_ns + 5 * 10**9 * (fault == "skew")
        odometry.publish(
            convert.odometry(replace(ideal_sensors.odometry(0, pose), stamp_ns=base_ns))
        )
        if fault != "no scan":
            scan = replace(ideal_sensors.scan(0, pose @ LIDAR), stamp_ns=now_ns)
            scans.publish(convert.laser_scan(scan))

    node.create_timer(0.1, tick)
    report(ready=True)
    spin(node)
    rclpy.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
