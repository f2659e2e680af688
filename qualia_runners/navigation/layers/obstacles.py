"""The obstacle layer: recent lidar evidence overrides the map, in both directions."""

import numpy as np

from qualia_core.geometry.grid import FREE
from qualia_runners.navigation.costmap import Costmap, paint
from qualia_runners.navigation.interfaces import CostmapLayer, PlanRequest

CLEARING_RADIUS_M = 0.26  # wide enough to reopen a door from its middle


class ObstacleLayer(CostmapLayer):
    def apply(self, costmap: Costmap, request: PlanRequest) -> None:
        cleared = np.zeros_like(costmap.lethal)
        paint(cleared, costmap.grid, request.cleared, CLEARING_RADIUS_M, True)
        cleared &= costmap.lethal
        costmap.grid.cells[cleared], costmap.lethal[cleared] = FREE, False
        paint(costmap.lethal, costmap.grid, request.obstacles, 0, True)
