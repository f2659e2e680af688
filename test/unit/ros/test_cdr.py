"""The decoders against `rosbags`, which serializes the messages here."""

import dataclasses

import numpy as np
import pytest
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_typestore

from qualia_core.geometry.pose import Pose2, yaw_of
from qualia_core.sensors.from_messages import odometry_from, scan_from, transforms_from
from qualia_ros import cdr

STORE = get_typestore(Stores.ROS2_HUMBLE)
SEEDS = range(12)  # their frames' names are of every length, and so is the padding


def random_value(kind, details, random):
    if kind is Nodetype.NAME:
        fields = STORE.fielddefs[details][1]
        return STORE.types[details](*(random_value(*node, random) for _, node in fields))
    if kind is Nodetype.BASE:
        if details[0] == "string":
            return "/laser_frame"[: random.integers(10)]
        is_float = "float" in details[0]
        return float(np.float32(random.normal())) if is_float else int(random.integers(10**9))
    item, count = details
    items = [random_value(*item, random) for _ in range(count or random.integers(5))]
    return np.array(items, item[1][0]) if item[0] is Nodetype.BASE else items


def sample(type_name, seed):
    message = random_value(Nodetype.NAME, type_name, np.random.default_rng(seed))
    return message, bytes(STORE.serialize_cdr(message, type_name, little_endian=True))


@pytest.mark.parametrize("seed", SEEDS)
def test_readings_equal_those_from_whole_messages(seed):
    message, data = sample("nav_msgs/msg/Odometry", seed)
    assert cdr.odometry(data) == odometry_from(message)
    message, data = sample("tf2_msgs/msg/TFMessage", seed)
    assert cdr.transforms(data, static=True) == transforms_from(message, static=True)
    message, data = sample("sensor_msgs/msg/LaserScan", seed)
    np.testing.assert_equal(*map(dataclasses.asdict, (cdr.scan(data), scan_from(message))))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_clock_a_pose_and_a_path(seed):
    message, data = sample("rosgraph_msgs/msg/Clock", seed)
    assert cdr.clock_ns(data) == message.clock.sec * 10**9 + message.clock.nanosec
    message, data = sample("geometry_msgs/msg/PoseWithCovarianceStamped", seed)
    at, q = message.pose.pose.position, message.pose.pose.orientation
    variance_m2 = message.pose.covariance[[0, 7]].sum()
    assert cdr.pose(data)[1:] == (Pose2(at.x, at.y, yaw_of(q.x, q.y, q.z, q.w)), variance_m2)
    message, data = sample("nav_msgs/msg/Path", seed)
    points = [[step.pose.position.x, step.pose.position.y] for step in message.poses]
    assert cdr.path_points(data).tolist() == points


def test_a_message_that_is_cut_short_raises_a_known_error():
    _, data = sample("nav_msgs/msg/Odometry", 0)
    for size in range(0, len(data), 7):
        with pytest.raises(cdr.DECODE_ERRORS):
            cdr.odometry(data[:size])
