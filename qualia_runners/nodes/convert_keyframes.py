"""Graph updates as ROS messages."""

from array import array
from typing import Any

import numpy as np
from qualia.msg import GraphUpdate as GraphUpdateMessage
from qualia.msg import Keyframe

from qualia_core.sensors.scans import Scan
from qualia_ros import convert
from qualia_runners.mapping.keyframes import GraphUpdate


def graph_update(update: GraphUpdate) -> Any:
    return GraphUpdateMessage(
        first_scan=int(update.first_scan),
        scans=[
            Keyframe(
                stamp=convert.stamp(scan.stamp_ns),
                origin=np.array(scan.origin, np.float64),
                bearings=convert.floats32(scan.bearings),
                ranges=convert.floats32(scan.ranges),
                clear_range_m=float(scan.clear_range_m),
            )
            for scan in update.scans
        ],
        first_pose=int(update.first_pose),
        poses=array("d", update.poses.tobytes()),
    )


def graph_update_from(message: Any) -> GraphUpdate:
    scans = tuple(
        Scan(
            convert.stamp_ns(keyframe.stamp),
            (float(keyframe.origin[0]), float(keyframe.origin[1])),
            np.array(keyframe.bearings, np.float64),
            np.array(keyframe.ranges, np.float64),
            keyframe.clear_range_m,
        )
        for keyframe in message.scans
    )
    poses = np.array(message.poses).reshape(-1, 3)
    return GraphUpdate(message.first_scan, scans, message.first_pose, poses)
