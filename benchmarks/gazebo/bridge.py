"""A robot's ROS drivers, played by Gazebo. It uses none of the stack's code.

    python -m benchmarks.gazebo.bridge FOLDER ROBOT

Each tick adds a line to FOLDER/truth.jsonl, which no node of the stack reads. While the file
FOLDER/late-lidar exists, scans come a second late, and with FOLDER/dead-motors the wheels stand.
"""

import base64
import json
import math
import sys
import time
from array import array
from collections import deque
from contextlib import suppress
from pathlib import Path

import rclpy
from geometry_msgs.msg import PoseWithCovarianceStamped, TransformStamped, TwistStamped
from nav_msgs.msg import Odometry
from qualia.msg import Mission
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from rclpy.signals import SignalHandlerOptions
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import LaserScan, PointCloud2, PointField
from std_msgs.msg import Bool, Header
from tf2_msgs.msg import TFMessage

from benchmarks.gazebo.jackal import LIDAR_XYZ
from benchmarks.gazebo.simulator import TICK_S, Simulator
from benchmarks.gazebo.waffle import CAMERA_PITCH, CAMERA_XYZ, WAFFLE

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
LATE_NS = 10**9
MOUNTS = {
    "turtlebot3_burger": (  # from upstream's turtlebot3_burger.urdf
        ("base_footprint", "base_link", (0.0, 0.0, 0.010)),
        ("base_link", "base_scan", (-0.032, 0.0, 0.172)),
    ),
    WAFFLE: (  # from upstream's turtlebot3_waffle.urdf, and the camera that is added
        ("base_footprint", "base_link", (0.0, 0.0, 0.010)),
        ("base_link", "base_scan", (-0.064, 0.0, 0.122)),
        ("base_link", "camera", CAMERA_XYZ, 0.0, CAMERA_PITCH),
    ),
    "jackal": (("base_footprint", "base_scan", LIDAR_XYZ),),
}
# As an LDS-01's and a Hokuyo's drivers
MISSES = {"turtlebot3_burger": 0.0, WAFFLE: 0.0, "jackal": math.nan}


def header(stamp_ns, frame):
    return Header(stamp=Time(nanoseconds=stamp_ns).to_msg(), frame_id=frame)


def transform(stamp_ns, frame, child_frame, translation, yaw=0.0, pitch=0.0):
    """It has a yaw or a pitch, not both."""
    message = TransformStamped(header=header(stamp_ns, frame), child_frame_id=child_frame)
    shift, turn = message.transform.translation, message.transform.rotation
    shift.x, shift.y, shift.z = translation
    turn.y, turn.z, turn.w = math.sin(pitch / 2), math.sin(yaw / 2), math.cos((yaw + pitch) / 2)
    return message


def laser_scan(scan, miss):
    """Gazebo gives ±inf for a beam that is out of range, and the real driver gives `miss`."""
    return LaserScan(
        header=header(scan["stamp_ns"], "base_scan"),
        angle_min=scan["angle_min"],
        angle_max=scan["angle_max"],
        angle_increment=scan["angle_step"],
        range_min=scan["range_min"],
        range_max=scan["range_max"],
        ranges=[each if math.isfinite(each) else miss for each in scan["ranges"]],
    )


def point_cloud(cloud):
    """Gazebo's own bytes, as `ros_gz_bridge` passes them on. x is ahead, and a miss is ±inf."""
    return PointCloud2(
        header=header(cloud["stamp_ns"], "camera"),
        fields=[
            PointField(name=name, offset=offset, datatype=PointField.FLOAT32, count=1)
            for name, offset in cloud["offsets"].items()
        ],
        data=array("B", base64.b64decode(cloud["data"])),
        **{name: cloud[name] for name in ("height", "width", "point_step", "row_step")},
    )


class Bridge:
    def __init__(self, robot):
        node, self._miss = rclpy.create_node(robot), MISSES[robot]
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(node)
        self._clock = node.create_publisher(Clock, "clock", 10)
        self._scans = node.create_publisher(LaserScan, "scan", qos_profile_sensor_data)
        self._clouds = node.create_publisher(PointCloud2, "points", 2)
        self._odometry = node.create_publisher(Odometry, "odom", 10)
        self._tf = node.create_publisher(TFMessage, "tf", 10)
        node.create_publisher(TFMessage, "tf_static", LATCHED).publish(
            TFMessage(transforms=[transform(0, *mount) for mount in MOUNTS[robot]])
        )
        self._heard = {}
        node.create_subscription(TwistStamped, "cmd_vel", self._on_command, 1)
        node.create_subscription(PoseWithCovarianceStamped, "pose", self._on_pose, 1)
        node.create_subscription(Bool, "lost", self._on_lost, LATCHED)
        node.create_subscription(Mission, "mission", self._on_mission, 10)

    def listen(self, until_s):
        """What the stack has said since the last call."""
        for _subscription in range(4):
            self._executor.spin_once(timeout_sec=0)
        while (left_s := until_s - time.monotonic()) > 0:
            self._executor.spin_once(timeout_sec=left_s)
        heard, self._heard = self._heard, {}
        return heard

    def publish(self, tick):
        wheels = tick["odometry"]
        stamp_ns, (x, y, yaw) = wheels["stamp_ns"], wheels["pose"]
        edge = transform(stamp_ns, "odom", "base_footprint", (x, y, 0.0), yaw)
        odometry = Odometry(header=edge.header, child_frame_id=edge.child_frame_id)
        pose, twist = odometry.pose.pose, odometry.twist.twist
        pose.position.x, pose.position.y, pose.orientation = x, y, edge.transform.rotation
        twist.linear.x, twist.angular.z = wheels["velocity"]
        self._clock.publish(Clock(clock=edge.header.stamp))
        self._odometry.publish(odometry)
        self._tf.publish(TFMessage(transforms=[edge]))
        for scan in tick["scans"]:
            self._scans.publish(laser_scan(scan, self._miss))
        for cloud in tick["clouds"]:
            self._clouds.publish(point_cloud(cloud))

    def _on_command(self, message):
        self._heard["command"] = message.twist.linear.x, message.twist.angular.z

    def _on_pose(self, message):
        at = message.pose.pose.position
        self._heard["estimate"] = Time.from_msg(message.header.stamp).nanoseconds, at.x, at.y

    def _on_lost(self, message):
        self._heard["lost"] = message.data

    def _on_mission(self, message):
        if message.status == "completed":
            self._heard["completed"] = message.id


def main(folder, robot):
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    bridge, due_s, scans = Bridge(robot), 0.0, deque()
    with Simulator(folder) as simulator, (folder / "truth.jsonl").open("w", buffering=1) as log:
        while True:
            heard = bridge.listen(due_s)
            due_s = time.monotonic() + TICK_S  # never faster than real time
            is_dead = (folder / "dead-motors").exists()
            tick = simulator.tick((0.0, 0.0) if is_dead else heard.get("command"))
            scans += tick["scans"]
            if (folder / "late-lidar").exists():
                sent_by_ns = tick["truth"]["stamp_ns"] - LATE_NS
                count = sum(scan["stamp_ns"] <= sent_by_ns for scan in scans)
            else:
                count = len(scans)
            bridge.publish(tick | {"scans": [scans.popleft() for _ in range(count)]})
            facts = {"touched": tick["touched"], "unix_ns": time.time_ns()}
            print(json.dumps(tick["truth"] | facts | heard), file=log)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main(Path(sys.argv[1]), sys.argv[2])
