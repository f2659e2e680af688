"""The costmap: the static map, the layers on top of it, and inflation."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.pose import Floats
from qualia_core.jit import kernel
from qualia_runners.navigation.interfaces import CostmapLayer, PlanRequest

CELL_M = 0.05
MARGIN_M = 0.07  # the least that a path leaves beside the robot
INFLATION_M = 0.3  # a smaller gap to an obstacle always costs
RISK_INFLATION_M = 0.8  # a smaller gap costs in proportion to `uncertainty_weight`
INFLATION_COST, RISK_COST, FRONTIER_COST = 4.0, 3.0, 1.5
UNKNOWN_COST = 20.0  # so that a path crosses a few unknown cells, and goes round a patch
MAX_LAYER_COST = 200.0  # the search's bucket queue needs a bound

Field = NDArray[np.float32]
Mask = NDArray[np.bool_]
Squares = NDArray[np.uint16]


def at_planning_scale(grid: Grid) -> Grid:
    """The map resampled by a whole factor to cells near 5 cm, with a border of unknown cells."""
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
    """A path needs a `clearance_m` of at least `needed_m`, and minimises the integral of `cost`."""

    def __init__(self, request: PlanRequest, layers: Iterable[CostmapLayer]) -> None:
        self.request, self.footprint = request, request.footprint
        self.needed_m = self.footprint.half_width_m + MARGIN_M

        # 1. Start from the static map.
        self.grid = at_planning_scale(request.grid)
        self.lethal: Mask = self.grid.cells == OCCUPIED
        self.cost: Field = np.zeros(self.lethal.shape, np.float32)
        """Per metre. Layers add from 0 to 200. After inflation, open floor costs 1."""
        # 2. Apply the layers, in order.
        for layer in layers:
            layer.apply(self, request)
        if np.isnan(self.cost.min()):  # the kernels would index with it
            raise ValueError("a costmap layer has made a cost NaN")
        # 3. Clear the cells under the robot, so that it can leave wherever it stands.
        radius_m = self.footprint.half_width_m - self.grid.resolution_m
        paint(self.lethal, self.grid, np.array([request.start[:2]]), radius_m, False)
        # 4. Inflate, last, so that every layer's obstacles get their clearance.
        self.known: Mask = self.grid.cells != UNKNOWN
        self.clearance_m, inflation = self._inflate(request.belief_risk.uncertainty_weight)
        np.clip(self.cost, 0, MAX_LAYER_COST, out=self.cost)
        self.cost += inflation

    def turning_room_m(self, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> Field:
        """Some cells' clearance. For a polygon the unknown counts too: it may hide a wall."""
        room_m: Field = self.clearance_m[rows, columns]
        if self.footprint.reach_m == self.footprint.half_width_m:
            return room_m
        cell_m = self.grid.resolution_m
        reach = math.ceil((self.footprint.reach_m + INFLATION_M) / cell_m)
        squares = _squared_distances(~self.known, reach)[rows, columns]
        return np.minimum(room_m, np.sqrt(squares, dtype=np.float32) * np.float32(cell_m))

    def _inflate(self, risk: float) -> tuple[Field, Field]:
        """Each cell's clearance and cost. Squared distances are integers, so both use a table."""
        reach_m, cell_m = self.footprint.reach_m, self.grid.resolution_m
        reach = math.ceil((reach_m + RISK_INFLATION_M) / cell_m)
        metres = np.sqrt(np.arange(reach**2 + 1)) * cell_m
        risky = np.clip(1 - (metres - reach_m) / RISK_INFLATION_M, 0, 1) ** 2 * risk
        close = np.clip(1 - (metres - reach_m) / INFLATION_M, 0, None) ** 2
        to_lethal = _squared_distances(self.lethal, reach)
        cost = _look_up(1 + INFLATION_COST * close + RISK_COST * risky, to_lethal)
        np.add(cost, UNKNOWN_COST, out=cost, where=~self.known)
        if risk:
            to_frontier = _squared_distances(_open_unknown(self.grid.cells), reach)
            cost += _look_up(FRONTIER_COST * risky, to_frontier)
        return _look_up(metres, to_lethal), cost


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
    """Unknown cells next to free ones. Those behind a wall are no risk."""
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
