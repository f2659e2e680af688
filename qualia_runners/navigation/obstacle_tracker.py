"""Tracks obstacles that the lidar finds where the map is free: people, shut doors, boxes."""

import math
import weakref
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.pose import NS_PER_S, Floats, Pose2
from qualia_core.jit import kernel
from qualia_core.sensors.scans import Scan
from qualia_runners.navigation.speckle_filter import are_near

RANGE_M = 3.0
NOISE_M = 0.07  # of the range, the pose and the drawing of a wall
ISOLATED_M = 0.3  # a hit this far from any mapped obstacle is a separate object
HEADING_ERROR = math.radians(6)
SAME_M = 0.04
DEPTH_M = 0.1  # a beam that ends within this of a point has hit it
EXPIRY_NS = 30 * NS_PER_S
BRIEF_NS = NS_PER_S
SEAM = math.radians(5)  # a wider gap between the last beam and the first is outside the view
CAPACITY = 4096

FRESH, PERSISTENT, CLEARED, EXPIRED = 0, 1, 2, 3


class ObstacleTracker:
    """A point is cleared when a beam passes through it, or expires after 30 s out of view.

    Expiry lets the planner try a shut door again. If the door is still shut, the point persists
    until a beam passes through it. A cleared point is kept while the map shows it, to be erased
    from the costmap. That applies only to isolated points, since erasing a wall would open a path.
    A saved map never shows the door, so an expired point is also remembered until the map changes.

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
        self._grid: Callable[[], Grid | None] = lambda: None  # weak, since a map can be 64 MB
        self._now_ns, self._expired_ns = 0, -EXPIRY_NS
        self.departures = 0
        """How many scans have shown that something has gone, which had stood for a while."""
        self.new_walls = np.empty((0, 2))
        """Points that were found on open floor, and that the map has since drawn as walls."""
        self._unmapped = self.mapped = np.empty((0, 2))
        """Where the map has the obstacles that the newest scan hit nearby."""

    def update(
        self, scan: Scan, map_from_base: Pose2, grid: Grid, now_ns: int, *, may_expire: bool = True
    ) -> None:
        """The scan must be free of speckle."""
        self._now_ns = now_ns
        if may_expire:
            self.expire()
        hits = map_from_base.apply(scan.hits[np.hypot(*scan.hits.T) < RANGE_M])
        lidar = map_from_base @ Pose2(*scan.origin)
        x, y, _ = lidar
        self._raytrace(scan, lidar)
        if is_new_map := grid is not self._grid():
            self._grid = weakref.ref(grid)
            self._isolated &= ~_unknown_behind(self._points, self._beam, grid)
            drawn = _nearest_occupied(self._points, grid)[1] <= _mapped_m(grid)
            walls = drawn & ~self._isolated
            self.new_walls = np.vstack((self.new_walls, self._points[walls]))[-CAPACITY:]
            self._states[walls] = CLEARED  # the map holds it from now on
        keep = self._present()

        stale = np.flatnonzero(~keep & self._movable())
        # A loop closure may have moved the map since, unless the point was seen just now.
        recent = now_ns - self._seen_ns[stale] < EXPIRY_NS
        limit_m = np.where(recent, _mapped_m(grid), ISOLATED_M)
        keep[stale] = _nearest_occupied(self._points[stale], grid)[1] < limit_m
        self._states[~keep & (self._states == FRESH)] = EXPIRED
        keep |= (self._states == EXPIRED) & (not is_new_map)

        cells, clearance_m = _nearest_occupied(hits, grid)
        unmapped = clearance_m > _mapped_m(grid)
        self._unmapped, self.mapped = hits[unmapped], cells[~unmapped]
        new = np.flatnonzero(unmapped & (grid.at(hits) == FREE))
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

    def expire(self) -> None:
        self._expired_ns = self._now_ns - EXPIRY_NS

    def clear(self) -> None:
        """Take every obstacle to have gone, until a beam hits it again."""
        self._states[self._present()] = CLEARED
        self._unmapped = np.empty((0, 2))

    def occupied(self) -> Floats:
        """What the map lacks.

        Hits on mapped obstacles are left out. They would narrow every gap that is in range, and
        only while it is, so that a robot would turn back from a gap and then be drawn to it again.
        """
        return np.vstack((self._unmapped, self._points[self._present()]))

    def cleared(self) -> Floats:
        return self._points[self._movable() & ~self._present()]

    def movable(self) -> Floats:
        return self._points[self._movable()]

    def are_fixed(self, points: Floats) -> NDArray[np.bool_]:
        """Which points are on a mapped obstacle that was not found standing on open floor."""
        if not ((grid := self._grid()) and len(points)):
            return np.zeros(len(points), bool)
        mapped = _nearest_occupied(points, grid)[1] <= _mapped_m(grid)
        return mapped & ~are_near(points, self.movable(), DEPTH_M)

    def may_be_mapped(self, points: Floats, seen_from: Pose2) -> NDArray[np.bool_]:
        """Which points a heading error could have moved there from a mapped obstacle."""
        if not (grid := self._grid()):
            return np.zeros(len(points), bool)
        moved_m = HEADING_ERROR * np.hypot(*(points - seen_from[:2]).T)
        may_be: NDArray[np.bool_] = _nearest_occupied(points, grid)[1] <= _mapped_m(grid) + moved_m
        return may_be

    def _raytrace(self, scan: Scan, lidar: Pose2) -> None:
        """Compare each near point with the beams on either side."""
        if not (len(self._points) and len(scan.bearings)):
            return
        x, y = lidar.inverse().apply(self._points).T
        range_m, bearings = np.hypot(x, y), np.maximum.accumulate(scan.bearings)
        angles = bearings[0] + (np.arctan2(y, x) - bearings[0]) % math.tau
        after = np.searchsorted(bearings, angles, "right")
        beyond_m = scan.ranges.take([after - 1, after], mode="wrap") - range_m
        if bearings[0] + math.tau - bearings[-1] > SEAM:
            beyond_m[:, after == len(bearings)] = np.nan
        near = range_m < RANGE_M + 1

        met = near & (np.abs(beyond_m) < DEPTH_M).any(axis=0)
        overdue = self._seen_ns <= self._expired_ns
        self._states[met & overdue & (self._states != CLEARED)] = PERSISTENT
        self._states[met & (self._states == CLEARED)] = FRESH
        self._seen_ns[met] = self._now_ns
        min_m, max_m = self._returned_m.T
        np.minimum(min_m, range_m, out=min_m, where=met)
        np.maximum(max_m, range_m, out=max_m, where=met)

        brief = self._seen_ns - self._found_ns < BRIEF_NS
        would_return = self._isolated & (brief | (min_m <= range_m) & (range_m <= max_m))
        would_return &= (range_m > scan.range_min_m + DEPTH_M) & (range_m < scan.clear_range_m)
        no_return = np.isnan(beyond_m) | np.isinf(beyond_m) & ~would_return
        gone = near & ((beyond_m > DEPTH_M) & ~no_return).all(axis=0)
        self.departures += bool((gone & ~brief & self._present()).any())
        self._states[gone] = CLEARED

    def _movable(self) -> NDArray[np.bool_]:
        movable: NDArray[np.bool_] = self._isolated & (self._states != EXPIRED)
        return movable

    def _present(self) -> NDArray[np.bool_]:
        recent = self._seen_ns > self._expired_ns
        present: NDArray[np.bool_] = (self._states == PERSISTENT) | (self._states == FRESH) & recent
        return present


def _nearest_occupied(points: Floats, grid: Grid) -> tuple[Floats, Floats]:
    """The centre of the nearest occupied cell to each point, and its distance; +inf if far."""
    cell_m = grid.resolution_m
    centres = _nearest((points - grid.origin) / cell_m, grid.cells, ISOLATED_M / cell_m)
    centres = centres * cell_m + grid.origin
    return centres, np.hypot(*(centres - points).T)


def _mapped_m(grid: Grid) -> float:
    """A hit this near an occupied cell's centre is on that obstacle."""
    return NOISE_M + max(grid.resolution_m, 0.05)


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
def _nearest(points: Floats, cells: NDArray[np.int8], limit: float) -> Floats:
    height, width = cells.shape
    centres = np.full((len(points), 2), math.inf)
    for i in range(len(points)):
        x, y, nearest = points[i, 0] - 0.5, points[i, 1] - 0.5, math.inf
        for row in range(max(math.ceil(y - limit), 0), min(math.ceil(y + limit), height)):
            for column in range(max(math.ceil(x - limit), 0), min(math.ceil(x + limit), width)):
                if cells[row, column] == OCCUPIED:
                    square = (column - x) ** 2 + (row - y) ** 2
                    if square < nearest:
                        nearest, centres[i, 0], centres[i, 1] = square, column + 0.5, row + 0.5
    return centres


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
