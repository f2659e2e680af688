"""The tool: a disc centred on the base's origin. It does not reach through a wall."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import Floats
from qualia_core.jit import kernel
from qualia_runners.navigation.costmap import Mask
from qualia_runners.navigation.path import arc_lengths_m

SPACING_M = 0.04  # between the points of a stroke
OVERLAP_M = 0.025


class Tool(NamedTuple):
    width_m: float
    body_m: float
    """No wall comes nearer to the base's origin than this."""

    @property
    def radius_m(self) -> float:
        return self.width_m / 2

    @property
    def overlap_m(self) -> float:
        """Of neighbouring strokes."""
        return min(OVERLAP_M, self.width_m / 8)

    def erase(self, mask: Mask, grid: Grid, walls: Mask, points: Floats) -> NDArray[np.int64]:
        """Clear the cells whose centre it touches at each point. Returns how many each cleared."""
        cell_m = grid.resolution_m
        in_cells = np.ascontiguousarray((points - grid.origin) / cell_m)
        return _erase(mask, walls, in_cells, self.radius_m / cell_m, self.body_m / cell_m)


def resampled(points: Floats) -> Floats:
    """Evenly spaced points along a polyline, from its first to its last."""
    along_m = arc_lengths_m(points)
    even_m = np.linspace(0, along_m[-1], max(math.ceil(along_m[-1] / SPACING_M), 1) + 1)
    return np.column_stack([np.interp(even_m, along_m, axis) for axis in points.T])


def spans(flags: Mask, bridged: int = 0) -> list[tuple[int, int]]:
    """The start and stop of each run of set flags. A gap of up to `bridged` does not end one."""
    where = np.flatnonzero(flags)
    if not len(where):
        return []
    gaps = np.flatnonzero(np.diff(where) > bridged + 1)
    starts, lasts = where[np.append(0, gaps + 1)], where[np.append(gaps, -1)]
    return list(zip(starts.tolist(), (lasts + 1).tolist(), strict=True))


@kernel
def _erase(
    mask: Mask, walls: Mask, points: Floats, radius: float, body: float
) -> NDArray[np.int64]:
    height, width = mask.shape
    counts = np.zeros(len(points), np.int64)
    for k in range(len(points)):
        x, y = points[k, 0], points[k, 1]
        if not (0 <= x < width and 0 <= y < height):
            continue
        for row in range(max(int(y - radius), 0), min(int(y + radius) + 1, height)):
            for column in range(max(int(x - radius), 0), min(int(x + radius) + 1, width)):
                dx, dy = column + 0.5 - x, row + 0.5 - y
                if mask[row, column] and dx * dx + dy * dy <= radius * radius:
                    distance, out = math.sqrt(dx * dx + dy * dy), body
                    while out < distance:
                        if walls[int(y + dy * out / distance), int(x + dx * out / distance)]:
                            break
                        out += 0.5
                    if out >= distance:
                        mask[row, column] = False
                        counts[k] += 1
    return counts
