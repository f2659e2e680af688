"""The landmark layer: a cost where too little mapped wall is in lidar range to localize by."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.grid import OCCUPIED, Grid
from qualia_core.geometry.pose import Floats
from qualia_core.jit import kernel
from qualia_runners.navigation.costmap import Costmap, Mask
from qualia_runners.navigation.interfaces import CostmapLayer, PlanRequest

USEFUL_RANGE = 0.85  # of `range_max`: returns thin out before it
RAYS, ENOUGH_RAYS = 72, 6  # 30° of wall. A post does not constrain the pose
ENOUGH_WALL_M = 1.0
BLOCKS = 8  # per lidar range
NO_LANDMARK_COST = 20.0  # with no wall in range the pose drifts, and the guard halts a mission


class LandmarkLayer(CostmapLayer):
    def apply(self, costmap: Costmap, request: PlanRequest) -> None:
        if request.landmarks and (far := request.landmarks.out_of_range(costmap.grid)) is not None:
            np.add(costmap.cost, NO_LANDMARK_COST, out=costmap.cost, where=far)


@dataclass(frozen=True, eq=False)
class Landmarks:
    """`grid` is the map without keep-out zones, which a lidar cannot see."""

    grid: Grid
    lidar_range_m: float

    def in_sight(self, points: Floats) -> Mask:
        """Whether mapped obstacles fill enough of the view from each point."""
        grid = self.grid
        reach = min(self.reach_m / grid.resolution_m, math.hypot(*grid.cells.shape))
        return _in_sight(grid.cells, (points - grid.origin) / grid.resolution_m, reach)

    def out_of_range(self, window: Grid) -> Mask | None:
        """The cells of a window that have too little mapped wall in range, if any do."""
        if not self.matter:
            return None
        grid, cell_m = self.grid, self.grid.resolution_m
        block = max(int(self.reach_m / BLOCKS / cell_m), 1)
        span = int(self.reach_m / (block * cell_m))
        # Blocks are counted from the frame's origin, so that they stay put as the map grows.
        rows, columns = (
            (((np.arange(size) + 0.5) * window.resolution_m + start) // (block * cell_m)).astype(
                int
            )
            for size, start in zip(window.cells.shape, window.origin[::-1], strict=True)
        )
        bottom = (rows[0] - span) * block - round(grid.origin[1] / cell_m)
        left = (columns[0] - span) * block - round(grid.origin[0] / cell_m)
        rows, columns = rows - rows[0], columns - columns[0]
        height, width = rows[-1] + 1, columns[-1] + 1
        occupied = count_occupied(
            grid.cells, bottom, left, block, height + 2 * span, width + 2 * span
        )
        # Sum over a disc round each block, a row of the disc at a time.
        before = np.pad(occupied.cumsum(axis=1), ((0, 0), (1, 0)))
        in_range = np.zeros((height, width), np.intp)
        for row in range(2 * span + 1):
            half = int(math.sqrt((self.reach_m / (block * cell_m)) ** 2 - (row - span) ** 2 + 1e-9))
            half = min(half, span)
            sums = before[row : row + height]
            in_range += sums[:, span + half + 1 :][:, :width] - sums[:, span - half :][:, :width]
        far: Mask = in_range * cell_m < ENOUGH_WALL_M
        return far.take(rows, axis=0).take(columns, axis=1) if far.any() else None

    @property
    def reach_m(self) -> float:
        return USEFUL_RANGE * self.lidar_range_m

    @property
    def matter(self) -> bool:
        """They do not, if the lidar reaches across the whole map."""
        return self.reach_m <= math.hypot(*self.grid.cells.shape) * self.grid.resolution_m


@kernel
def count_occupied(
    cells: NDArray[np.int8], bottom: int, left: int, block: int, rows: int, columns: int
) -> NDArray[np.intp]:
    """In each of `rows` × `columns` square blocks from a cell, which may lie outside the grid."""
    counts = np.zeros((rows, columns), np.intp)
    first = max(left, 0)
    width = max(min(left + columns * block, cells.shape[1]) - first, 0)
    for i in range(rows):
        sums = np.zeros(width, np.uint16)
        for row in range(max(bottom + i * block, 0), min(bottom + (i + 1) * block, len(cells))):
            line = cells[row, first:]
            for k in range(width):
                sums[k] += line[k] == OCCUPIED
        for k in range(width):
            counts[i, (first + k - left) // block] += sums[k]
    return counts


@kernel
def _in_sight(cells: NDArray[np.int8], points: Floats, reach: float) -> Mask:
    height, width = cells.shape
    in_sight = np.zeros(len(points), np.bool_)
    for i in range(len(points)):
        hits = 0
        for ray in range(RAYS):
            angle = math.tau * (ray * 29 + 0.3) / RAYS  # spread out, so that it can exit early
            dx, dy = math.cos(angle) / 2, math.sin(angle) / 2
            for step in range(1, int(2 * reach)):
                x, y = points[i, 0] + step * dx, points[i, 1] + step * dy
                if 0 <= x < width and 0 <= y < height and cells[int(y), int(x)] == OCCUPIED:
                    hits += 1
                    break
            if hits == ENOUGH_RAYS:
                in_sight[i] = True
                break
    return in_sight
