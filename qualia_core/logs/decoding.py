"""Deserializes a bag's records with the standard message definitions, so a bag needs none."""

import struct
from functools import cache
from typing import Literal

from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from qualia_core.logs.containers import BagRecord, BagTopic
from qualia_core.sensors.from_messages import odometry_from, scan_from, transforms_from
from qualia_core.sensors.readings import Reading

SCAN, ODOMETRY, TF = "sensor_msgs/msg/LaserScan", "nav_msgs/msg/Odometry", "tf2_msgs/msg/TFMessage"

_TYPES = {
    **{name: name for name in (SCAN, ODOMETRY, TF)},
    **{name.replace("/msg/", "/"): name for name in (SCAN, ODOMETRY, TF)},
    "tf/tfMessage": TF,
}


def type_of(topic: BagTopic) -> str | None:
    """SCAN, ODOMETRY or TF, or None for any other type or encoding."""
    return _TYPES.get(topic.message_type) if topic.encoding in ("cdr", "ros1") else None


def decode(record: BagRecord) -> list[Reading] | None:
    """None if the message is damaged."""
    topic, kind = record.topic, _TYPES[record.topic.message_type]
    try:
        if topic.encoding == "cdr":
            message = _store("cdr").deserialize_cdr(record.data, kind)
        else:
            message = _store("ros1").deserialize_ros1(record.data, kind)
    except (SerdeError, AssertionError, IndexError, ValueError, struct.error):
        return None
    if kind == TF:
        return [*transforms_from(message, static=topic.name.endswith("_static"))]
    return [scan_from(message) if kind == SCAN else odometry_from(message)]


@cache
def _store(encoding: Literal["cdr", "ros1"]) -> Typestore:
    if encoding == "cdr":
        return get_typestore(Stores.ROS2_HUMBLE)
    store = get_typestore(Stores.ROS1_NOETIC)
    store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF))
    return store
