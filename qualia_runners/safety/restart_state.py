"""What a restarted `drive` could not find out again: hidden obstacles, and the links' delays."""

import struct

import numpy as np

from qualia_braid.belief.arena import HANDOVER_SIZE, Arena
from qualia_core.geometry.pose import Pose2
from qualia_runners.safety.perception import Perception

_HEADER = struct.Struct("<qqddd")  # the scan's and odometry's baselines, and the pose
_POINTS = (HANDOVER_SIZE - _HEADER.size) // 16
COASTING_M = 2.0  # a robot that is found further away has had its odometry reset


def store(surroundings: Perception, arena: Arena) -> None:
    baselines = surroundings.scans.baseline_ns, surroundings.odometry.baseline_ns
    if surroundings.newest and None not in baselines:
        points = np.full((_POINTS, 2), np.nan)
        nearest = surroundings.memory.nearest(_POINTS)
        points[: len(nearest)] = nearest
        payload = _HEADER.pack(*baselines, *surroundings.newest.pose) + points.tobytes()
        arena.handover.append(payload.ljust(HANDOVER_SIZE, b"\0"))


def restore(surroundings: Perception, arena: Arena) -> None:
    """Call it once there is odometry, and before the first scan."""
    if (payload := arena.handover.newest()) and surroundings.newest:
        scans_ns, odometry_ns, *pose = _HEADER.unpack_from(payload)
        surroundings.scans.inherit(scans_ns)
        surroundings.odometry.inherit(odometry_ns)
        if surroundings.newest.pose.distance_m(Pose2(*pose)) < COASTING_M:
            points = np.frombuffer(payload, np.float64, 2 * _POINTS, _HEADER.size).reshape(-1, 2)
            surroundings.memory.restore(points[~np.isnan(points[:, 0])], Pose2(*pose))
