"""The guard's remembered points, and their comparison with a scan's beams."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats, wrap
from qualia_core.sensors.no_return import beam_step, beams_towards
from qualia_core.sensors.scans import Scan

Mask = NDArray[np.bool_]
Points = NDArray[np.void]

POINT = np.dtype(
    [
        ("at", np.complex128),  # in the odometry frame, as is the next
        ("seen_from", np.complex128),
        ("seen_s", np.float64),
        ("returns", np.int64),
        ("hit_rate", np.float64),  # the fraction of recent scans in which it returned
        ("error_m", np.float64),  # position error, from scan timing and odometry drift
        ("extent_m", np.float64),  # of its cluster
        ("track", np.int64),
        ("unseen", np.int64),  # for this many scans
        ("shadows", np.int64),  # the scans whose beams it has blocked from inside `range_min`
        ("moving", np.bool_),
        ("at_rest", np.bool_),  # the robot stood still as it was last seen, and just after
        ("fringe", np.bool_),  # it stopped returning at the edge of a surface, or in a turn
    ]
)
MIN_RETURNS = 3  # returns, in one scan or several
MATCH_M = 0.04
MIN_WIDTH_M = 0.015  # the thinnest object that is distinguished from dropouts
CELL_M = 0.02
MAX_POINTS = 4096
SLOPE_SPAN = math.radians(3)
INLIER_M = 0.15
MAX_SLOPE = 2.0  # change of range per radian, over the range: beyond it is an edge
PRIOR_M2 = 5.0


def xy(positions: NDArray[np.complex128]) -> Floats:
    return np.column_stack((positions.real, positions.imag))


def gaps_m(positions: NDArray[np.complex128], others: NDArray[np.complex128]) -> Floats:
    """The distance from each position to the nearest of the others."""
    gaps: Floats = np.abs(positions[:, None] - others).min(axis=1, initial=np.inf)
    return gaps


def neighbours(scan: Scan) -> NDArray[np.int64]:
    """For each beam, how many of the four beside it have about the same range."""
    hits = np.where(np.isinf(scan.ranges), np.nan, scan.ranges)
    counts = np.zeros(len(hits), np.int64)
    for apart in (1, 2):
        alike = np.abs(hits[apart:] - hits[:-apart]) < MATCH_M
        counts[apart:] += alike
        counts[:-apart] += alike
    return counts


def downsampled(points: Points) -> Points:
    """Voxel filter: in each cell, the point with the most returns, and of those the newest."""
    points = points[np.lexsort((-points["seen_s"], -points["returns"]))]
    _, firsts = np.unique(np.round(points["at"] / CELL_M), return_index=True)
    return points[np.sort(firsts)[:MAX_POINTS]]


class ScanComparison:
    """Some points, given in the base's frame, compared with a scan."""

    def __init__(self, scan: Scan, points: Floats, errors_m: Floats, range_min_m: float) -> None:
        self.scan, self.points, self._errors_m = scan, points, errors_m
        self.step = max(beam_step(scan), 1e-6)
        self.ranges, self.beams = beams_towards(scan, points)
        self.too_near = self.ranges < range_min_m + CELL_M / 2
        self.measured = np.where(self.beams >= 0, scan.ranges[self.beams], np.nan)
        self.tolerances_m = MATCH_M + 0.01 * self.ranges
        self.matched = (np.abs(self.measured - self.ranges) < self.tolerances_m) & ~self.too_near
        self.missed = np.isinf(self.measured) & ~self.too_near
        self.absent = (self.measured > self.ranges + self.tolerances_m) & ~self.too_near
        """Its own beam misses, or ends beyond it."""

    def inherit(self, values: Floats, spread: int) -> Floats:
        """For each beam, the largest value among the points that its hit matches."""
        inherited = np.zeros(len(self.scan.ranges))
        for offset in range(-spread, spread + 1):
            beams = (self.beams + offset) % len(inherited)
            matched = np.abs(self.scan.ranges[beams] - self.ranges) < self.tolerances_m
            matched &= self.beams >= 0
            np.maximum.at(inherited, beams[matched], values[matched])
        return inherited

    @cached_property
    def is_passed(self) -> Mask:
        """Every beam that could hit the point, and returns, does so from beyond it."""
        ranges = np.where(np.isfinite(self.scan.ranges), self.scan.ranges, np.inf)
        passed: Mask = self._over_windows(np.minimum, ranges) > self.ranges + self.tolerances_m
        return passed

    @cached_property
    def is_shaded(self) -> Mask:
        """Among those beams, enough in a row fail to return for something to be there."""
        returned = np.isfinite(self.scan.ranges)
        returned &= np.roll(returned, 1) | np.roll(returned, -1)  # a lone one may be speckle
        runs = np.cumsum(returned)
        widest = self._over_windows(np.maximum, np.bincount(runs, ~returned)[runs] * ~returned)
        shaded: Mask = (widest > 0) & ((widest + 1) * self.step * self.ranges > MIN_WIDTH_M)
        return shaded

    def _over_windows(self, reduction: np.ufunc, per_beam: Floats) -> Floats:
        count, width_m = len(per_beam), 0.03 + np.minimum(self._errors_m, 0.1)
        halves = np.ceil(np.arctan2(width_m, self.ranges) / self.step).clip(max=count - 2)
        windows = np.column_stack((self.beams - halves, self.beams + halves + 1)) + count
        reduced: Floats = reduction.reduceat(np.tile(per_beam, 3), windows.ravel().astype(np.intp))
        return reduced[::2]


def heading_error(scan: Scan, earlier_hits: Floats) -> float:
    """Odometry's heading error between two scans, which is large on a skid-steer base.

    It is the rotation that aligns earlier hits (base frame) with a scan: one Gauss-Newton step.
    """
    ranges, beams = beams_towards(scan, earlier_hits)
    span = max(round(SLOPE_SPAN / max(beam_step(scan), 1e-6)), 1)
    inner = (beams >= span) & (beams < len(scan.ranges) - span)
    ranges, beams, (x, y) = ranges[inner], beams[inner], (earlier_hits[inner] - scan.origin).T
    measured = np.where(np.isinf(scan.ranges), np.nan, scan.ranges)
    slopes = (measured[beams + span] - measured[beams - span]) / (2 * span * beam_step(scan))
    errors_m = ranges - measured[beams] - slopes * wrap(np.arctan2(y, x) - scan.bearings[beams])
    used = (np.abs(errors_m) < INLIER_M) & (np.abs(slopes) < MAX_SLOPE * ranges)
    return float(slopes[used] @ errors_m[used] / (slopes[used] @ slopes[used] + PRIOR_M2))
