"""Drops speckle: a hit that stands alone and, unlike a thin leg, is somewhere new in each scan."""

import math
from collections import deque
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.jit import kernel
from qualia_core.sensors.no_return import beam_step
from qualia_core.sensors.scans import Scan

RANGE_M = 4.5
IN_FRONT_M = 0.05
ALIKE = 0.25  # of the range: the most that it changes along a wall, over two beams
SAME_M = 0.04
THIN_LEG_M = 0.02
SCANS = 4  # a leg may slip between the beams of some


class SpeckleFilter:
    def __init__(self) -> None:
        self._earlier: deque[Floats] = deque(maxlen=SCANS)

    def clean(self, scan: Scan, frame_from_base: Pose2) -> Scan:
        """The scan, with NaN for each lone hit nearby until its second sighting.

        Where beams are too dense to miss a leg, speckle is dense too, and it needs up to five.
        """
        beams = np.flatnonzero(np.isfinite(scan.ranges))
        near = scan.ranges[beams] < RANGE_M
        points = frame_from_base.apply(scan.hits)
        lone = near & _are_lone(scan.ranges[~np.isnan(scan.ranges)])
        earlier = list(self._earlier)
        self._earlier.append(points[near])
        if not lone.any():
            return scan
        beams, ranges = beams[lone], scan.ranges.copy()
        sightings = sum(are_near(points[lone], each, SAME_M).astype(int) for each in earlier)
        spacing_m = np.maximum(ranges[beams] * beam_step(scan), 1e-6)
        ranges[beams[sightings < np.minimum(1 + THIN_LEG_M // spacing_m, SCANS)]] = np.nan
        return replace(scan, ranges=ranges)


@kernel
def are_near(points: Floats, others: Floats, radius_m: float) -> NDArray[np.bool_]:
    """Whether each point has one of the others within a radius."""
    near = np.zeros(len(points), np.bool_)
    for i in range(len(points)):
        for j in range(len(others)):
            dx, dy = points[i, 0] - others[j, 0], points[i, 1] - others[j, 1]
            if dx * dx + dy * dy < radius_m * radius_m:
                near[i] = True
                break
    return near


@kernel
def _are_lone(ranges: Floats) -> NDArray[np.bool_]:
    """For each hit, whether it is in front of three of its four neighbours, or unlike three."""
    lone = np.empty(len(ranges), np.bool_)
    count = 0
    for beam in range(len(ranges)):
        if ranges[beam] < math.inf:
            behind = unlike = 0
            for offset in (-2, -1, 1, 2):
                beyond_m = ranges[(beam + offset) % len(ranges)] - ranges[beam]
                behind += beyond_m > IN_FRONT_M
                unlike += abs(beyond_m) > IN_FRONT_M + ALIKE * ranges[beam]
            lone[count] = max(behind, unlike) >= 3
            count += 1
    return lone[:count]
