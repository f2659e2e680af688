"""Cuts windows out of a map of any resolution, in cells near 5 cm."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qualia_core.geometry.grid import UNKNOWN, Grid
from qualia_core.geometry.pose import Floats

CELL_M = 0.05
ALIGNMENT = 2  # cells: the lattice's blocks lie in the same places in every window


class Box(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float

    @classmethod
    def around(cls, points: ArrayLike, margin_m: float = 0.0) -> "Box":
        points = np.reshape(points, (-1, 2))
        low, high = points.min(axis=0) - margin_m, points.max(axis=0) + margin_m
        return cls(*low.tolist(), *high.tolist())

    @classmethod
    def of(cls, grid: Grid) -> "Box":
        (x, y), (height, width) = grid.origin, grid.cells.shape
        return cls(x, y, x + width * grid.resolution_m, y + height * grid.resolution_m)

    @property
    def corners(self) -> Floats:
        """The lowest and the highest."""
        return np.reshape(self, (2, 2))

    @property
    def area_m2(self) -> float:
        return (self.right - self.left) * (self.top - self.bottom)

    def clip(self, points: Floats) -> Floats:
        clipped: Floats = np.clip(points, *self.corners)
        return clipped

    def distance_m(self, point: Floats) -> float:
        return math.dist(point, self.clip(point))

    def overlaps(self, other: "Box") -> bool:
        along_x = self.left <= other.right and other.left <= self.right
        return along_x and self.bottom <= other.top and other.bottom <= self.top


class Raster:
    """A map resampled by a whole factor, with no end: outside the map it is unknown.

    Its cell (0, 0) is at the frame's origin, so a cell keeps its index when the map grows.
    """

    def __init__(self, grid: Grid) -> None:
        self._cells = grid.cells
        self._split = math.ceil(grid.resolution_m / (1.2 * CELL_M))
        self._merge = max(int(1.21 * CELL_M / grid.resolution_m), 1)
        step_m = grid.resolution_m / self._split
        self._left, self._bottom = (math.floor(each / step_m + 0.51) for each in grid.origin)
        self.cell_m = step_m * self._merge
        self.origin = grid.origin[0] - self._left * step_m, grid.origin[1] - self._bottom * step_m

    def cells_at(self, points: Floats) -> NDArray[np.intp]:
        """The (n, 2) rows and columns that hold some points."""
        cells: NDArray[np.intp] = np.floor((points - self.origin) / self.cell_m).astype(np.intp)
        return cells[:, ::-1]

    def centres(self, cells: NDArray[np.intp]) -> Floats:
        points: Floats = (cells[:, ::-1] + 0.5) * self.cell_m + self.origin
        return points

    def window(self, box: Box) -> Grid:
        """A copy of the cells that cover a box."""
        low, high = (box.corners - self.origin) / (self.cell_m * ALIGNMENT)
        left, bottom = (ALIGNMENT * math.floor(each) for each in low)
        right, top = (ALIGNMENT * math.ceil(each) for each in high)
        return self.crop(bottom, left, top - bottom, right - left)

    def crop(self, row: int, column: int, height: int, width: int) -> Grid:
        split, merge = self._split, self._merge
        rows, into_rows, skip_rows = self._span(row * merge - self._bottom, height * merge, 0)
        columns, into_columns, skip = self._span(column * merge - self._left, width * merge, 1)
        part = self._cells[rows, columns]
        if split > 1:
            part = part.repeat(split, 0).repeat(split, 1)[skip_rows:, skip:]
        cells = np.full((height * merge, width * merge), UNKNOWN, np.int8)
        into = cells[into_rows, into_columns]
        into[:] = part[: into.shape[0], : into.shape[1]]
        if merge > 1:
            parts = [cells[i::merge, j::merge] for i, j in np.ndindex(merge, merge)]
            cells = np.maximum.reduce(parts)
        x, y = self.origin
        return Grid(cells, self.cell_m, (x + column * self.cell_m, y + row * self.cell_m))

    def _span(self, first: int, count: int, axis: int) -> tuple[slice, slice, int]:
        """Along one axis: what to take from the map, where it goes, and how much of it to skip."""
        split = self._split
        start, stop = max(first, 0), min(first + count, self._cells.shape[axis] * split)
        if stop <= start:
            return slice(0), slice(0), 0
        taken = slice(start // split, -(-stop // split))
        return taken, slice(start - first, stop - first), start % split


def blocks_near(window: Grid, point: Floats, radius_m: float) -> tuple[slice, slice]:
    """The rows and columns of the lattice's blocks in a square round a point."""
    blocks = np.floor_divide(
        window.index(np.array([point - radius_m, point + radius_m])), ALIGNMENT
    )
    rows, columns = (np.maximum(blocks + np.array([0, 1]), 0) * ALIGNMENT).tolist()
    return slice(*rows), slice(*columns)
