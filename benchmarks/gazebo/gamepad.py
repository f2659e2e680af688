"""A gamepad that is held gently forward, until this process is ended."""

import time

import rclpy
from geometry_msgs.msg import Twist, Vector3
from rclpy.signals import SignalHandlerOptions

if __name__ == "__main__":
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    teleop = rclpy.create_node("gamepad").create_publisher(Twist, "cmd_vel_teleop", 1)
    while True:
        teleop.publish(Twist(linear=Vector3(x=0.15)))
        time.sleep(0.05)
