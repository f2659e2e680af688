"""Tracks obstacles that the lidar finds where the map is free: people, shut doors, boxes."""

import math

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.pose import NS_PER_S, Floats, Pose2
from qualia_core.jit import kernel
from qualia_core.sensors.scans import Scan
from qualia_runners.navigation.speckle_filter import SpeckleFilter

RANGE_M = 3.0
MAPPED_M = 0.12  # a hit this near a mapped obstacle is that obstacle
ISOLATED_M = 0.3  # one this far from any is a separate object, even with some pose error
SAME_M = 0.04
DEPTH_M = 0.1  # a beam that ends within this of a point has hit it
EXPIRY_NS = 30 * NS_PER_S
BRIEF_NS = NS_PER_S
SEAM = math.radians(5)  # a wider gap between the last beam and the first is outside the view
CAPACITY = 4096

FRESH, PERSISTENT, CLEARED = 0, 1, 2


class ObstacleTracker:
    """A point is cleared when a beam passes through it, or expires after 30 s out of view.

    Expiry lets the planner try a shut door again. If the door is still shut, the point persists
    until a beam passes through it. A cleared point is kept while the map shows it, to be erased
    from the costmap. That applies only to isolated points, since erasing a wall would open a path.

    A beam with no return may have met a dark surface. It clears only an isolated point that was
    seen briefly, as a passer-by is, or that used to return a beam from this same range.
    """

    def __init__(self) -> None:
        self._points = np.empty((0, 2))
        self._isolated = np.empty(0, bool)
        self._states = np.empty(0, np.int64)
        self._seen_ns = np.empty(0, np.int64)
        self._found_ns = np.empty(0, np.int64)
        self._returned_m = np.empty((0, 2))  # the range limits at which each returned a beam
        self._beam = np.empty((0, 2))  # the direction of the beam that found each
        self._speckle = SpeckleFilter()
        self._grid: Grid | None = None
        self._virtual = np.empty((0, 2))
        self._virtual_ns = self._now_ns = 0
        self.hits = np.empty((0, 2))
        """The near part of the newest scan, in the map, and the points that it cannot see."""

    def update(self, scan: Scan, map_from_base: Pose2, grid: Grid, now_ns: int) -> None:
        self._now_ns = now_ns
        hits = self._speckle.hits(scan, map_from_base, RANGE_M)
        lidar = map_from_base @ Pose2(*scan.origin)
        x, y, _ = lidar
        if grid is not self._grid:
            self._grid = grid
            self._isolated &= ~_unknown_behind(self._points, self._beam, grid)
        occluded = self._raytrace(scan, lidar)
        keep = self._present()
        self.hits = np.vstack((hits, self._points[occluded & keep]))

        stale = np.flatnonzero(~keep & self._isolated)
        # A loop closure may have moved the map since, unless the point was seen just now.
        recent = now_ns - self._seen_ns[stale] < EXPIRY_NS
        keep[stale] = _clearance_m(self._points[stale], grid) < np.where(
            recent, MAPPED_M, ISOLATED_M
        )

        clearance_m = _clearance_m(hits, grid)
        new = np.flatnonzero((clearance_m > MAPPED_M) & (grid.at(hits) == FREE))
        new = new[_are_new(hits[new], self._points[keep])]
        if len(new) or not keep.all():
            old = np.flatnonzero(keep)[-CAPACITY:]
            range_m = np.hypot(*(hits[new] - (x, y)).T)
            beam = (hits[new] - (x, y)) / range_m[:, None]
            isolated = (clearance_m[new] >= ISOLATED_M) & _floor_behind(hits[new], beam, grid)
            self._beam = np.vstack((self._beam[old], beam))
            self._points = np.vstack((self._points[old], hits[new]))
            self._isolated = np.append(self._isolated[old], isolated)
            self._states = np.append(self._states[old], np.full(len(new), FRESH))
            self._seen_ns = np.append(self._seen_ns[old], np.full(len(new), now_ns))
            self._found_ns = np.append(self._found_ns[old], np.full(len(new), now_ns))
            self._returned_m = np.vstack((self._returned_m[old], np.c_[range_m, range_m]))

    def add_virtual_obstacle(self, points: Floats, now_ns: int) -> None:
        """Record something that stopped the robot but that the lidar may not see, such as glass."""
        self._virtual, self._virtual_ns = points, now_ns

    def occupied(self) -> Floats:
        virtual = (
            self._virtual if self._now_ns - self._virtual_ns < EXPIRY_NS else self._virtual[:0]
        )
        return np.vstack((self.hits, self._points[self._present()], virtual))

    def cleared(self) -> Floats:
        return self._points[self._isolated & ~self._present()]

    def movable(self) -> Floats:
        return self._points[self._isolated]

    def _raytrace(self, scan: Scan, lidar: Pose2) -> NDArray[np.bool_]:
        """Compare each near point with the beams on either side. Returns the occluded ones."""
        if not (len(self._points) and len(scan.bearings)):
            return np.zeros(len(self._points), bool)
        x, y = lidar.inverse().apply(self._points).T
        range_m, bearings = np.hypot(x, y), np.maximum.accumulate(scan.bearings)
        angles = bearings[0] + (np.arctan2(y, x) - bearings[0]) % math.tau
        after = np.searchsorted(bearings, angles, "right")
        beyond_m = scan.ranges.take([after - 1, after], mode="wrap") - range_m
        if bearings[0] + math.tau - bearings[-1] > SEAM:
            beyond_m[:, after == len(bearings)] = np.nan
        near = range_m < RANGE_M + 1

        met = near & (np.abs(beyond_m) < DEPTH_M).any(axis=0)
        overdue = self._now_ns - self._seen_ns >= EXPIRY_NS
        self._states[met & overdue & (self._states == FRESH)] = PERSISTENT
        self._states[met & (self._states == CLEARED)] = FRESH
        self._seen_ns[met] = self._now_ns
        min_m, max_m = self._returned_m.T
        np.minimum(min_m, range_m, out=min_m, where=met)
        np.maximum(max_m, range_m, out=max_m, where=met)

        brief = self._seen_ns - self._found_ns < BRIEF_NS
        would_return = self._isolated & (brief | (min_m <= range_m) & (range_m <= max_m))
        would_return &= (range_m > scan.range_min_m + DEPTH_M) & (range_m < scan.clear_range_m)
        no_return = np.isnan(beyond_m) | np.isinf(beyond_m) & ~would_return
        self._states[near & ((beyond_m > DEPTH_M) & ~no_return).all(axis=0)] = CLEARED
        occluded: NDArray[np.bool_] = near & ~met & no_return.any(axis=0)
        return occluded

    def _present(self) -> NDArray[np.bool_]:
        recent = self._now_ns - self._seen_ns < EXPIRY_NS
        present: NDArray[np.bool_] = (self._states == PERSISTENT) | (self._states == FRESH) & recent
        return present


def map_clearance_m(pose: Pose2, grid: Grid, limit_m: float) -> float:
    """From a pose to the centre of the nearest occupied cell; +inf beyond the limit."""
    return float(_clearance_m(np.array([pose[:2]]), grid, limit_m)[0])


def _clearance_m(points: Floats, grid: Grid, limit_m: float = ISOLATED_M) -> Floats:
    """From each point to the centre of the nearest occupied cell; +inf beyond the limit."""
    cell_m = grid.resolution_m
    return _clearance((points - grid.origin) / cell_m, grid.cells, limit_m / cell_m) * cell_m


def _floor_behind(hits: Floats, beam: Floats, grid: Grid) -> NDArray[np.bool_]:
    """Whether the map has seen floor beyond each hit, as it has not behind a newly found wall."""
    near, far = (grid.at(hits + depth_m * beam) for depth_m in (DEPTH_M, 2 * DEPTH_M))
    behind: NDArray[np.bool_] = (near == FREE) & (far == FREE)
    return behind


def _unknown_behind(points: Floats, beam: Floats, grid: Grid) -> NDArray[np.bool_]:
    """Marks a wall that was seen at a grazing angle, or a dark one that the map has corrected."""
    probes = (points + 2 * DEPTH_M * Pose2(yaw=yaw).apply(beam) for yaw in (-1, 0, 1))
    unknown: NDArray[np.bool_] = np.max([grid.at(probe) == UNKNOWN for probe in probes], axis=0)
    return unknown


@kernel
def _clearance(points: Floats, cells: NDArray[np.int8], limit: float) -> Floats:
    height, width = cells.shape
    clearance = np.empty(len(points))
    for i in range(len(points)):
        x, y, nearest = points[i, 0] - 0.5, points[i, 1] - 0.5, math.inf
        for row in range(max(math.ceil(y - limit), 0), min(math.ceil(y + limit), height)):
            for column in range(max(math.ceil(x - limit), 0), min(math.ceil(x + limit), width)):
                if cells[row, column] == OCCUPIED:
                    nearest = min(nearest, (column - x) ** 2 + (row - y) ** 2)
        clearance[i] = math.sqrt(nearest)
    return clearance


@kernel
def _are_new(points: Floats, known: Floats) -> NDArray[np.bool_]:
    """Which points are neither tracked already nor next to the last one taken."""
    taken = np.zeros(len(points), np.bool_)
    last_x = last_y = math.inf
    for i in range(len(points)):
        x, y = points[i, 0], points[i, 1]
        nearest = (last_x - x) ** 2 + (last_y - y) ** 2
        for j in range(len(known)):
            nearest = min(nearest, (known[j, 0] - x) ** 2 + (known[j, 1] - y) ** 2)
        if nearest > SAME_M**2:
            taken[i], last_x, last_y = True, x, y
    return taken
