"""A base with no timeout, and a source of commands: `mock_base.py Twist|TwistStamped TOPIC`.

It prints each command and each `hazard` that it gets. A line of JSON on stdin sets the `speed`
that is commanded, or reports `detections` once, as a Create 3 does.
"""

import queue
import sys

import rclpy
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from std_msgs.msg import Bool

from qualia_ros.topics import interface
from support.programs.json_lines import read_stdin, report


def main(twist, command_topic):
    inputs, kind = queue.SimpleQueue(), interface(f"geometry_msgs/msg/{twist}")
    reader = read_stdin(inputs.put)
    rclpy.init()
    node = rclpy.create_node("base", namespace="bot")
    commands, command, hazards = node.create_publisher(kind, command_topic, 1), None, None

    def on_command(message):
        stamp_s = message.header.stamp.sec if twist == "TwistStamped" else None
        report(speed=getattr(message, "twist", message).linear.x, stamp_s=stamp_s)

    node.create_subscription(kind, "cmd_vel", on_command, qos_profile_sensor_data)
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    node.create_subscription(Bool, "hazard", lambda hazard: report(hazard=hazard.data), latched)
    node.create_timer(0.05, lambda: command and commands.publish(command))
    while reader.is_alive():
        rclpy.spin_once(node, timeout_sec=0.05)
        given = {} if inputs.empty() else inputs.get()
        if "speed" in given and (command := given["speed"] and kind()):
            getattr(command, "twist", command).linear.x = given["speed"]
        if "detections" in given:
            vector = interface("irobot_create_msgs/msg/HazardDetectionVector")
            one = interface("irobot_create_msgs/msg/HazardDetection")
            hazards = hazards or node.create_publisher(
                vector, "hazard_detection", qos_profile_sensor_data
            )
            found = [one(type=getattr(one, name)) for name in given["detections"]]
            hazards.publish(vector(detections=found))
    rclpy.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
