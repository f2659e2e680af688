"""The occupancy grid that maps, floor plans and the planner share."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats, Pose2

UNKNOWN, FREE, OCCUPIED = -1, 0, 100
MAX_CELLS = 64_000_000  # 400 × 400 m at 5 cm
TIE = 1e-6  # of a cell: a point on an edge is in the higher cell, however the origin is rounded


@dataclass(frozen=True, eq=False)
class Grid:
    """`cells[row, column]` is UNKNOWN, FREE or OCCUPIED. Rows run along +y and columns along +x.

    `origin` is the outer corner of cell (0, 0). Everything outside the grid is unknown.
    """

    cells: NDArray[np.int8]
    resolution_m: float
    origin: tuple[float, float]

    @classmethod
    def placed(cls, cells: NDArray[np.int8], resolution_m: float, origin: Pose2) -> Grid:
        """A grid whose origin may be rotated, as ROS allows, resampled onto the frame's axes."""
        if abs(origin.yaw) < 1e-6:
            return cls(cells, resolution_m, (origin.x, origin.y))
        source = cls(cells, resolution_m, (0.0, 0.0))
        height, width = np.array(cells.shape) * resolution_m
        corners = origin.apply(np.array([[0, 0], [width, 0], [0, height], [width, height]]))
        left, bottom = corners.min(axis=0)
        columns, rows = np.ceil(np.ptp(corners, axis=0) / resolution_m - 1e-6).astype(int)
        corner = float(left), float(bottom)
        aligned = cls(np.empty((rows, columns), np.int8), resolution_m, corner)
        for row in range(rows):
            centres = aligned.centres(np.full(columns, row), np.arange(columns))
            aligned.cells[row] = source.at(origin.inverse().apply(centres))
        return aligned

    def index(self, points: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The rows and columns that hold (n, 2) points. They may lie outside the grid."""
        columns, rows = np.floor((points - self.origin) / self.resolution_m + TIE).astype(np.intp).T
        return rows, columns

    def centres(self, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> Floats:
        """The (n, 2) centres of cells."""
        offsets: Floats = (np.column_stack((columns, rows)) + 0.5) * self.resolution_m
        return offsets + self.origin

    def at(self, points: Floats) -> NDArray[np.int8]:
        """The cell values at (n, 2) points."""
        rows, columns = self.index(points)
        height, width = self.cells.shape
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        values = np.full(len(points), UNKNOWN, np.int8)
        values[inside] = self.cells[rows[inside], columns[inside]]
        return values
