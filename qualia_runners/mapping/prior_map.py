"""Draws keyframes over a map that was made before."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.mapfiles import load_map
from qualia_core.state.run import Run
from qualia_runners.mapping.keyframes import GraphUpdate
from qualia_runners.mapping.occupancy_mapper import OccupancyMapper
from qualia_runners.mapping.rasterize import LEAST, MOST, TILE


class PriorMapMapper(OccupancyMapper):
    """The old cells start out as sure as any can be, so it takes several scans to change one.

    The canvas is laid out from the old map's corner, which keeps those cells exactly in place.
    """

    def __init__(self, old: Grid) -> None:
        self._corner, self._untouched = old.origin, old
        rows, columns = (-(-cells // TILE) for cells in old.cells.shape)
        self._old_box = 0, 0, columns, rows
        self._old = np.zeros((rows * TILE, columns * TILE), np.int8)
        covered = self._old[: old.cells.shape[0], : old.cells.shape[1]]
        covered[old.cells == FREE], covered[old.cells == OCCUPIED] = LEAST, MOST
        super().__init__(old.resolution_m)

    def apply(self, update: GraphUpdate) -> bool:
        return super().apply(replace(update, poses=update.poses - (*self._corner, 0)))

    def grid(self) -> Grid:
        if not self._scans or (grid := super().grid()) is None:
            return self._untouched
        (x, y), (left, bottom) = grid.origin, self._corner
        return replace(grid, origin=(left + x, bottom + y))

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._canvas, self._evidence = self._old_box, self._old.copy()
        self._stale = np.zeros(self._old_box[:1:-1], np.bool_)

    def _wipe(self, tiles: NDArray[np.bool_]) -> None:
        super()._wipe(tiles)
        left, bottom, *_ = self._canvas
        for row, column in np.argwhere(self._tiles(tiles, self._old_box)) * TILE:
            y, x = row - bottom * TILE, column - left * TILE
            old = self._old[row : row + TILE, column : column + TILE]
            self._evidence[y : y + TILE, x : x + TILE] = old


def mapper_of(run: Run) -> OccupancyMapper:
    if run.map_path:
        return PriorMapMapper(load_map(run.given_map))
    return OccupancyMapper(run.settings.map.resolution_m)
