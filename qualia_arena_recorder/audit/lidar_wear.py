"""How much of its view a lidar has lost, measured so that the building does not matter.

The share of beams that return says more about the room than about the lidar. These two measures
count only the beams that had something to return from.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qualia_core.sensors.readings import RawScan

PERIOD_S = 1.0
MISS_MARGIN_M = 0.01  # some drivers report a miss as just under `range_max`
SURFACE_RANGE_M = 3.0  # any lidar sees an ordinary wall this near
SURFACE_STEP = 0.1  # between the ranges on each side of a beam, as a fraction
MIN_SURFACE_BEAMS = 20
FLANK_RANGE_M, FLANK_SHARE = 5.0, 0.7  # a gap's edge is near within both: metres, and of range_max
BLIND_SCANS = 8  # a doorway passes sooner
MAX_UNDECIDED = 0.01


class Wear(NamedTuple):
    """Shares of the beams. NaN where the surroundings do not tell."""

    scan_dropouts: float
    """Those with no return, of the beams whose two neighbours lie on one near surface."""
    scan_blind: float
    """Those that never return, though the beams on each side of their sector do."""


class LidarWear:
    """Takes one lidar's scans, one each `PERIOD_S`, and only while the robot moves."""

    def __init__(self) -> None:
        self._scans = 0
        self._silent = self._flanked = np.zeros(0, np.int64)  # scans since each beam's last return

    def add(self, scan: RawScan) -> Wear:
        ranges = scan.ranges
        returned = (ranges > scan.range_min_m) & (ranges < scan.range_max_m - MISS_MARGIN_M)
        ranges = np.where(returned, ranges, np.float32("nan"))
        return Wear(_dropouts(ranges), self._blind(scan, returned))

    def _blind(self, scan: RawScan, returned: NDArray[np.bool_]) -> float:
        seen = np.flatnonzero(returned)
        if len(seen) < MIN_SURFACE_BEAMS:
            return math.nan
        if not self._scans:
            self._silent = self._flanked = np.zeros(len(returned), np.int64)
        self._scans += 1
        # Some lidars change their number of beams from scan to scan: keep to the first's bearings.
        beams = np.arange(len(self._silent)) * len(returned) // len(self._silent)
        is_near = scan.ranges[seen] < min(FLANK_RANGE_M, FLANK_SHARE * scan.range_max_m)
        after, missed = np.searchsorted(seen, beams), ~returned[beams]
        self._silent = (self._silent + 1) * missed
        self._flanked = (self._flanked + (is_near[after - 1] & is_near[after % len(seen)])) * missed
        blind = np.count_nonzero(self._flanked >= BLIND_SCANS) / len(beams)
        undecided = np.count_nonzero(self._silent >= BLIND_SCANS) / len(beams) - blind
        return blind if self._scans >= BLIND_SCANS and undecided <= MAX_UNDECIDED else math.nan


def _dropouts(ranges: NDArray[np.float32]) -> float:
    before, after = ranges[:-2], ranges[2:]
    on_surface = (before < SURFACE_RANGE_M) & (np.abs(after - before) < SURFACE_STEP * before)
    if (count := np.count_nonzero(on_surface)) < MIN_SURFACE_BEAMS:
        return math.nan
    return np.count_nonzero(np.isnan(ranges[1:-1][on_surface])) / count
