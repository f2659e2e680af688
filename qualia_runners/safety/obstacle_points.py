"""The guard's remembered points, and their comparison with a scan's beams."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats, wrap
from qualia_core.sensors.no_return import Indices, beam_step, beams_towards
from qualia_core.sensors.scans import Scan

Mask = NDArray[np.bool_]
Points = NDArray[np.void]
Positions = NDArray[np.complex128]

POINT = np.dtype(
    [
        ("at", np.complex128),  # in the odometry frame, as is the next
        ("seen_from", np.complex128),
        ("seen_s", np.float64),
        ("returns", np.int64),
        ("hit_rate", np.float64),  # the fraction of recent scans in which it returned
        ("error_m", np.float64),  # position error, from scan timing and odometry drift
        ("extent_m", np.float64),  # of its cluster
        ("unseen", np.int64),  # for this many scans
        ("shadows", np.int64),  # the scans whose beams it has blocked from inside `range_min`
        ("moving", np.bool_),  # it is on a walker, or on floor that one has passed over since
        ("opened", np.bool_),  # it stopped returning as the surface beside it was seen through
        ("at_rest", np.bool_),  # the robot stood still as it was last seen, and just after
        ("fringe", np.bool_),  # it stopped returning at the edge of a surface, or in a turn
    ],
    align=True,
)
_BYTES = np.dtype((np.void, POINT.itemsize))
MIN_RETURNS = 3  # returns, in one scan or several
MATCH_M = 0.04
CLUSTER_GAP_M = 0.2  # between two objects
MIN_WIDTH_M = 0.015  # the thinnest object that is distinguished from dropouts
CELL_M = 0.02
MAX_POINTS = 4096
SLOPE_SPAN = math.radians(3)
INLIER_M = 0.15
MAX_SLOPE = 2.0  # change of range per radian, over the range: beyond it is an edge
PRIOR_M2 = 5.0
_OFFSETS = np.array([[-1], [0], [1]])
_PER_POINT = ("points", "_errors_m", "ranges", "beams", "too_near", "measured", "tolerances_m")


def xy(positions: NDArray[np.complex128]) -> Floats:
    return np.array(positions, np.complex128).view(np.float64).reshape(-1, 2)


def joined(first: Points, second: Points) -> Points:
    """As bytes, since numpy copies a structure field by field. `take` and `compress` do not."""
    return np.concatenate((first.view(_BYTES), second.view(_BYTES))).view(POINT)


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


def clusters(hits: Positions, gap_m: float | Floats) -> tuple[Indices, Positions, Floats]:
    """Splits hits in beam order at each gap: each hit's cluster, and their centres and extents."""
    starts = np.abs(hits - np.concatenate((hits[-1:], hits[:-1]))) > gap_m
    labels = starts.cumsum() % max(int(np.count_nonzero(starts)), 1)
    sums = np.bincount(labels, hits.real) + 1j * np.bincount(labels, hits.imag)
    centres = (sums / np.bincount(labels)).astype(np.complex128)
    extents_m = np.zeros(len(centres))
    np.maximum.at(extents_m, labels, 2 * np.abs(hits - centres[labels]))
    return labels, centres, extents_m


def downsampled(points: Points) -> Points:
    """Voxel filter: in each cell, the point with the most returns, and of those the newest."""
    if len(points) < 2:
        return points
    best_first = np.lexsort((-points["seen_s"], -points["returns"]))
    cells = (points["at"][best_first] / CELL_M).round()
    by_cell = np.lexsort((cells.imag, cells.real))
    kept = np.ones(len(points), bool)
    kept[by_cell[1:]] = cells[by_cell[1:]] != cells[by_cell[:-1]]
    return points.take(best_first[kept][:MAX_POINTS])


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

    def only(self, chosen: Mask) -> "ScanComparison":
        """The comparison of some of the points."""
        part = object.__new__(ScanComparison)
        part.scan, part.step, indices = self.scan, self.step, chosen.nonzero()[0]
        for name in _PER_POINT:
            setattr(part, name, getattr(self, name)[indices])
        return part

    @cached_property
    def missed(self) -> Mask:
        missed: Mask = np.isinf(self.measured) & ~self.too_near
        return missed

    @cached_property
    def absent(self) -> Mask:
        """Its own beam misses, or ends beyond it."""
        absent: Mask = (self.measured > self.ranges + self.tolerances_m) & ~self.too_near
        return absent

    @cached_property
    def silent(self) -> Mask:
        """It is `absent`, or its beam is unknown, as in a narrow run of misses."""
        silent: Mask = self.absent | np.isnan(self.measured) & (self.beams >= 0) & ~self.too_near
        return silent

    def inherit(self, values: Floats, *, beside: bool) -> Floats:
        """For each beam, the largest value among the points that its hit matches.

        Those are the points on that beam and, with `beside`, on the beam to either side.
        """
        offsets, points, beams = self._matches
        if not beside:
            points, beams = points[offsets == 1], beams[offsets == 1]
        inherited = np.zeros(len(self.scan.ranges))
        np.maximum.at(inherited, beams, values[points].astype(float))
        return inherited

    @cached_property
    def _matches(self) -> tuple[Indices, Indices, Indices]:
        beams = (self.beams + _OFFSETS) % len(self.scan.ranges)
        matched = np.abs(self.scan.ranges[beams] - self.ranges) < self.tolerances_m
        offsets, points = (matched & (self.beams >= 0)).nonzero()
        return offsets, points, beams[offsets, points]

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
        if returned.all():
            return np.zeros(len(self.ranges), bool)
        ring = np.concatenate((returned[-1:], returned, returned[:1]))
        returned &= ring[:-2] | ring[2:]  # a lone one may be speckle
        runs = returned.cumsum()
        widest = self._over_windows(np.maximum, np.bincount(runs, ~returned)[runs] * ~returned)
        shaded: Mask = (widest > 0) & ((widest + 1) * self.step * self.ranges > MIN_WIDTH_M)
        return shaded

    def _over_windows(self, reduction: np.ufunc, per_beam: Floats) -> Floats:
        reduced: Floats = reduction.reduceat(np.concatenate((per_beam,) * 3), self._windows)
        return reduced[::2]

    @cached_property
    def _windows(self) -> Indices:
        """The start and the end of the beams that could hit each point, in three turns of beams."""
        count, width_m = len(self.scan.ranges), 0.03 + np.minimum(self._errors_m, 0.1)
        halves = np.minimum(np.ceil(np.arctan2(width_m, self.ranges) / self.step), count - 2)
        windows = np.empty(2 * len(halves), np.intp)
        windows[::2], windows[1::2] = self.beams + count - halves, self.beams + count + 1 + halves
        return windows


def heading_error(scan: Scan, earlier_hits: Floats) -> float:
    """Odometry's heading error between two scans, which is large on a skid-steer base.

    It is the rotation that aligns earlier hits (base frame) with a scan: one Gauss-Newton step.
    """
    (ranges, beams), step = beams_towards(scan, earlier_hits), beam_step(scan)
    span = max(round(SLOPE_SPAN / max(step, 1e-6)), 1)
    inner = ((beams >= span) & (beams < len(scan.ranges) - span)).nonzero()[0]
    ranges, beams, (x, y) = ranges[inner], beams[inner], earlier_hits.take(inner, 0).T
    measured = np.where(np.isinf(scan.ranges), np.nan, scan.ranges)
    slopes = (measured[beams + span] - measured[beams - span]) / (2 * span * step)
    bearings = np.arctan2(y - scan.origin[1], x - scan.origin[0])
    errors_m = ranges - measured[beams] - slopes * wrap(bearings - scan.bearings[beams])
    used = (np.abs(errors_m) < INLIER_M) & (np.abs(slopes) < MAX_SLOPE * ranges)
    slopes = slopes[used]
    return float(slopes @ errors_m[used] / (slopes @ slopes + PRIOR_M2))
