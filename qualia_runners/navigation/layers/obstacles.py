"""Remembers what the lidar finds where the map shows open floor: people, shut doors, boxes."""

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
APART_M = 0.3  # one this far from any is surely something else, even if the pose is a little out
SAME_M = 0.04
DEPTH_M = 0.1  # a beam that ends within this of a point has met it
BENEFIT_OF_DOUBT_NS = 30 * NS_PER_S
BRIEF_NS = NS_PER_S
SEAM = math.radians(5)  # a wider gap between the last beam and the first is outside the view
CAPACITY = 4096

FRESH, LASTING, GONE = 0, 1, 2


class ObstacleLayer:
    """A point is gone once a beam passes through it, and is presumed gone after 30 s out of sight.

    That is how a door gets tried again. If it is then found still there, it lasts until it is
    seen through. A gone point is kept if the map may have drawn it in, so as to rub it out there,
    but only if it stood well apart: rubbing out a real wall would open a way that is not there.

    A beam with no return may have met a dark surface. It clears only a point that stood apart, and
    either returned just briefly, as a passer-by does, or used to return from this very range.
    """

    def __init__(self) -> None:
        self._points = np.empty((0, 2))
        self._apart = np.empty(0, bool)
        self._states = np.empty(0, np.int64)
        self._seen_ns = np.empty(0, np.int64)
        self._found_ns = np.empty(0, np.int64)
        self._returned_m = np.empty((0, 2))  # the least and greatest range from which each did
        self._onward = np.empty((0, 2))  # the direction of the beam that found each
        self._speckle = SpeckleFilter()
        self._grid: Grid | None = None
        self._felt = np.empty((0, 2))
        self._felt_ns = self._now_ns = 0
        self.hits = np.empty((0, 2))
        """The near part of the newest scan, in the map, and the points that it cannot see."""

    def update(self, scan: Scan, map_from_base: Pose2, grid: Grid, now_ns: int) -> None:
        self._now_ns = now_ns
        hits = self._speckle.hits(scan, map_from_base, RANGE_M)
        lidar = map_from_base @ Pose2(*scan.origin)
        x, y, _ = lidar
        if grid is not self._grid:
            self._grid = grid
            self._apart &= ~_unknown_behind(self._points, self._onward, grid)
        hidden = self._review(scan, lidar)
        keep = self._present()
        self.hits = np.vstack((hits, self._points[hidden & keep]))

        doubted = np.flatnonzero(~keep & self._apart)
        # A loop closure may have moved the drawing since, unless the point was seen just now.
        recent = now_ns - self._seen_ns[doubted] < BENEFIT_OF_DOUBT_NS
        keep[doubted] = _room_m(self._points[doubted], grid) < np.where(recent, MAPPED_M, APART_M)

        room_m = _room_m(hits, grid)
        new = np.flatnonzero((room_m > MAPPED_M) & (grid.at(hits) == FREE))
        new = new[_unlike(hits[new], self._points[keep])]
        if len(new) or not keep.all():
            old = np.flatnonzero(keep)[-CAPACITY:]
            range_m = np.hypot(*(hits[new] - (x, y)).T)
            onward = (hits[new] - (x, y)) / range_m[:, None]
            apart = (room_m[new] >= APART_M) & _floor_behind(hits[new], onward, grid)
            self._onward = np.vstack((self._onward[old], onward))
            self._points = np.vstack((self._points[old], hits[new]))
            self._apart = np.append(self._apart[old], apart)
            self._states = np.append(self._states[old], np.full(len(new), FRESH))
            self._seen_ns = np.append(self._seen_ns[old], np.full(len(new), now_ns))
            self._found_ns = np.append(self._found_ns[old], np.full(len(new), now_ns))
            self._returned_m = np.vstack((self._returned_m[old], np.c_[range_m, range_m]))

    def feel(self, points: Floats, now_ns: int) -> None:
        """Note something that stopped the robot though the lidar may not see it, such as glass."""
        self._felt, self._felt_ns = points, now_ns

    def solid(self) -> Floats:
        felt = self._felt if self._now_ns - self._felt_ns < BENEFIT_OF_DOUBT_NS else self._felt[:0]
        return np.vstack((self.hits, self._points[self._present()], felt))

    def gone(self) -> Floats:
        return self._points[self._apart & ~self._present()]

    def movable(self) -> Floats:
        return self._points[self._apart]

    def _review(self, scan: Scan, lidar: Pose2) -> NDArray[np.bool_]:
        """Hold each near point against the beams either side. Returns those hidden from them."""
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
        overdue = self._now_ns - self._seen_ns >= BENEFIT_OF_DOUBT_NS
        self._states[met & overdue & (self._states == FRESH)] = LASTING
        self._states[met & (self._states == GONE)] = FRESH
        self._seen_ns[met] = self._now_ns
        least_m, most_m = self._returned_m.T
        np.minimum(least_m, range_m, out=least_m, where=met)
        np.maximum(most_m, range_m, out=most_m, where=met)

        brief = self._seen_ns - self._found_ns < BRIEF_NS
        would_return = self._apart & (brief | (least_m <= range_m) & (range_m <= most_m))
        would_return &= (range_m > scan.range_min_m + DEPTH_M) & (range_m < scan.clear_range_m)
        silent = np.isnan(beyond_m) | np.isinf(beyond_m) & ~would_return
        self._states[near & ((beyond_m > DEPTH_M) & ~silent).all(axis=0)] = GONE
        hidden: NDArray[np.bool_] = near & ~met & silent.any(axis=0)
        return hidden

    def _present(self) -> NDArray[np.bool_]:
        recent = self._now_ns - self._seen_ns < BENEFIT_OF_DOUBT_NS
        present: NDArray[np.bool_] = (self._states == LASTING) | (self._states == FRESH) & recent
        return present


def mapped_room_m(pose: Pose2, grid: Grid, limit_m: float) -> float:
    """From a pose to the centre of the nearest occupied cell; +inf beyond the limit."""
    return float(_room_m(np.array([pose[:2]]), grid, limit_m)[0])


def _room_m(points: Floats, grid: Grid, limit_m: float = APART_M) -> Floats:
    """From each point to the centre of the nearest occupied cell; +inf beyond the limit."""
    cell_m = grid.resolution_m
    return _room((points - grid.origin) / cell_m, grid.cells, limit_m / cell_m) * cell_m


def _floor_behind(hits: Floats, onward: Floats, grid: Grid) -> NDArray[np.bool_]:
    """Whether the map has seen floor beyond each hit, as it has not behind a newly found wall."""
    near, far = (grid.at(hits + depth_m * onward) for depth_m in (DEPTH_M, 2 * DEPTH_M))
    behind: NDArray[np.bool_] = (near == FREE) & (far == FREE)
    return behind


def _unknown_behind(points: Floats, onward: Floats, grid: Grid) -> NDArray[np.bool_]:
    """Marks a wall that was found at a slant, or a dark one whose false floor the map took back."""
    probes = (points + 2 * DEPTH_M * Pose2(yaw=yaw).apply(onward) for yaw in (-1, 0, 1))
    unknown: NDArray[np.bool_] = np.max([grid.at(probe) == UNKNOWN for probe in probes], axis=0)
    return unknown


@kernel
def _room(points: Floats, cells: NDArray[np.int8], limit: float) -> Floats:
    height, width = cells.shape
    room = np.empty(len(points))
    for i in range(len(points)):
        x, y, nearest = points[i, 0] - 0.5, points[i, 1] - 0.5, math.inf
        for row in range(max(math.ceil(y - limit), 0), min(math.ceil(y + limit), height)):
            for column in range(max(math.ceil(x - limit), 0), min(math.ceil(x + limit), width)):
                if cells[row, column] == OCCUPIED:
                    nearest = min(nearest, (column - x) ** 2 + (row - y) ** 2)
        room[i] = math.sqrt(nearest)
    return room


@kernel
def _unlike(points: Floats, known: Floats) -> NDArray[np.bool_]:
    """Which points are neither known already nor next to the last one taken."""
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
