"""Estimates how much unseen floor the lidar would find from a viewpoint, by casting rays."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import ConvexHull

from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.jit import kernel
from qualia_core.sensors.scans import Scan
from qualia_runners.navigation.costmap import Field, Mask, at_planning_scale, dilated, paint

RAYS = 72
RANGE_M = 5.0
APPROACH_M = 2.0  # a frontier further off than this may not be observable
FREE_PATH_M = 2.0  # the mean free path of a ray through unknown cells
OUTSIDE_CHANCE = 0.25  # that the unknown is floor, beyond the convex hull of the mapped floor
BLACKLIST_RADIUS_M = 0.15
STEP = 1.5  # cells: obstacles are dilated to three, so no step jumps one


@dataclass(frozen=True, eq=False)
class Views:
    """One row for each viewpoint, and one column for each ray."""

    unseen_m2: Field
    """The unknown that the ray is expected to cross."""
    likely_m2: Field
    """The same, less what probably lies outside the building, as behind the corner of a room."""
    frontier: Floats
    """(…, 2): where the ray enters its largest stretch of the unknown."""
    wall_fraction: Floats
    """The fraction of each viewpoint's rays that reach a mapped obstacle."""


class InformationGain:
    """Rays stop a cell short of obstacles, which closes gaps in a wall seen at a grazing angle.

    They also stop at `blacklisted` points: frontiers that were visited and stayed unknown.
    """

    def __init__(self, grid: Grid, blacklisted: Floats) -> None:
        self.grid = grid
        self._opaque = dilated(grid.cells == OCCUPIED)
        paint(self._opaque, grid, blacklisted, BLACKLIST_RADIUS_M, True)

    @classmethod
    def around(cls, point: Floats, grid: Grid, blacklisted: Floats) -> "InformationGain":
        """Over only the part of a map, of any resolution, that one viewpoint can see."""
        rows, columns = np.maximum(grid.index(np.array([point - RANGE_M, point + RANGE_M])), 0)
        left, bottom = np.array([columns[0], rows[0]]) * grid.resolution_m + grid.origin
        cells = grid.cells[rows[0] : rows[1] + 1, columns[0] : columns[1] + 1]
        return cls(at_planning_scale(Grid(cells, grid.resolution_m, (left, bottom))), blacklisted)

    def frontier(self) -> Floats:
        """The centres of unknown cells that a ray can enter from a free one."""
        edge = np.flatnonzero(_frontier(self.grid.cells, self._opaque))
        return self.grid.centres(*np.divmod(edge, self.grid.cells.shape[1]))

    def from_points(self, points: Floats) -> Views:
        grid = self.grid
        in_cells = (points - grid.origin) / grid.resolution_m
        unseen_m2, likely_m2, frontier, wall_fraction = _cast(
            grid.cells, self._opaque, _hull(grid.cells == FREE), in_cells, grid.resolution_m
        )
        frontier = frontier * grid.resolution_m + grid.origin
        return Views(unseen_m2, likely_m2, frontier, wall_fraction)


def unmapped_m2(scan: Scan, map_from_base: Pose2, grid: Grid) -> float:
    """How much floor a scan sees close by that is still unknown to a map.

    A beam with no return does not count, since it may have met a dark wall that the map has.
    """
    ranges_m = np.where(np.isinf(scan.ranges), 0.0, scan.ranges)
    step_m = 0.2
    rings_m = np.arange(step_m, APPROACH_M + 1, step_m)
    beams, rings = np.nonzero(rings_m < ranges_m[:, None] - step_m)
    bearings, radii_m = scan.bearings[beams], rings_m[rings]
    points = np.column_stack((radii_m * np.cos(bearings), radii_m * np.sin(bearings)))
    unknown = grid.at(map_from_base.apply(points + scan.origin)) == UNKNOWN
    wedge = np.ptp(scan.bearings) / len(scan.bearings) if len(beams) else 0
    return float(radii_m[unknown].sum() * step_m * wedge)


def _hull(mask: Mask) -> Floats:
    """The convex hull of some cells, as rows of (a, b, c): inside it, a x + b y + c ≤ 0."""
    if not len(rows := np.flatnonzero(mask.any(axis=1))):
        return np.empty((0, 3))
    left, right = mask.argmax(axis=1)[rows], mask.shape[1] - mask[:, ::-1].argmax(axis=1)[rows]
    corners = np.vstack([np.column_stack((x, y)) for x in (left, right) for y in (rows, rows + 1)])
    edges: Floats = ConvexHull(corners).equations
    return edges


@kernel
def _frontier(cells: NDArray[np.int8], opaque: Mask) -> Mask:
    height, width = cells.shape
    edge = np.zeros(cells.shape, np.bool_)
    for row in range(height):
        above, here, below = cells[min(row + 1, height - 1)], cells[row], cells[max(row - 1, 0)]
        hidden, out = opaque[row], edge[row]
        for i in range(width):
            most = max(
                max(above[i], below[i]), max(here[max(i - 1, 0)], here[min(i + 1, width - 1)])
            )
            out[i] = (here[i] == UNKNOWN) & (most != UNKNOWN) & (not hidden[i])
    return edge


@kernel
def _cast(
    cells: NDArray[np.int8], opaque: Mask, hull: Floats, points: Floats, cell_m: float
) -> tuple[Field, Field, Floats, Floats]:
    height, width = cells.shape
    unseen_m2 = np.zeros((len(points), RAYS), np.float32)
    likely_m2 = np.zeros((len(points), RAYS), np.float32)
    frontier = np.zeros((len(points), RAYS, 2))
    wall_fraction = np.zeros(len(points))
    step_m = STEP * cell_m
    survival, wedge_m2 = math.exp(-step_m / FREE_PATH_M), step_m * step_m * math.tau / RAYS
    for ray in range(RAYS):
        angle = math.tau * (ray + 0.3) / RAYS
        dx, dy = STEP * math.cos(angle), STEP * math.sin(angle)
        for i in range(len(points)):
            x, y = points[i, 0], points[i, 1]
            chance, total, stretch, largest, entered, best = 1.0, 0.0, 0.0, 0.0, 0, 0
            inside, last_inside = 0.0, 0.0
            for step in range(1, int(RANGE_M / step_m)):
                x, y = x + dx, y + dy
                if x >= 0 and y >= 0 and x < width and y < height:
                    if opaque[int(y), int(x)]:
                        wall_fraction[i] += 1 / RAYS
                        break
                    if cells[int(y), int(x)] != UNKNOWN:
                        stretch, entered = 0.0, step
                        if step * step_m > APPROACH_M and total == 0:
                            break
                        continue
                if total == 0:
                    last_inside = _steps_inside(hull, points[i, 0], points[i, 1], dx, dy)
                inside += chance * step * (step <= last_inside)
                total, stretch = total + chance * step, stretch + chance * step
                chance *= survival
                if stretch > largest:
                    largest, best = stretch, entered + 1
            unseen_m2[i, ray] = total * wedge_m2
            likely_m2[i, ray] = (inside + OUTSIDE_CHANCE * (total - inside)) * wedge_m2
            frontier[i, ray, 0] = points[i, 0] + best * dx
            frontier[i, ray, 1] = points[i, 1] + best * dy
    return unseen_m2, likely_m2, frontier, wall_fraction


@kernel
def _steps_inside(hull: Floats, x: float, y: float, dx: float, dy: float) -> float:
    steps = math.inf
    for edge in range(len(hull)):
        a, b, c = hull[edge, 0], hull[edge, 1], hull[edge, 2]
        if a * dx + b * dy > 0:
            steps = min(steps, -(a * x + b * y + c) / (a * dx + b * dy))
    return steps
