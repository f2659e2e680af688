"""The keep-out layer: zones, and unknown cells outside a mission's area, are lethal."""

from collections.abc import Sequence

import numpy as np

from qualia_core.geometry.grid import OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.polygons import Region
from qualia_runners.navigation.costmap import Costmap, Mask
from qualia_runners.navigation.interfaces import CostmapLayer, PlanRequest

BORDER_CELLS = 2
BAND_ROWS = 512  # a large map is drawn in bands, to bound the memory


class KeepOutLayer(CostmapLayer):
    def apply(self, costmap: Costmap, request: PlanRequest) -> None:
        if request.zones or request.area:
            forbidden = _forbidden(costmap.grid, request.zones, request.area)
            costmap.grid.cells[forbidden], costmap.lethal[forbidden] = OCCUPIED, True


def draw_keep_out(grid: Grid, zones: Sequence[Region], area: Region | None) -> Grid:
    """The map with the forbidden cells occupied."""
    if not (area or zones):
        return grid
    cell_m = grid.resolution_m
    x, y = (each - BORDER_CELLS * cell_m for each in grid.origin)
    cells = np.pad(grid.cells, BORDER_CELLS, constant_values=UNKNOWN)
    for row in range(0, len(cells), BAND_ROWS):
        band = Grid(cells[row : row + BAND_ROWS], cell_m, (x, y + row * cell_m))
        band.cells[_forbidden(band, zones, area)] = OCCUPIED
    return Grid(cells, cell_m, (x, y))


def _forbidden(grid: Grid, zones: Sequence[Region], area: Region | None) -> Mask:
    forbidden = np.zeros(grid.cells.shape, bool)
    if area:
        forbidden = ~area.mask(grid) & (grid.cells == UNKNOWN)
    for zone in zones:
        zone.mark(forbidden, grid)
    return forbidden
