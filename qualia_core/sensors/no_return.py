"""Decides what a beam with no return means.

Drivers send 0, NaN or +inf alike for "too far", "too near", "black" and "covered", so the code
tells nothing. History does: whether that bearing has ever returned, and whether its surface faded
at the edge of the range or vanished close by.
"""

import math
from collections import deque
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import NS_PER_MS, Floats, Pose2, wrap
from qualia_core.sensors.scans import Scan

Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
Sighting = tuple[Scan, Mask, Pose2]  # a scan, its solid returns, and its pose in odometry

UNTRIED, WORKING, VANISHED = 0, 1, 2  # the states of each degree of bearing
MIN_RETURNS = 5
DROPOUT = math.radians(5.5)  # a narrower run of misses, between near surfaces, is no opening
AHEAD = math.radians(45)
DOORWAY = math.radians(60)
FADING = 0.75  # the share of `range_max` beyond which a surface may fade out
ROOM_M = 6.0  # a lidar that reaches further seldom misses indoors
NEAR_M = 2.0
UNLIKELY_RANGE_M = 50.0
SUDDEN = math.radians(50)  # a wall that fades out dwindles to less than this first
LOOK_BACK_NS = 400 * NS_PER_MS
WALL_M = 1.2  # when more surface than this vanishes at once, it was no person or door
SLIVER_M = 0.4
EDGE = math.radians(10)  # how far a turn can smear a surface's edge


class NoReturnFilter:
    def __init__(self) -> None:
        self._states = np.full(360, UNTRIED)
        self._recent: deque[Sighting] = deque(maxlen=32)
        self._last_walls: Sighting | None = None
        self._farthest_m = 0.0
        self._covered = False

    def judge(self, scan: Scan, odom_from_base: Pose2 | None) -> Scan:
        """Leave +inf where a miss is presumed open, and put NaN where it says nothing."""
        solid, missed = _solid(scan.ranges), np.isinf(scan.ranges)
        degrees = np.rint(np.degrees(scan.bearings)).astype(np.intp) % 360
        self._states[degrees[solid]] = WORKING
        empty = int(np.count_nonzero(solid)) < MIN_RETURNS
        self._farthest_m = scan.ranges[solid].max(initial=self._farthest_m)
        self._covered = empty and (self._covered or self._is_cut_off(scan, odom_from_base))
        if odom_from_base and self._near_surface_m(scan, solid, scan.ranges[solid]) > WALL_M:
            self._last_walls = scan, solid, odom_from_base
        earlier = self._look_back(scan, solid, odom_from_base)
        if not (missed.any() or empty):
            return scan

        runs = _Runs(scan, solid, missed, self._reach_m(scan))
        if earlier and odom_from_base and runs.widths.max() > 2 * EDGE:
            self._note_vanishing(scan, runs, degrees, earlier, odom_from_base)
        states = self._states[degrees]
        untried_is_open = runs.are_explained()[runs.of_beam]
        is_open = (states == WORKING) | (states == UNTRIED) & untried_is_open
        if empty:
            tried = (self._states == WORKING).any() or self._reach_m(scan) <= ROOM_M
            is_open &= tried and not self._covered
        else:
            is_open &= ~runs.are_dropouts()[runs.of_beam]
        return replace(
            scan,
            ranges=np.where(missed & ~is_open, np.nan, scan.ranges),
            clear_range_m=0.0 if empty else scan.clear_range_m,
            empty=empty,
        )

    def _reach_m(self, scan: Scan) -> float:
        """`range_max`, or the farthest return so far where a driver claims any large number."""
        believable = scan.range_max_m < UNLIKELY_RANGE_M or not self._farthest_m
        return scan.range_max_m if believable else self._farthest_m

    def _near_surface_m(self, scan: Scan, solid: Mask, ranges_now: Floats) -> float:
        """How much of a scan's surface is, at these ranges, too near to have faded out."""
        near_m = min(max(FADING * min(scan.range_max_m, self._farthest_m), NEAR_M), ROOM_M)
        return float(scan.ranges[solid][ranges_now < near_m].sum()) * beam_step(scan)

    def _is_cut_off(self, scan: Scan, odom_from_base: Pose2 | None) -> bool:
        """Whether an empty scan follows a full one, or walls that should still be in range."""
        if not (self._recent and odom_from_base):
            return False
        last, solid, _ = self._recent[-1]
        length_m = last.ranges[solid].sum() * beam_step(last)
        if np.count_nonzero(solid) * beam_step(last) > SUDDEN and length_m > WALL_M:
            return True
        if not self._last_walls:
            return False
        ranges, _ = beams_towards(scan, _carried(self._last_walls, odom_from_base))
        return self._near_surface_m(*self._last_walls[:2], ranges) > WALL_M / 2

    def _look_back(self, scan: Scan, solid: Mask, odom_from_base: Pose2 | None) -> Sighting | None:
        recent = self._recent
        while len(recent) > 1 and abs(scan.stamp_ns - recent[1][0].stamp_ns) >= LOOK_BACK_NS:
            recent.popleft()
        earlier = recent[0] if recent else None
        if odom_from_base:
            recent.append((scan, solid, odom_from_base))
        return earlier

    def _note_vanishing(
        self,
        scan: Scan,
        runs: "_Runs",
        degrees: Indices,
        earlier: Sighting,
        odom_from_base: Pose2,
    ) -> None:
        """Distrust the bearings on which a near surface of a moment ago should still return."""
        old, solid, _ = earlier
        ranges, beams = beams_towards(scan, _carried(earlier, odom_from_base))
        near = (ranges > scan.range_min_m) & (ranges < min(FADING * self._reach_m(scan), ROOM_M))
        gone = near & (beams >= 0) & np.isinf(scan.ranges[beams])
        beams, lengths_m = beams[gone], old.ranges[solid][gone] * beam_step(old)
        lengths_m *= runs.inward[beams] > EDGE

        def vanished_m(weights: Floats) -> Floats:
            return np.bincount(runs.of_beam[beams], weights, len(runs.widths)).astype(np.float64)

        walls = vanished_m(lengths_m)[runs.of_beam[beams]] > WALL_M
        untried = self._states[degrees] == UNTRIED
        cropped = vanished_m(lengths_m * untried[beams])[runs.of_beam] > SLIVER_M
        self._states[degrees[untried & cropped]] = VANISHED
        self._states[_widened(degrees[beams[walls]])] = VANISHED


class _Runs:
    """The stretches of beams between solid returns. The last goes on into the first."""

    def __init__(self, scan: Scan, solid: Mask, missed: Mask, reach_m: float) -> None:
        self._scan, self._reach_m = scan, reach_m
        ends, beams, step = np.flatnonzero(solid), np.arange(len(solid)), beam_step(scan)
        self.of_beam = np.cumsum(solid) % max(len(ends), 1)
        self.widths = np.bincount(self.of_beam, missed, 1) * step
        self.inward = np.full(len(solid), math.pi)
        """Each beam's angle from the nearer end of its run."""
        self._faded_ends = np.zeros(1, int)
        if len(ends):
            faded = (scan.ranges[ends] > FADING * reach_m).astype(int)
            self._faded_ends = faded + np.roll(faded, 1)
            before, after = beams - ends[self.of_beam - 1], ends[self.of_beam] - beams
            self.inward = np.minimum(before % len(solid), after % len(solid)) * step

    def are_dropouts(self) -> Mask:
        narrow = self.widths < max(DROPOUT, 1.5 * beam_step(self._scan))
        dropouts: Mask = narrow & (self._faded_ends == 0)
        return dropouts

    def are_explained(self) -> Mask:
        """Where open space is a likelier cause than a lidar that is cropped or masked there."""
        ahead = np.zeros(len(self.widths), bool)  # nobody mounts a lidar to be blind there
        ahead[self.of_beam[np.abs(wrap(self._scan.bearings)) < AHEAD]] = True
        short = self._reach_m <= ROOM_M
        likely = short | (self.widths < DOORWAY) | (self._faded_ends > 0)
        believed = self._reach_m == self._scan.range_max_m
        explained: Mask = (self._faded_ends == 2) & believed | ahead & likely
        return explained


def beam_step(scan: Scan) -> float:
    return float(scan.bearings[-1] - scan.bearings[0]) / max(len(scan.bearings) - 1, 1)


def beams_towards(scan: Scan, points: Floats) -> tuple[Floats, Indices]:
    """Each point's range from the lidar, and the beam nearest to it: -1 outside the view."""
    x, y = (points - scan.origin).T
    bearings, half_step = np.maximum.accumulate(scan.bearings), beam_step(scan) / 2
    first = bearings[0] - half_step
    angles = first + (np.arctan2(y, x) - first) % math.tau
    beams = np.searchsorted(bearings + half_step, angles)
    return np.hypot(x, y), np.where(beams < len(bearings), beams, -1)


def _carried(sighting: Sighting, odom_from_base: Pose2) -> Floats:
    scan, solid, then = sighting
    return (odom_from_base.inverse() @ then).apply(scan.hits[solid[np.isfinite(scan.ranges)]])


def _solid(ranges: Floats) -> Mask:
    """The hits that a neighbour bears out, one or two beams away. Speckle has none."""
    hits = np.where(np.isinf(ranges), np.nan, ranges)
    solid = np.zeros(len(hits), bool)
    for apart in (1, 2):
        alike = np.abs(hits[apart:] - hits[:-apart]) < 0.03 + 0.25 * hits[apart:]
        solid[apart:] |= alike
        solid[:-apart] |= alike
    return solid


def _widened(degrees: Indices) -> Indices:
    return np.concatenate((degrees - 1, degrees, (degrees + 1) % 360))
