"""A robot whose `odom` topic has wheel slip, while its EKF's tf is exact.

    ekf_robot.py [slam]

For each `map → odom` that it receives, it prints the position error that a tf listener would have.
With `slam` it mocks another SLAM package until `localize=False`, and prints each velocity request.
"""

import sys
import time
from dataclasses import replace

import rclpy
from geometry_msgs.msg import Twist
from nav_msgs.msg import OccupancyGrid, Odometry
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import LaserScan
from tf2_msgs.msg import TFMessage

from qualia_core.geometry.pose import Pose2, Velocity, yaw_of
from qualia_core.sensors.from_messages import transforms_from
from qualia_core.sensors.readings import Transform
from qualia_ros import convert
from support import ideal_sensors as room
from support.floor_plans import floor
from support.programs.json_lines import report, spin

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
EKF_FROM_ROOM = Pose2(2, -1, 0.5)


def main(slam=False):
    switches = {"localize": bool(slam), "velocity": (0, 0)}
    rclpy.init()
    node = rclpy.create_node("robot")
    scans = node.create_publisher(LaserScan, "scan", 10)
    odometry = node.create_publisher(Odometry, "odom", 10)
    tf = node.create_publisher(TFMessage, "tf", 10)
    node.create_publisher(TFMessage, "tf_static", LATCHED).publish(
        convert.transforms([room.mount()])
    )
    if slam:
        grid = replace(floor(6, 5), origin=(-3.1, -2.6))
        maps = node.create_publisher(OccupancyGrid, "map", LATCHED)
        maps.publish(convert.occupancy_grid(0, "map", grid))
    truth, wheels, ticks = Pose2(), Pose2(-1.5, 1, 2), 0

    def tick():
        nonlocal truth, wheels, ticks
        speed, turn = switches["velocity"]
        truth @= Velocity(speed, turn).over(0.05)
        wheels @= Velocity(speed, 1.3 * turn).over(0.05)
        stamp_ns, ticks = time.time_ns(), ticks + 1
        odometry.publish(convert.odometry(replace(room.odometry(0, wheels), stamp_ns=stamp_ns)))
        edges = [Transform.planar(stamp_ns, "odom", "base_link", EKF_FROM_ROOM @ truth)]
        if switches["localize"]:
            edges.append(Transform.planar(stamp_ns, "map", "odom", EKF_FROM_ROOM.inverse()))
        tf.publish(convert.transforms(edges))
        if ticks % 2:
            scans.publish(convert.laser_scan(replace(room.scan(0, truth), stamp_ns=stamp_ns)))

    def on_tf(message):
        for edge in transforms_from(message, False):
            if edge.frame == "map" and not slam:
                map_from_odom = Pose2(*edge.translation[:2], yaw_of(*edge.rotation))
                report(error_m=(map_from_odom @ EKF_FROM_ROOM @ truth).distance_m(truth))

    node.create_subscription(TFMessage, "tf", on_tf, 10)
    node.create_subscription(
        Twist, "cmd_vel_request", lambda m: report(velocity=convert.velocity_from(m)), 10
    )
    node.create_timer(0.05, tick)
    spin(node, switches.update)
    rclpy.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
