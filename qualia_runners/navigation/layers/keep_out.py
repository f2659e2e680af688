"""The keep-out layer: zones, and unknown cells outside a mission's area, are lethal."""

import numpy as np

from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.polygons import Region
from qualia_core.state.site import Site
from qualia_runners.navigation.costmap import Costmap, at_planning_scale
from qualia_runners.navigation.interfaces import CostmapLayer, PlanRequest

BORDER_CELLS = 2


class KeepOutLayer(CostmapLayer):
    def apply(self, costmap: Costmap, request: PlanRequest) -> None:
        if request.keep_out:
            forbidden = at_planning_scale(request.keep_out).cells == OCCUPIED
            costmap.grid.cells[forbidden], costmap.lethal[forbidden] = OCCUPIED, True


def draw_keep_out(grid: Grid, site: Site, area: Region | None) -> tuple[Grid, Grid | None]:
    """The map with the forbidden cells occupied, and those cells alone, if there may be any."""
    if not (area or site.zones):
        return grid, None
    x, y = np.subtract(grid.origin, BORDER_CELLS * grid.resolution_m)
    cells = np.pad(grid.cells, BORDER_CELLS, constant_values=UNKNOWN)
    keep_out = Grid(np.full_like(cells, FREE), grid.resolution_m, (float(x), float(y)))
    for zone in site.zones.values():
        keep_out.cells[zone.region.mask(keep_out)] = OCCUPIED
    if area:
        keep_out.cells[~area.mask(keep_out) & (cells == UNKNOWN)] = OCCUPIED
    cells[keep_out.cells == OCCUPIED] = OCCUPIED
    return Grid(cells, keep_out.resolution_m, keep_out.origin), keep_out
