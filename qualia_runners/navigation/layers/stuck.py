"""The stuck layer: a cost where the robot got stuck, so that its retry goes another way."""

import numpy as np

from qualia_runners.navigation.costmap import Costmap, paint
from qualia_runners.navigation.interfaces import CostmapLayer, PlanRequest

STUCK_COST = 15.0  # never lethal: the lidar has shown nothing there
BEYOND_ROBOT_M = 0.3


class StuckLayer(CostmapLayer):
    def apply(self, costmap: Costmap, request: PlanRequest) -> None:
        if len(request.stuck_at):
            near = np.zeros_like(costmap.lethal)
            radius_m = request.footprint.half_width_m + BEYOND_ROBOT_M
            paint(near, costmap.grid, request.stuck_at, radius_m, True)
            costmap.cost[near] += STUCK_COST
