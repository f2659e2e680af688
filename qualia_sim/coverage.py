"""Measures how much of a floor plan a map covers."""

import numpy as np

from qualia_core.geometry.grid import FREE, Grid
from qualia_core.geometry.pose import Pose2
from qualia_core.settings import Settings
from qualia_sim.body import Body
from qualia_sim.raycast import Walls

DEFAULTS = Settings()


class VisibleArea:
    """The true free space that is visible from where the robot can reach from its start."""

    def __init__(self, plan: Grid, start: Pose2, settings: Settings = DEFAULTS) -> None:
        walls = Walls(plan)
        reachable = Body(settings.robot).reachable(walls, start)
        visible = walls.visible_from(reachable, settings.sim_lidar.range_max_m)
        self.area_m2 = float(visible.sum() * plan.resolution_m**2)
        self.points = start.inverse().apply(plan.centres(*np.nonzero(visible)))
        """Its cells' centres, in the frame of a map that begins at the start."""

    def coverage(self, grid: Grid) -> float:
        """The fraction of it that a map marks free."""
        return float(np.mean(grid.at(self.points) == FREE))


def coverage(plan: Grid, start: Pose2, grid: Grid, settings: Settings = DEFAULTS) -> float:
    """The coverage of one map, whose origin is the robot's start pose on the plan."""
    return VisibleArea(plan, start, settings).coverage(grid)
