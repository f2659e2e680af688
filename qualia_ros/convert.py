"""Converts to and from ROS messages. For incoming readings, see `sensors.from_messages`."""

from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from builtin_interfaces.msg import Duration, Time
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from geometry_msgs.msg import (
    Pose,
    PoseStamped,
    PoseWithCovarianceStamped,
    TransformStamped,
    Twist,
)
from nav_msgs.msg import OccupancyGrid, Path
from nav_msgs.msg import Odometry as OdometryMessage
from pydantic import ValidationError
from sensor_msgs.msg import Imu, LaserScan, PointCloud2, PointField, Range
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import NS_PER_S, Floats, Pose2, Velocity, yaw_of
from qualia_core.sensors.readings import Odometry, RawCloud, RawImu, RawRange, RawScan, Transform
from qualia_ros.cdr import RawMap
from qualia_ros.health import NodeHealth

_NODE_PREFIX = "qualia: "
_OK_MESSAGE = "OK"  # an empty message looks broken in a diagnostics viewer
_LEVELS = {
    "ok": DiagnosticStatus.OK,
    "degraded": DiagnosticStatus.WARN,
    "stalled": DiagnosticStatus.ERROR,
}
_X_Y_YAW = np.ix_((0, 1, 5), (0, 1, 5))  # their indices in a 6 × 6 covariance


def stamp(stamp_ns: int) -> Any:
    seconds, nanoseconds = divmod(stamp_ns, NS_PER_S)
    return Time(sec=seconds, nanosec=nanoseconds)


def stamp_ns(message: Any) -> int:
    return int(message.sec * NS_PER_S + message.nanosec)


def duration(duration_s: float) -> Any:
    seconds, nanoseconds = divmod(round(min(max(duration_s, 0), 1e9) * NS_PER_S), NS_PER_S)
    return Duration(sec=seconds, nanosec=nanoseconds)


def header(stamp_ns: int, frame: str) -> Any:
    return Header(stamp=stamp(stamp_ns), frame_id=frame)


def floats32(values: Any) -> "array[float]":
    """rclpy takes an `array` as it is, but checks a list item by item."""
    return array("f", np.asarray(values, np.float32).tobytes())


def pose(value: Pose2) -> Any:
    message = Pose()
    message.position.x, message.position.y = float(value.x), float(value.y)
    _, _, message.orientation.z, message.orientation.w = value.quaternion()
    return message


def pose_from(message: Any) -> Pose2:
    q = message.orientation
    return Pose2(message.position.x, message.position.y, yaw_of(q.x, q.y, q.z, q.w))


def pose_with_covariance(stamp_ns: int, frame: str, value: Pose2, covariance: Floats) -> Any:
    message = PoseWithCovarianceStamped(header=header(stamp_ns, frame))
    message.pose.pose = pose(value)
    message.pose.covariance.reshape(6, 6)[_X_Y_YAW] = covariance
    return message


def twist(velocity: Velocity) -> Any:
    message = Twist()
    message.linear.x, message.angular.z = map(float, velocity)
    return message


def velocity_from(message: Any) -> Velocity:
    """From a `Twist` or a `TwistStamped`."""
    message = getattr(message, "twist", message)
    return Velocity(message.linear.x, message.angular.z)


def laser_scan(scan: RawScan) -> Any:
    beams = len(scan.ranges)
    return LaserScan(
        header=header(scan.stamp_ns, scan.frame),
        angle_min=float(scan.angle_min),
        angle_max=float(scan.angle_min + (beams - 1) * scan.angle_increment),
        angle_increment=float(scan.angle_increment),
        time_increment=float(scan.time_increment_s),
        range_min=float(scan.range_min_m),
        range_max=float(scan.range_max_m),
        ranges=floats32(scan.ranges),
    )


def point_cloud(cloud: RawCloud) -> Any:
    height, width, _ = cloud.points.shape
    return PointCloud2(
        header=header(cloud.stamp_ns, cloud.frame),
        height=height,
        width=width,
        fields=[
            PointField(name=name, offset=4 * axis, datatype=PointField.FLOAT32, count=1)
            for axis, name in enumerate("xyz")
        ],
        point_step=12,
        row_step=12 * width,
        data=array("B", np.asarray(cloud.points, np.float32).tobytes()),
    )


def range_message(reading: RawRange) -> Any:
    return Range(
        header=header(reading.stamp_ns, reading.frame),
        field_of_view=float(reading.field_of_view_rad),
        min_range=float(reading.range_min_m),
        max_range=float(reading.range_max_m),
        range=float(reading.range_m),
    )


def imu(reading: RawImu) -> Any:
    message = Imu(header=header(reading.stamp_ns, reading.frame))
    rate = message.angular_velocity
    rate.x, rate.y, rate.z = map(float, reading.angular_velocity)
    message.orientation_covariance[0] = message.linear_acceleration_covariance[0] = -1  # not given
    return message


def odometry(reading: Odometry) -> Any:
    message = OdometryMessage(
        header=header(reading.stamp_ns, reading.frame), child_frame_id=reading.child_frame
    )
    message.pose.pose = pose(reading.pose)
    message.twist.twist = twist(reading.velocity)
    return message


def transforms(edges: Iterable[Transform]) -> Any:
    message = TFMessage()
    for edge in edges:
        stamped = TransformStamped(
            header=header(edge.stamp_ns, edge.frame), child_frame_id=edge.child_frame
        )
        translation, rotation = stamped.transform.translation, stamped.transform.rotation
        translation.x, translation.y, translation.z = map(float, edge.translation)
        rotation.x, rotation.y, rotation.z, rotation.w = map(float, edge.rotation)
        message.transforms.append(stamped)
    return message


def occupancy_grid(stamp_ns: int, frame: str, grid: Grid) -> Any:
    message = OccupancyGrid(header=header(stamp_ns, frame), data=array("b", grid.cells.tobytes()))
    message.info.resolution = float(grid.resolution_m)
    message.info.height, message.info.width = grid.cells.shape
    message.info.origin = pose(Pose2(*grid.origin))
    return message


def grid_from(message: Any) -> Grid:
    info = message.info
    percent = np.frombuffer(message.data, np.int8).reshape(info.height, info.width)
    return RawMap(percent, info.resolution, pose_from(info.origin)).grid()


def path(stamp_ns: int, frame: str, poses: Floats) -> Any:
    """From (n, 3) rows of x, y and yaw."""
    stamped = header(stamp_ns, frame)
    steps = [PoseStamped(header=stamped, pose=pose(Pose2(*row))) for row in poses]
    return Path(header=stamped, poses=steps)


def points_from(message: Any) -> Floats:
    """A path's (n, 2) points."""
    points = [(step.pose.position.x, step.pose.position.y) for step in message.poses]
    return np.array(points).reshape(-1, 2)


def diagnostics(node: str, health: NodeHealth, stamp_ns: int) -> Any:
    status = DiagnosticStatus(
        name=_NODE_PREFIX + node,
        level=_LEVELS[health.status],
        message=health.reason or _OK_MESSAGE,
        hardware_id="none",
        values=[
            KeyValue(key=key, value=str(value))
            for key, value in health.model_dump(exclude={"reason"}, exclude_defaults=True).items()
        ],
    )
    return DiagnosticArray(header=header(stamp_ns, ""), status=[status])


def health_from(message: Any) -> Iterator[tuple[str, NodeHealth]]:
    """The health of our nodes in a `DiagnosticArray`. Other software's entries are skipped."""
    for status in message.status:
        if status.name.startswith(_NODE_PREFIX):
            fields = {pair.key: pair.value for pair in status.values}
            fields["reason"] = "" if status.message == _OK_MESSAGE else status.message
            with suppress(ValidationError):
                yield status.name.removeprefix(_NODE_PREFIX), NodeHealth.model_validate(fields)
