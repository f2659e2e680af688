"""The robot of `benchmarks.stops`: it circles in a round room, and holds its last command."""

import json
import math
import os
import random
import signal
import sys
import threading
import time

import numpy as np
import rclpy
from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry as OdometryMessage
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import LaserScan
from std_msgs.msg import Bool
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage

from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.sensors.readings import Odometry, RawScan, Transform
from qualia_ros import convert

BEARINGS = np.linspace(-math.pi, math.pi, 1081, endpoint=False)
CIRCLING, ROOM_M = Velocity(0.2, 1.0), 1.5


class Robot:
    def __init__(self, node):
        self._node, self._pose, self._moved_s = node, Pose2(), time.monotonic()
        self._commands = [(0.0, Velocity())]
        self._scanning = True
        self._scans = node.create_publisher(LaserScan, "scan", qos_profile_sensor_data)
        self._odometry = node.create_publisher(OdometryMessage, "odom", qos_profile_sensor_data)
        self._tf = node.create_publisher(TFMessage, "tf", 10)
        self._wishes = node.create_publisher(Twist, "cmd_vel_request", 1)
        self._hazards = node.create_publisher(Bool, "hazard", 1)
        self._stop = node.create_client(Trigger, "stop")
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        mount = Transform.planar(0, "base_link", "laser", Pose2())
        node.create_publisher(TFMessage, "tf_static", latched).publish(convert.transforms([mount]))
        node.create_subscription(Twist, "cmd_vel", self._obey, 10)
        node.create_timer(1 / 50, self._move)
        node.create_timer(1 / 40, self._scan)
        node.create_timer(1 / 10, self._navigate)

    def do(self, do, pid=None, seconds=None):
        if do == "await motion":
            self._scanning = True
            self._hazards.publish(Bool(data=False))
            self._await(time.monotonic(), moving=True, count=12)
            return {}
        if do == "listen":
            first = len(self._commands)
            time.sleep(seconds)
            gaps_s = np.diff([at_s for at_s, _ in self._commands[first:]])
            return {"hz": round(1 / gaps_s.mean(), 1), "longest_gap_s": round(gaps_s.max(), 3)}
        time.sleep(random.uniform(0, 0.05))
        failed_s = time.monotonic()
        match do:
            case "hazard":
                self._hazards.publish(Bool(data=True))
            case "stop":
                self._stop.call_async(Trigger.Request())
            case "scan":
                self._scanning = False
            case _:
                os.kill(pid, signal.SIGSTOP if do == "freeze" else signal.SIGKILL)
        self._await(failed_s, moving=False, count=4)
        commands = self._commands[:]
        last = max(i for i, (_, velocity) in enumerate(commands) if any(velocity))
        if do == "freeze":
            os.kill(pid, signal.SIGCONT)
        return {"seconds": max(commands[last + 1][0] - failed_s, 0)}

    def _await(self, since_s, moving, count):
        while not all(
            at_s > since_s and any(velocity) == moving for at_s, velocity in self._commands[-count:]
        ):
            if time.monotonic() > since_s + 60:
                raise TimeoutError("the base is not told to " + ("move" if moving else "stop"))
            time.sleep(0.01)

    def _obey(self, message):
        self._commands.append((time.monotonic(), convert.velocity_from(message)))

    def _stamp_ns(self):
        return self._node.get_clock().now().nanoseconds

    def _move(self):
        velocity, before_s, self._moved_s = self._commands[-1][1], self._moved_s, time.monotonic()
        self._pose @= velocity.over(self._moved_s - before_s)
        odometry = Odometry(self._stamp_ns(), "odom", "base_link", self._pose, velocity)
        self._odometry.publish(convert.odometry(odometry))

    def _scan(self):
        if self._scanning:
            place = complex(*self._pose[:2]) * np.exp(-1j * (self._pose.yaw + BEARINGS))
            ranges = np.sqrt(ROOM_M**2 - place.imag**2) - place.real
            step = math.tau / len(BEARINGS)
            scan = RawScan(self._stamp_ns(), "laser", -math.pi, step, 0, 0.05, 12, ranges)
            self._scans.publish(convert.laser_scan(scan))

    def _navigate(self):
        edge = Transform.planar(self._stamp_ns(), "map", "odom", Pose2())
        self._tf.publish(convert.transforms([edge]))
        self._wishes.publish(convert.twist(CIRCLING))


def main():
    rclpy.init()
    node = rclpy.create_node("robot")
    robot = Robot(node)
    threading.Thread(target=rclpy.spin, args=[node], daemon=True).start()
    try:
        for line in sys.stdin:
            print(json.dumps(robot.do(**json.loads(line))), flush=True)
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
