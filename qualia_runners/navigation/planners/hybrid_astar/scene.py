"""One costmap as the body meets it: where it fits, and what a route costs."""

from typing import NamedTuple

import numpy as np

from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.settings.robot import Robot
from qualia_runners.navigation.costmap import Costmap, Field, Mask, paint
from qualia_runners.navigation.planners.hybrid_astar.gaps import (
    LEAVING_SLACK_M,
    MARGIN_M,
    TURN_MARGIN_M,
    body_of,
    gaps_at,
    obstacles_of,
    penalty,
)
from qualia_runners.navigation.planners.hybrid_astar.primitives import (
    BENDING_M2,
    ROTATION_M,
    STOP_M,
    sweeps_of,
)
from qualia_runners.navigation.planners.hybrid_astar.route import Route

CHECKED_EVERY_M = 0.04  # of any corner's travel
PIVOT_RADIUS_M = 0.2  # a tighter turn is checked as a rotation is
TOLERANCE_M = 0.005  # of the tables, so that what the search found passes the check


class Cells(NamedTuple):
    cost: Field
    clearance_m: Field
    allowed: Mask
    size_m: float


class Scene:
    def __init__(self, costmap: Costmap, robot: Robot, start: Pose2) -> None:
        self.costmap, self.origin = costmap, np.array(costmap.grid.origin)
        self.start = np.append(start[:2] - self.origin, start.yaw)
        self.reverse_cost = float(costmap.request.reverse_cost)
        self.body, self.sweeps = body_of(robot), sweeps_of(robot)
        self.obstacles = obstacles_of(costmap, self.body, self.start)
        # The robot may leave wherever it stands, though a lidar does not see the floor under it.
        allowed = costmap.allowed.copy()
        paint(allowed, costmap.grid, np.array([start[:2]]), self.body.reach_m, True)
        self.cells = Cells(costmap.cost, costmap.clearance_m, allowed, costmap.grid.resolution_m)

    def gaps_m(self, poses: Floats) -> Floats:
        return gaps_at(np.ascontiguousarray(poses), self.body, self.obstacles)

    def cell_costs(self, points: Floats) -> Floats:
        """Per metre, and +inf where the base's origin may not be."""
        cells = np.floor(points[:, 1::-1] / self.cells.size_m).astype(np.intp)
        rows, columns = (inside := cells.clip(0, np.subtract(self.cells.cost.shape, 1))).T
        allowed = self.cells.allowed[rows, columns] & (cells == inside).all(axis=1)
        return np.where(allowed, self.cells.cost[rows, columns], np.inf)

    def cost_m(self, route: Route) -> float:
        """What the search would charge for a route; +inf if it breaks a margin."""
        route = route.split(CHECKED_EVERY_M, CHECKED_EVERY_M / self.body.reach_m)
        lengths_m, turns, directions = route.lengths_m, abs(route.turns), route.directions
        gaps_m = self.gaps_m(route.poses)
        leaving = np.maximum.accumulate(gaps_m[:-1]) < TURN_MARGIN_M
        needed_m = np.where(leaving, min(MARGIN_M, gaps_m[0] - LEAVING_SLACK_M), MARGIN_M)
        swinging = (lengths_m < PIVOT_RADIUS_M * turns) & (np.diff(gaps_m) < -0.002)
        needed_m[swinging] = min(TURN_MARGIN_M - TOLERANCE_M, gaps_m[-1])
        if (gaps_m[1:] < needed_m - TOLERANCE_M).any():
            return np.inf
        bending_m = BENDING_M2 / 2 * turns**2 / np.maximum(lengths_m, 1e-3)
        steps_m = np.where(directions == 0, ROTATION_M * turns, lengths_m + bending_m) + 1e-9
        steps_m[directions < 0] *= self.reverse_cost
        steps_m[1:] += STOP_M * abs(np.diff(directions))
        return float(steps_m @ (self.cell_costs(route.poses[1:]) + penalty(gaps_m[1:])))
