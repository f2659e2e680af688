"""Erases a body or a leg that a keyframe drew, as soon as a later one sees through all of it.

The tracker cannot remove someone who stood still, or who was in the first scan. Ordinary misses
would take up to 16 keyframes, since sparse beams may pass on both sides of a table leg.
"""

import math

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.jit import kernel
from qualia_core.sensors.scans import Scan
from qualia_runners.mapping.rasterize import TILE, LogOdds
from qualia_runners.scan_matching.point_cloud import Cloud
from qualia_runners.tracking.segments import WIDE_M, beams_in_frame, split

RECENT_KEYFRAMES = 30
MIN_LENGTH_M = 0.08
POSE_ERROR_M, BEYOND_M = 0.08, 0.2
BARELY_FREE = -3  # one hit draws it again


def bodies_of(scan: Scan) -> Cloud:
    """The scan's person-sized segments, as each one's middle and the vector to its end."""
    points, segments = split(beams_in_frame(scan, Pose2()))
    lengths_m, counts = segments["length_m"], segments["end"] - segments["first"]
    segments = segments[(counts > 1) & (lengths_m > MIN_LENGTH_M) & (lengths_m < WIDE_M)]
    right, left = points[segments["first"]], points[segments["end"] - 1]
    return np.array((np.column_stack((left + right, left - right)) / 2).view(float), np.float32)


@kernel
def erase(
    log_odds: LogOdds,
    tiles: NDArray[np.bool_],
    bodies: Cloud,
    beams: tuple[Floats, Floats],
    lidar: tuple[float, float, float],
    cell_m: float,
) -> None:
    """In the chosen tiles, free each body that the beams pass. Poses are in the canvas's frame."""
    for body in range(len(bodies)):
        x, y = bodies[body, 0], bodies[body, 1]
        radius_m = math.hypot(bodies[body, 2], bodies[body, 3])
        distance_m = math.hypot(x - lidar[0], y - lidar[1])
        bearing = math.atan2(y - lidar[1], x - lidar[0]) - lidar[2]
        if not _is_passed(beams[0], beams[1], bearing, distance_m, radius_m):
            continue
        x, y, reach = x / cell_m, y / cell_m, (radius_m + POSE_ERROR_M) / cell_m
        for row in range(max(int(y - reach), 0), min(int(y + reach) + 1, len(log_odds))):
            for column in range(max(int(x - reach), 0), min(int(x + reach) + 1, log_odds.shape[1])):
                inside = (column + 0.5 - x) ** 2 + (row + 0.5 - y) ** 2 < reach**2
                if inside and log_odds[row, column] > 0 and tiles[row // TILE, column // TILE]:
                    log_odds[row, column] = BARELY_FREE


@kernel
def _is_passed(
    bearings: Floats, ranges: Floats, bearing: float, distance_m: float, radius_m: float
) -> bool:
    """Whether a disc is too wide to be missed, and every beam near it returned from beyond it."""
    count = len(bearings)
    step = (bearings[-1] - bearings[0]) / (count - 1) if count > 1 else 0.0
    if not (0 < step * distance_m < 2 * radius_m and distance_m > 2 * (radius_m + POSE_ERROR_M)):
        return False
    middle = round((bearing - bearings[0]) % math.tau / step)
    spread = round((radius_m + POSE_ERROR_M) / distance_m / step)
    if middle - spread < 0 or middle + spread >= count:
        return False
    if abs((bearings[middle] - bearing + math.pi) % math.tau - math.pi) > 2 * step:
        return False  # deskewed in a changing turn
    for beam in range(middle - spread, middle + spread + 1):
        if not distance_m + radius_m + BEYOND_M < abs(ranges[beam]) < math.inf:
            return False
    return True
