"""What it costs to be in each cell: nearness to obstacles and, with the prior, to unseen space."""

import math

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.pose import Floats
from qualia_core.jit import kernel

CELL_M = 0.05
MARGIN_M = 0.07  # the least that a path leaves beside the robot
COMFORT_M = 0.3  # nearer than this costs, whatever the prior
CAUTION_M = 0.8  # nearer than this costs in proportion to `uncertainty_weight`
COMFORT_COST, CAUTION_COST, UNSEEN_COST = 4.0, 3.0, 1.5
NO_LANDMARK_COST = 20.0  # with no wall in range the pose drifts, and the guard halts a mission
UNKNOWN_COST = 20.0  # so that a path steps over a speck of the unknown, and round a patch

Field = NDArray[np.float32]
Mask = NDArray[np.bool_]
Squares = NDArray[np.uint16]


def at_planning_scale(grid: Grid) -> Grid:
    """The same map with cells near 5 cm, split or merged by a whole number, in a rim of unknown."""
    cells, cell_m = grid.cells, grid.resolution_m
    if (split := math.ceil(cell_m / (1.2 * CELL_M))) > 1:
        cells, cell_m = cells.repeat(split, 0).repeat(split, 1), cell_m / split
    elif (merge := int(1.21 * CELL_M / cell_m)) > 1:
        cells = np.pad(cells, [(0, -size % merge) for size in cells.shape], constant_values=UNKNOWN)
        parts = [cells[row::merge, column::merge] for row, column in np.ndindex(merge, merge)]
        cells, cell_m = np.maximum.reduce(parts), cell_m * merge
    origin = grid.origin[0] - cell_m, grid.origin[1] - cell_m
    return Grid(np.pad(cells, 1, constant_values=UNKNOWN), cell_m, origin)


def paint(mask: Mask, grid: Grid, points: Floats, radius_m: float, value: bool) -> None:
    """Set a mask over a grid in the cell of each point, and in those within a radius of that."""
    _paint(mask, *grid.index(points), radius_m / grid.resolution_m, value)


class Costmap:
    """`cost` is per metre, and 1 in the open. A path needs `clearance_m` of `needed_m` or more."""

    def __init__(self, grid: Grid, solid: Mask, footprint: Footprint, caution: float) -> None:
        self.grid, self._footprint = grid, footprint
        self.needed_m = footprint.half_width_m + MARGIN_M
        self.floor: Mask = grid.cells != UNKNOWN

        # Distances are whole squares of cells, so each cost is worked out once, in a table.
        reach = math.ceil((footprint.reach_m + CAUTION_M) / grid.resolution_m)
        metres = np.sqrt(np.arange(reach**2 + 1)) * grid.resolution_m
        gap_m = metres - footprint.reach_m
        wary = np.clip(1 - gap_m / CAUTION_M, 0, 1) ** 2 * caution
        cramped = np.clip(1 - gap_m / COMFORT_M, 0, None) ** 2
        to_solid = _squared_distances(solid, reach)
        self.clearance_m: Field = _look_up(metres, to_solid)
        self.cost: Field = _look_up(1 + COMFORT_COST * cramped + CAUTION_COST * wary, to_solid)
        np.add(self.cost, UNKNOWN_COST, out=self.cost, where=~self.floor)
        if caution:
            unseen = _squared_distances(_open_unknown(grid.cells), reach)
            self.cost += _look_up(UNSEEN_COST * wary, unseen)

    def turning_room_m(self, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> Field:
        """Some cells' clearance. For a polygon the unknown counts too: it may hide a wall."""
        room_m: Field = self.clearance_m[rows, columns]
        if self._footprint.reach_m == self._footprint.half_width_m:
            return room_m
        cell_m = self.grid.resolution_m
        reach = math.ceil((self._footprint.reach_m + COMFORT_M) / cell_m)
        squares = _squared_distances(~self.floor, reach)[rows, columns]
        return np.minimum(room_m, np.sqrt(squares, dtype=np.float32) * np.float32(cell_m))

    def avoid_drift(self, no_landmark: Mask) -> None:
        np.add(self.cost, NO_LANDMARK_COST, out=self.cost, where=no_landmark)


@kernel
def _paint(
    mask: Mask, rows: NDArray[np.intp], columns: NDArray[np.intp], radius: float, value: bool
) -> None:
    height, width = mask.shape
    reach = int(radius)
    for i in range(len(rows)):
        for row in range(max(rows[i] - reach, 0), min(rows[i] + reach + 1, height)):
            for column in range(max(columns[i] - reach, 0), min(columns[i] + reach + 1, width)):
                if (row - rows[i]) ** 2 + (column - columns[i]) ** 2 <= radius * radius:
                    mask[row, column] = value


@kernel
def _open_unknown(cells: NDArray[np.int8]) -> Mask:
    """Unknown cells that border on free ones. What lies behind a wall is no danger."""
    height, width = cells.shape
    edge = np.zeros(cells.shape, np.bool_)
    for row in range(1, height - 1):
        above, here, below, out = cells[row + 1], cells[row], cells[row - 1], edge[row]
        for i in range(width - 2):
            most = max(max(above[i + 1], below[i + 1]), max(here[i], here[i + 2]))
            out[i + 1] = (here[i + 1] == UNKNOWN) & (most >= FREE) & (most < OCCUPIED)
    return edge


@kernel
def _squared_distances(mask: Mask, reach: int) -> Squares:
    """The exact Euclidean distance transform, cut off at `reach`. Its inner loops vectorise."""
    height, width = mask.shape
    vertical = np.empty((height, width), np.uint16)
    run = np.full(width, reach, np.uint16)
    for row in range(height):
        marked, out = mask[row], vertical[row]
        for i in range(width):
            run[i] = 0 if marked[i] else min(run[i] + 1, reach)
            out[i] = run[i]
    padded = np.full(width + 2 * reach, reach * reach, np.uint16)
    inner = padded[reach:]
    for row in range(height - 1, -1, -1):
        out = vertical[row]
        for i in range(width):
            run[i] = min(run[i] + 1, out[i])
            inner[i] = out[i] = run[i] * run[i]
        for shift in range(-reach + 1, reach):
            beside, across = padded[reach + shift :], np.uint16(shift * shift)
            for i in range(width):
                out[i] = min(out[i], np.uint16(beside[i] + across))
    return vertical


@kernel
def _look_up(table: Floats, squares: Squares) -> Field:
    values = np.empty(squares.shape, np.float32)
    for row in range(squares.shape[0]):
        for column in range(squares.shape[1]):
            values[row, column] = table[squares[row, column]]
    return values
