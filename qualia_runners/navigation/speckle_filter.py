"""Drops speckle: a lone hit that, unlike a thin leg, is somewhere new in each scan."""

from collections import deque

import numpy as np

from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.sensors.scans import Scan
from qualia_runners.mapping.scan_polygon import ISOLATED_M

SAME_M = 0.04
SCANS = 4  # a leg may slip between the beams of the others


class SpeckleFilter:
    def __init__(self) -> None:
        self._lone: deque[Floats] = deque(maxlen=SCANS)

    def hits(self, scan: Scan, map_from_base: Pose2, range_m: float) -> Floats:
        """The hits near the base, in the map. A lone one counts from its second scan."""
        ranges = scan.ranges[~np.isnan(scan.ranges)]
        beside = np.minimum(np.roll(ranges, 1), np.roll(ranges, -1))
        near = np.hypot(*scan.hits.T) < range_m
        lone = (ranges + ISOLATED_M < beside)[np.isfinite(ranges)][near]
        points = map_from_base.apply(scan.hits[near])
        suspects = points[lone]
        earlier = np.vstack((np.empty((0, 2)), *self._lone))
        self._lone.append(suspects)
        apart_m = np.linalg.norm(suspects[:, None] - earlier, axis=2).min(axis=1, initial=np.inf)
        return np.delete(points, np.flatnonzero(lone)[apart_m > SAME_M], axis=0)
