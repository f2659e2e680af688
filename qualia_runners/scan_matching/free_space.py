"""The free space that a scan observed. A point inside it has moved, or has the wrong pose."""

import math

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.jit import kernel
from qualia_core.sensors.scans import Scan
from qualia_runners.scan_matching.point_cloud import Cloud, beams_of

BINS = 1024
BEHIND_M = 0.1
MAX_GAP = 16  # bins. The space between two beams that are further apart is unknown


class FreeSpace:
    def __init__(self, scan: Scan) -> None:
        self._base_from_lidar = Pose2(*scan.origin)
        self._depths = _depths(*beams_of(scan), float(scan.clear_range_m))

    def contains(self, cloud: Cloud, base_from_cloud: Pose2) -> NDArray[np.bool_]:
        """Which points of a cloud lie in the free space."""
        x, y, yaw = self._base_from_lidar.inverse() @ base_from_cloud
        return _contains(self._depths, cloud, x, y, yaw)

    def fraction_inside(self, cloud: Cloud, base_from_cloud: Pose2) -> float:
        return int(np.count_nonzero(self.contains(cloud, base_from_cloud))) / max(len(cloud), 1)


@kernel
def _bin(x: float, y: float) -> int:
    """The bin of a direction, by diamond angle: monotonic in the angle, and needs no atan2."""
    side = y / (abs(x) + abs(y) + 1e-12)
    return int((side + 1 if x >= 0 else 3 - side) * (BINS / 4)) % BINS


@kernel
def _depths(bearings: Floats, ranges: Floats, clear_m: float) -> Floats:
    """Each bin's free range: the shorter of the two beams on either side of it."""
    depths = np.full(BINS, -1.0)
    last_bin, last_m = -1, 0.0
    for beam in range(len(ranges)):
        if not ranges[beam] > 0:
            continue
        this_bin = _bin(math.cos(bearings[beam]), math.sin(bearings[beam]))
        this_m = ranges[beam] if ranges[beam] < math.inf else clear_m
        gap = (this_bin - last_bin) % BINS
        if last_bin >= 0 and gap <= MAX_GAP:
            for step in range(gap + 1):
                at, depth = (last_bin + step) % BINS, min(this_m, last_m)
                depths[at] = depth if depths[at] < 0 else min(depths[at], depth)
        last_bin, last_m = this_bin, this_m
    return depths


@kernel
def _contains(depths: Floats, cloud: Cloud, x: float, y: float, yaw: float) -> NDArray[np.bool_]:
    cos, sin = math.cos(yaw), math.sin(yaw)
    inside = np.empty(len(cloud), np.bool_)
    for point in range(len(cloud)):
        # Test just behind the surface too, to keep walls that the beams hit at a grazing angle.
        for behind_m in (BEHIND_M, -BEHIND_M / 2):
            own_x = cloud[point, 0] - behind_m * cloud[point, 2]
            own_y = cloud[point, 1] - behind_m * cloud[point, 3]
            at_x, at_y = x + cos * own_x - sin * own_y, y + sin * own_x + cos * own_y
            inside[point] = math.sqrt(at_x * at_x + at_y * at_y) < depths[_bin(at_x, at_y)]
            if not inside[point]:
                break
    return inside
