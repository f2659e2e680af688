"""State that a restarted `drive` could not measure again: hidden obstacles and baseline latency."""

import struct

import numpy as np

from qualia_braid.belief.arena import HANDOVER_SIZE, Arena
from qualia_core.geometry.pose import Pose2
from qualia_runners.safety.perception import Perception

_HEADER = struct.Struct("<qqddd")  # the scan's and odometry's baselines, and the pose
_POINTS = (HANDOVER_SIZE - _HEADER.size) // 16
MAX_COASTING_M = 2.0  # a robot that is found further away has had its odometry reset


def store(perception: Perception, arena: Arena) -> None:
    baselines = perception.scans.baseline_ns, perception.odometry.baseline_ns
    if perception.newest and None not in baselines:
        points = np.full((_POINTS, 2), np.nan)
        nearest = perception.memory.nearest(_POINTS)
        points[: len(nearest)] = nearest
        payload = _HEADER.pack(*baselines, *perception.newest.pose) + points.tobytes()
        arena.handover.append(payload.ljust(HANDOVER_SIZE, b"\0"))


def restore(perception: Perception, arena: Arena) -> None:
    """Call it once there is odometry, and before the first scan."""
    if (payload := arena.handover.newest()) and perception.newest:
        scans_ns, odometry_ns, *pose = _HEADER.unpack_from(payload)
        perception.scans.inherit(scans_ns)
        perception.odometry.inherit(odometry_ns)
        if perception.newest.pose.distance_m(Pose2(*pose)) < MAX_COASTING_M:
            points = np.frombuffer(payload, np.float64, 2 * _POINTS, _HEADER.size).reshape(-1, 2)
            perception.memory.restore(points[~np.isnan(points[:, 0])], Pose2(*pose))
