"""Occupancy mapping on top of a saved map."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_runners.mapping.keyframes import GraphUpdate
from qualia_runners.mapping.occupancy_mapper import OccupancyMapper
from qualia_runners.mapping.rasterize import MAX_LOG_ODDS, MIN_LOG_ODDS, TILE


class PriorMapMapper(OccupancyMapper):
    """The prior's cells start at the log-odds limits, so it takes several scans to change one.

    The canvas is aligned with the prior's corner, which keeps those cells exactly in place.
    """

    def __init__(self, prior: Grid) -> None:
        self._corner, self._prior_grid = prior.origin, prior
        rows, columns = (-(-cells // TILE) for cells in prior.cells.shape)
        self._prior_box = 0, 0, columns, rows
        self._prior = np.zeros((rows * TILE, columns * TILE), np.int8)
        covered = self._prior[: prior.cells.shape[0], : prior.cells.shape[1]]
        covered[prior.cells == FREE], covered[prior.cells == OCCUPIED] = MIN_LOG_ODDS, MAX_LOG_ODDS
        super().__init__(prior.resolution_m)

    def apply(self, update: GraphUpdate) -> bool:
        return super().apply(replace(update, poses=update.poses - (*self._corner, 0)))

    def grid(self) -> Grid:
        if not self._scans or (grid := super().grid()) is None:
            return self._prior_grid
        (x, y), (left, bottom) = grid.origin, self._corner
        return replace(grid, origin=(left + x, bottom + y))

    def _reset(self) -> None:
        super()._reset()
        self._canvas, self._log_odds = self._prior_box, self._prior.copy()
        self._dirty = np.zeros(self._prior_box[:1:-1], np.bool_)

    def _clear_tiles(self, tiles: NDArray[np.bool_]) -> None:
        super()._clear_tiles(tiles)
        left, bottom, *_ = self._canvas
        for row, column in np.argwhere(self._tiles(tiles, self._prior_box)) * TILE:
            y, x = row - bottom * TILE, column - left * TILE
            prior = self._prior[row : row + TILE, column : column + TILE]
            self._log_odds[y : y + TILE, x : x + TILE] = prior
