"""The landmark layer: a cost where too little mapped wall is in lidar range to localize by."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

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
        reach = min(self._reach_m / grid.resolution_m, math.hypot(*grid.cells.shape))
        return _in_sight(grid.cells, (points - grid.origin) / grid.resolution_m, reach)

    def out_of_range(self, cells: Grid) -> Mask | None:
        """The cells of another grid that have too little mapped wall in range, if any do."""
        grid = self.grid
        if self._reach_m > math.hypot(*grid.cells.shape) * grid.resolution_m:
            return None
        block = max(int(self._reach_m / BLOCKS / grid.resolution_m), 1)
        block_m, occupied = block * grid.resolution_m, _count_occupied(grid.cells, block)
        span = int(self._reach_m / block_m)
        disc = np.hypot(*np.mgrid[-span : span + 1, -span : span + 1]) * block_m <= self._reach_m
        walls_m = ndimage.correlate(occupied, disc, mode="constant") * grid.resolution_m
        far: Mask = walls_m < ENOUGH_WALL_M
        if not far.any():
            return None
        rows, columns = (
            ((np.arange(size) * cells.resolution_m + start - own) // block_m).astype(np.intp)
            for size, start, own in zip(
                cells.cells.shape, cells.origin[::-1], grid.origin[::-1], strict=True
            )
        )
        return far.take(rows, axis=0, mode="clip").take(columns, axis=1, mode="clip")

    @property
    def _reach_m(self) -> float:
        return USEFUL_RANGE * self.lidar_range_m


@kernel
def _count_occupied(cells: NDArray[np.int8], block: int) -> NDArray[np.int32]:
    height, width = cells.shape
    counts = np.zeros((height // block + 1, width // block + 1), np.int32)
    for row in range(height):
        for column in range(width):
            if cells[row, column] == OCCUPIED:
                counts[row // block, column // block] += 1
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
