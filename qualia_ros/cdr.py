"""Reads the high-rate and the large topics straight from their CDR bytes. Imports no ROS.

rclpy builds a Python object for every field, which costs more than most callbacks. These decoders
take plain little-endian CDR, as every ROS 2 middleware sends it on x86 and ARM.
"""

import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid, check_extent
from qualia_core.geometry.pose import NS_PER_S, Floats, Pose2, Velocity, yaw_of
from qualia_core.sensors.from_messages import frame_name, nearest_echoes
from qualia_core.sensors.point_fields import PointField, xyz_view
from qualia_core.sensors.readings import Odometry, RawCloud, RawImu, RawRange, RawScan, Transform

LITTLE_ENDIAN = b"\x00\x01"  # how a message's 4-byte prefix begins
DECODE_ERRORS = (struct.error, ValueError, IndexError)
_STAMP, _COUNT = struct.Struct("<iI"), struct.Struct("<I")
_POSE, _FRAME_SIZE = struct.Struct("<7d"), struct.Struct("<8xI")
_POSE_AND_VARIANCES = struct.Struct("<7d d48xd 224x")  # of x and of y, in a 6 × 6 covariance
_POSE_AND_TWIST = struct.Struct("<7d 288x d32xd 288x")  # linear.x and angular.z
_TWIST = struct.Struct("<d32xd")
_MAP_SIZE = struct.Struct("<8xfII")  # without map_load_time
_SCAN = struct.Struct("<f4xff4xffI")  # without angle_max and scan_time, and with the beam count
_CLOUD_SHAPE, _POINT_FIELD = struct.Struct("<II"), struct.Struct("<IB3x4x")  # without count
_FLAG, _CLOUD_STEPS = struct.Struct("<?"), struct.Struct("<III")  # with the byte count
_RANGE = struct.Struct("<4f")  # Jazzy's goes on with a variance, which Humble's lacks
_GYRO = struct.Struct("<104x 3d 168x")  # only angular_velocity


class StampedPose(NamedTuple):
    stamp_ns: int
    pose: Pose2
    position_variance_m2: float


class RawMap(NamedTuple):
    percent: NDArray[np.int8]
    resolution_m: float
    origin: Pose2

    def grid(self) -> Grid:
        """Another SLAM may send probabilities. Those near 50% count as unknown."""
        cells = np.full(self.percent.shape, UNKNOWN, np.int8)
        for row in range(0, len(cells), 256):  # in bands: each mask of a whole map can be 64 MB
            band, given = cells[row : row + 256], self.percent[row : row + 256]
            band[(given >= 0) & (given < 45)] = FREE
            band[given > 55] = OCCUPIED
        return Grid.placed(cells, round(self.resolution_m, 6), self.origin)


def clock_ns(data: bytes) -> int:
    """From a `rosgraph_msgs/Clock`, or from any message that begins with a stamp."""
    seconds, nanoseconds = _STAMP.unpack_from(data, 4)
    return int(seconds * NS_PER_S + nanoseconds)


def frame_of(data: bytes) -> str:
    """From any message that begins with a header. Empty if it is damaged."""
    try:
        reader = _Reader(data)
        reader.stamp_ns()
        return reader.frame()
    except DECODE_ERRORS:
        return ""


def scan(data: bytes, topic: str = "") -> RawScan:
    """From a `sensor_msgs/LaserScan`."""
    reader = _Reader(data)
    stamp_ns, frame = reader.stamp_ns(), reader.frame()
    first, step, step_s, min_m, max_m, beams = reader.take(_SCAN, 4)
    ranges = np.frombuffer(data, np.float32, beams, reader.offset).copy()
    return RawScan(stamp_ns, frame, first, step, step_s, min_m, max_m, ranges, topic)


def multi_echo_scan(data: bytes, topic: str = "") -> RawScan:
    """From a `sensor_msgs/MultiEchoLaserScan`."""
    reader = _Reader(data)
    stamp_ns, frame = reader.stamp_ns(), reader.frame()
    first, step, step_s, min_m, max_m, beams = reader.take(_SCAN, 4)
    words = memoryview(data)[reader.offset : len(data) // 4 * 4]
    counts, values, at, echoes = words.cast("I"), words.cast("f"), 0, []
    for _ in range(beams):
        echoes.append(values[at + 1 : (at := at + 1 + counts[at])])
    if at > len(counts):
        raise ValueError("the echoes are cut short")
    return RawScan(
        stamp_ns, frame, first, step, step_s, min_m, max_m, nearest_echoes(echoes, min_m), topic
    )


def cloud(data: bytes, topic: str = "") -> RawCloud:
    """From a `sensor_msgs/PointCloud2`. The usual layouts are not copied."""
    reader = _Reader(data)
    stamp_ns, frame = reader.stamp_ns(), reader.frame()
    height, width = reader.take(_CLOUD_SHAPE, 4)
    fields = {
        reader.frame(): PointField(*reader.take(_POINT_FIELD, 4)) for _ in range(reader.count())
    }
    (big_endian,) = reader.take(_FLAG, 1)
    point_step, row_step, size = reader.take(_CLOUD_STEPS, 4)
    packed = memoryview(data)[reader.offset : reader.offset + size]
    steps = row_step, point_step
    points = xyz_view(packed, fields, (height, width), steps, big_endian=big_endian)
    return RawCloud(stamp_ns, frame, points, topic)


def range_reading(data: bytes, topic: str = "") -> RawRange:
    """From a `sensor_msgs/Range`."""
    reader = _Reader(data)
    stamp_ns, frame = reader.stamp_ns(), reader.frame()
    reader.take(_FLAG, 1)  # radiation_type
    view_rad, min_m, max_m, range_m = reader.take(_RANGE, 4)
    return RawRange(stamp_ns, frame, view_rad, min_m, max_m, range_m, topic)


def imu(data: bytes, topic: str = "") -> RawImu:
    """From a `sensor_msgs/Imu`."""
    reader = _Reader(data)
    return RawImu(reader.stamp_ns(), reader.frame(), reader.take(_GYRO, 8), topic)


def odometry(data: bytes) -> Odometry:
    """From a `nav_msgs/Odometry`."""
    reader = _Reader(data)
    stamp_ns, frame, child_frame = reader.stamp_ns(), reader.frame(), reader.frame()
    x, y, _, *rotation, linear, angular = reader.take(_POSE_AND_TWIST, 8)
    pose, velocity = Pose2(x, y, yaw_of(*rotation)), Velocity(linear, angular)
    return Odometry(stamp_ns, frame or "odom", child_frame or "base_link", pose, velocity)


def transforms(data: bytes, static: bool = False) -> list[Transform]:
    """From a `tf2_msgs/TFMessage`."""
    reader, edges = _Reader(data), []
    for _ in range(reader.count()):
        stamp_ns, frame, child_frame = reader.stamp_ns(), reader.frame(), reader.frame()
        numbers = reader.take(_POSE, 8)
        edges.append(Transform(stamp_ns, frame, child_frame, numbers[:3], numbers[3:], static))
    return edges


def pose(data: bytes) -> StampedPose:
    """From a `geometry_msgs/PoseWithCovarianceStamped`."""
    reader = _Reader(data)
    stamp_ns = clock_ns(data)
    reader.skip_header()
    x, y, _, *rotation, x_m2, y_m2 = reader.take(_POSE_AND_VARIANCES, 8)
    return StampedPose(stamp_ns, Pose2(x, y, yaw_of(*rotation)), x_m2 + y_m2)


def twist(data: bytes, *, stamped: bool = False) -> Velocity:
    """From a `geometry_msgs/Twist`, or a `TwistStamped`."""
    reader = _Reader(data)
    if stamped:
        reader.stamp_ns(), reader.frame()
    return Velocity(*reader.take(_TWIST, 8))


def path_points(data: bytes) -> Floats:
    """The (n, 2) points of a `nav_msgs/Path`."""
    return path_poses(data)[:, :2]


def path_poses(data: bytes) -> Floats:
    """The (n, 3) poses of a `nav_msgs/Path`."""
    reader, poses = _Reader(data), []
    reader.stamp_ns(), reader.frame()
    for _ in range(reader.count()):
        reader.skip_header()
        poses.append(reader.take(_POSE, 8))
    x, y, _, i, j, k, w = np.array(poses, float).reshape(-1, 7).T
    return np.column_stack((x, y, np.arctan2(2 * (w * k + i * j), w * w + i * i - j * j - k * k)))


def occupancy_grid(data: bytes) -> RawMap | None:
    """From a `nav_msgs/OccupancyGrid`, unless it is empty. The cells are not copied."""
    reader = _Reader(data)
    reader.stamp_ns(), reader.frame()
    resolution_m, width, height = reader.take(_MAP_SIZE, 4)
    x, y, _, *rotation = reader.take(_POSE, 8)
    if not (count := reader.count()):
        return None
    origin = Pose2(x, y, yaw_of(*rotation))
    check_extent((height, width), round(resolution_m, 6), origin, "the map")
    percent = np.frombuffer(data, np.int8, count, reader.offset).reshape(height, width)
    return RawMap(percent, resolution_m, origin)


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self.offset = data, 4

    def take(self, layout: struct.Struct, alignment: int) -> tuple[Any, ...]:
        start = self.offset + (4 - self.offset) % alignment  # counted from after the prefix
        self.offset = start + layout.size
        return layout.unpack_from(self._data, start)

    def count(self) -> int:
        return int(self.take(_COUNT, 4)[0])

    def stamp_ns(self) -> int:
        seconds, nanoseconds = self.take(_STAMP, 4)
        return int(seconds * NS_PER_S + nanoseconds)

    def skip_header(self) -> None:
        (size,) = self.take(_FRAME_SIZE, 4)
        self.offset += size

    def frame(self) -> str:
        size = self.count()
        self.offset += size
        name = self._data[self.offset - size : self.offset].partition(b"\0")[0]
        return frame_name(name.decode(errors="replace"))
