"""The costmap: the static map, the layers on top of it, and inflation."""

import math
from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.grid import FREE, OCCUPIED, TIE, UNKNOWN, Grid
from qualia_core.geometry.pose import Floats
from qualia_core.jit import kernel
from qualia_runners.navigation.interfaces import CostmapLayer, Failure, PlanRequest
from qualia_runners.navigation.tolerances import MARGIN_M, least_clearance_m
from qualia_runners.navigation.window import Box, Raster

OVERLAP_M = 0.3  # the scale on which the cost rises within the robot's reach
TURNING_ROOM_M = 0.3  # beyond the robot's reach: more room than this is not measured
RISK_INFLATION_M = 0.8  # a smaller gap costs in proportion to `uncertainty_weight`
INFLATION_COST, RISK_COST, FRONTIER_COST = 4.0, 3.0, 1.5
UNKNOWN_COST = 20.0  # so that a path crosses a few unknown cells, and goes round a patch
PASSAGE_M, PASSAGE_CREDIT_M = 0.3, 0.04  # this near a gap that may fit, the map may err by this
PINCH_CELLS = 2
MAX_LAYER_COST = 200.0  # the search's bucket queue needs a bound

Field = NDArray[np.float32]
Mask = NDArray[np.bool_]
Squares = NDArray[np.uint16]


def at_planning_scale(grid: Grid) -> Grid:
    """The map resampled by a whole factor to cells near 5 cm, with a border of unknown cells."""
    raster = Raster(grid)
    return raster.window(Box.around(Box.of(grid), raster.cell_m / 2))


def halo_cells(request: PlanRequest, cell_m: float) -> int:
    """Windows agree on where the robot fits, but for this many cells at their edges."""
    doubt = math.ceil(PASSAGE_M / cell_m) + PINCH_CELLS + 1 if request.tries_gaps else 0
    return math.ceil(least_clearance_m(request.footprint) / cell_m) + 2 + doubt


def paint(mask: Mask, grid: Grid, points: Floats, radius_m: float, value: bool) -> None:
    """Set a mask over a grid in the cell of each point, and in those within a radius of that."""
    points, (x, y) = np.ascontiguousarray(points, float), map(float, grid.origin)
    _paint(mask, points, x, y, grid.resolution_m, float(radius_m), value)


class Costmap:
    """A path keeps to `passable` cells, and minimises the integral of `cost`.

    Those have a `clearance_m` of at least `needed_m`. The costmap covers the whole map, or else a
    `window` from `Raster`, which it takes over. A window's outermost cells are lethal, since a wall
    may lie just beyond them. Without `inflate`, it tells only where the robot fits.
    """

    def __init__(
        self,
        request: PlanRequest,
        layers: Iterable[CostmapLayer],
        window: Grid | None = None,
        *,
        inflate: bool = True,
    ) -> None:
        self.request, self.footprint = request, request.footprint
        self.needed_m = self.footprint.half_width_m + MARGIN_M

        # 1. Start from the static map.
        self.grid = window or at_planning_scale(request.grid)
        self.lethal: Mask = self.grid.cells == OCCUPIED
        self.cost: Field = np.zeros(self.lethal.shape, np.float32)
        """Per metre. Layers add from 0 to 200. After inflation, open floor costs 1."""
        walls = self.lethal.copy() if request.tries_gaps else None
        # 2. Apply the layers, in order.
        for layer in layers:
            layer.apply(self, request)
        if np.isnan(self.cost.min()):  # the kernels would index with it
            raise ValueError("a costmap layer has made a cost NaN")
        # 3. Clear the cells under the robot, so that it can leave wherever it stands.
        radius_m = self.footprint.half_width_m - self.grid.resolution_m
        paint(self.lethal, self.grid, np.array([request.start[:2]]), radius_m, False)
        if window:
            self.lethal[[0, -1]] = self.lethal[:, [0, -1]] = True
        # 4. Inflate, last, so that every layer's obstacles get their clearance.
        self.known: Mask = self.grid.cells != UNKNOWN
        np.clip(self.cost, 0, MAX_LAYER_COST, out=self.cost)
        cell_m = self.grid.resolution_m
        reach = math.ceil(self.needed_m / cell_m) + 2
        if inflate:
            reach = math.ceil((self.footprint.reach_m + RISK_INFLATION_M) / cell_m)
        metres = np.sqrt(np.arange(reach**2 + 1)) * cell_m
        to_lethal = squared_distances(self.lethal, reach)
        self.clearance_m = _look_up(metres, to_lethal)
        if len(request.passages) or walls is not None:
            self._keep_open(walls)
        if inflate:
            self._inflate(to_lethal, metres, reach)

    @cached_property
    def passable(self) -> Mask:
        """The one test of whether a gap fits: a way is a chain of these cells, 8-connected."""
        return self.fits(self.needed_m)

    @cached_property
    def allowed(self) -> Mask:
        """The cells that a path may enter, whatever their clearance.

        One that keeps to known floor may still cross the two cells between a lidar's rays.
        """
        if self.request.unknown_cost < math.inf:
            return np.ones_like(self.known)
        return dilated(self.known)

    def fits(self, needed_m: float) -> Mask:
        return self.allowed & (self.clearance_m >= needed_m - 1e-6)

    def why_unreachable(self, goal: Floats) -> Failure:
        return Failure.unreachable(goal, self.grid, map_grows=self.request.unknown_cost < math.inf)

    def turning_room_m(self, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> Field:
        """Some cells' clearance. For a polygon the unknown counts too: it may hide a wall.

        The specks of it that a false hit or a missing beam leaves do not.
        """
        room_m: Field = self.clearance_m[rows, columns]
        if self.footprint.is_disc:
            return room_m
        cell_m = self.grid.resolution_m
        reach = math.ceil((self.footprint.reach_m + TURNING_ROOM_M) / cell_m)
        squares = squared_distances(~dilated(self.known), reach + 1)[rows, columns]
        np.minimum(room_m, (np.sqrt(squares, dtype=np.float32) - 1) * cell_m, out=room_m)
        return room_m

    def _doubtful_gaps(self, walls: Mask) -> Mask:
        """The cells at gaps that the map's walls shut by no more than they may be misdrawn.

        Zones, and what the scan has found on mapped floor, keep their whole clearance.
        """
        near, grid, needed_m = np.zeros_like(walls), self.grid, self.needed_m
        least_m = needed_m - PASSAGE_CREDIT_M
        pinches = _pinches(self.clearance_m, least_m, needed_m, grid.resolution_m)
        if len(cells := np.flatnonzero(pinches)):
            paint(near, grid, grid.centres(*np.divmod(cells, near.shape[1])), PASSAGE_M, True)
            paint(walls, grid, self.request.obstacles, 0, False)
            exact, needed = self.lethal & self.known & ~walls, needed_m / grid.resolution_m
            near &= squared_distances(exact, math.ceil(needed)) >= needed**2
        return near

    def _keep_open(self, walls: Mask | None) -> None:
        """The cost stays as it is, so a path still keeps to the middle."""
        near = np.zeros_like(self.lethal) if walls is None else self._doubtful_gaps(walls)
        paint(near, self.grid, self.request.passages, PASSAGE_M, True)
        near &= self.clearance_m < self.needed_m
        credited_m = self.clearance_m[near] + PASSAGE_CREDIT_M
        self.clearance_m[near] = np.minimum(credited_m, self.needed_m + 1e-3)

    def _inflate(self, to_lethal: Squares, metres: Floats, reach: int) -> None:
        """Squared distances are integers, so their costs come from a table."""
        risk, reach_m = self.request.belief_risk.uncertainty_weight, self.footprint.reach_m
        risky = np.clip(1 - (metres - reach_m) / RISK_INFLATION_M, 0, 1) ** 2 * risk
        scale_m = np.where(metres < reach_m, OVERLAP_M, self.request.inflation_m)
        close = np.clip(1 - (metres - reach_m) / scale_m, 0, None) ** 2
        self.cost += _look_up(1 + INFLATION_COST * close + RISK_COST * risky, to_lethal)
        unknown_cost = min(self.request.unknown_cost, UNKNOWN_COST)
        self.cost += ~self.known * np.float32(unknown_cost)
        if risk and unknown_cost == UNKNOWN_COST:  # a trip into the unknown must cross a frontier
            to_frontier = squared_distances(open_unknown(self.grid.cells), reach)
            self.cost += _look_up(FRONTIER_COST * risky, to_frontier)


@kernel
def dilated(mask: Mask) -> Mask:
    height, width = mask.shape
    dilated, tall = np.empty_like(mask), np.zeros(width + 2, np.bool_)
    for row in range(height):
        below, here, above = mask[max(row - 1, 0)], mask[row], mask[min(row + 1, height - 1)]
        out = dilated[row]
        for i in range(width):
            tall[i + 1] = below[i] | here[i] | above[i]
        for i in range(width):
            out[i] = tall[i] | tall[i + 1] | tall[i + 2]
    return dilated


@kernel
def _pinches(clearance_m: Field, low_m: float, high_m: float, cell_m: float) -> Mask:
    """Cells with a clearance between two limits, which moving a little would hardly raise.

    Beside a single wall, or in a corner, it would.
    """
    height, width = clearance_m.shape
    pinches = np.zeros(clearance_m.shape, np.bool_)
    for row in range(PINCH_CELLS, height - PINCH_CELLS):
        for column in range(PINCH_CELLS, width - PINCH_CELLS):
            most_m = here_m = clearance_m[row, column]
            if low_m <= here_m < high_m:
                for i in range(row - PINCH_CELLS, row + PINCH_CELLS + 1):
                    for j in range(column - PINCH_CELLS, column + PINCH_CELLS + 1):
                        most_m = max(most_m, clearance_m[i, j])
                pinches[row, column] = most_m < here_m + 1.2 * cell_m
    return pinches


@kernel
def _paint(
    mask: Mask, points: Floats, x: float, y: float, cell_m: float, radius_m: float, value: bool
) -> None:
    height, width = mask.shape
    radius = radius_m / cell_m
    reach = int(radius)
    for k in range(len(points)):
        i = math.floor((points[k, 1] - y) / cell_m + TIE)
        j = math.floor((points[k, 0] - x) / cell_m + TIE)
        for row in range(max(i - reach, 0), min(i + reach + 1, height)):
            for column in range(max(j - reach, 0), min(j + reach + 1, width)):
                if (row - i) ** 2 + (column - j) ** 2 <= radius * radius:
                    mask[row, column] = value


@kernel
def open_unknown(cells: NDArray[np.int8]) -> Mask:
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
def squared_distances(mask: Mask, reach: int) -> Squares:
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
