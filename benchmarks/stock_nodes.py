"""The budget's peers, written as the ROS tutorials would: `python stock_nodes.py KIND`."""

import json
import os
import select
import sys
from array import array

import rclpy
from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import LaserScan
from std_msgs.msg import Header


def feeder(node):
    """A scan at 10 Hz and odometry at 30 Hz."""
    scans = node.create_publisher(LaserScan, "floor/scan", 10)
    odometry = node.create_publisher(Odometry, "floor/odom", 10)
    scan = LaserScan(ranges=array("f", [1.0] * 360))
    node.create_timer(1 / 10, lambda: scans.publish(scan))
    node.create_timer(1 / 30, lambda: odometry.publish(Odometry()))
    rclpy.spin(node)


def listener(node):
    """A tenth of the floor. It says when it first hears both."""
    unheard = {LaserScan, Odometry}

    def on_report(message):
        if type(message) in unheard:
            unheard.remove(type(message))
            if not unheard:
                print(flush=True)

    node.create_subscription(LaserScan, "floor/scan", on_report, qos_profile_sensor_data)
    node.create_subscription(Odometry, "floor/odom", on_report, qos_profile_sensor_data)
    rclpy.spin(node)


def relay(node):
    """Answers each scan with a velocity."""
    commands = node.create_publisher(Twist, "relayed", 1)
    node.create_subscription(LaserScan, "scan", lambda _: commands.publish(Twist()), 10)
    rclpy.spin(node)


def stopwatch(node):
    """Prints when each message was published, by DDS's own stamp, until its input ends.

    It takes them once a second, so that it does not compete with what it measures.
    """
    kinds = {"scan": LaserScan, "relayed": Twist, "scan_taken": Header}
    ears = [node.create_subscription(kind, name, print, 1000) for name, kind in kinds.items()]
    while not select.select([sys.stdin], [], [], 1)[0]:
        for name, ear in zip(kinds, ears, strict=True):
            while taken := ear.handle.take_message(ear.msg_type, False):
                sender = taken[0].frame_id if name == "scan_taken" else ""
                print(json.dumps([taken[1]["source_timestamp"], name, sender]))


if __name__ == "__main__":
    rclpy.init(signal_handler_options=rclpy.SignalHandlerOptions.NO)
    globals()[sys.argv[1]](rclpy.create_node(f"{sys.argv[1]}_{os.getpid()}"))
