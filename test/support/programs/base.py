"""A base with no timeout, and whoever commands it: `base.py Twist|TwistStamped COMMAND_TOPIC`.

It prints each command and each `hazard` that it gets. A line of JSON on stdin sets the `speed`
that is commanded, or reports `detections` once, as a Create 3 does.
"""

import json
import queue
import sys
import threading
import time

import rclpy
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from std_msgs.msg import Bool

from qualia_ros.topics import interface


def say(**fields):
    print(json.dumps(fields | {"at_s": time.monotonic()}), flush=True)


def main(twist, command_topic):
    orders, kind = queue.SimpleQueue(), interface(f"geometry_msgs/msg/{twist}")
    told = threading.Thread(target=lambda: [orders.put(json.loads(line)) for line in sys.stdin])
    told.start()
    rclpy.init()
    node = rclpy.create_node("base", namespace="bot")
    commands, command, hazards = node.create_publisher(kind, command_topic, 1), None, None

    def obey(message):
        stamp_s = message.header.stamp.sec if twist == "TwistStamped" else None
        say(speed=getattr(message, "twist", message).linear.x, stamp_s=stamp_s)

    node.create_subscription(kind, "cmd_vel", obey, qos_profile_sensor_data)
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    node.create_subscription(Bool, "hazard", lambda hazard: say(hazard=hazard.data), latched)
    node.create_timer(0.05, lambda: command and commands.publish(command))
    while told.is_alive():
        rclpy.spin_once(node, timeout_sec=0.05)
        order = {} if orders.empty() else orders.get()
        if "speed" in order and (command := order["speed"] and kind()):
            getattr(command, "twist", command).linear.x = order["speed"]
        if "detections" in order:
            vector = interface("irobot_create_msgs/msg/HazardDetectionVector")
            one = interface("irobot_create_msgs/msg/HazardDetection")
            hazards = hazards or node.create_publisher(
                vector, "hazard_detection", qos_profile_sensor_data
            )
            found = [one(type=getattr(one, name)) for name in order["detections"]]
            hazards.publish(vector(detections=found))
    rclpy.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
