"""The default global planner: Dijkstra's search on a lattice, followed by smoothing."""

from weakref import WeakValueDictionary

import numpy as np

from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.state.site import MapPose
from qualia_runners.navigation.costmap import Costmap
from qualia_runners.navigation.interfaces import Failure, GlobalPlanner
from qualia_runners.navigation.path import Path
from qualia_runners.navigation.planners.lattice import Lattice
from qualia_runners.navigation.planners.smoother import line_cost_m, smooth

SPACING_M, TOUR_SPACING_M = 0.1, 0.3
ONTO_LATTICE_M = 0.4
GOAL_TOLERANCE_M = 0.3


class DijkstraPlanner(GlobalPlanner):
    def plan(self, costmap: Costmap, start: Pose2, goal: MapPose) -> Path | Failure:
        # 1. Expand from the robot over everything that it can reach.
        tree = _TREES_IN_USE.get((costmap, start)) or ShortestPathTree(costmap, start)
        # 2. Trace back from the reachable node nearest to the goal.
        target = np.array([goal.x, goal.y])
        if (points := tree.trace(target)) is None:
            return Failure.unreachable(target, costmap.grid)
        # 3. End on the goal itself, if the robot fits there.
        if line_cost_m(costmap, points[-1], target, costmap.needed_m) < np.inf:
            points = np.vstack((points, target))
        # 4. Shortcut and relax the lattice's zigzag.
        return Path.through(smooth(points, costmap), goal.yaw)


class ShortestPathTree:
    """The least cost from one start to every reachable node of the lattice."""

    def __init__(self, costmap: Costmap, start: Pose2) -> None:
        self.costmap, self._start = costmap, np.array(start[:2])
        self._lattice = Lattice(costmap, SPACING_M, costmap.needed_m - 0.02)

        # A robot that is too near a wall may still leave, by any line that is not through one.
        half_width_m = costmap.footprint.half_width_m
        seeds = self._lattice.nodes_near(self._start, ONTO_LATTICE_M + half_width_m)
        points = self._lattice.points[seeds]
        costs_m = np.array([line_cost_m(costmap, self._start, p, half_width_m / 2) for p in points])
        clear = np.isfinite(costs_m)
        self._costs_m, self._parents = self._lattice.search(seeds[clear], costs_m[clear])
        _TREES_IN_USE[costmap, start] = self

    def reachable(self) -> tuple[Floats, Floats]:
        """Points about 10 cm apart wherever the robot can go, and the cost of going to each."""
        nodes = np.flatnonzero(self._costs_m < np.inf)
        return self._lattice.points.take(nodes, axis=0), self._costs_m[nodes]

    def trace(self, goal: Floats) -> Floats | None:
        """The points from the start to the node nearest to a goal, if one is within tolerance."""
        near = self._lattice.nodes_near(goal, GOAL_TOLERANCE_M)
        near = near[self._costs_m[near] < np.inf]
        if not len(near):
            return None
        nodes = [near[np.hypot(*(self._lattice.points[near] - goal).T).argmin()]]
        while (parent := self._parents[nodes[-1]]) >= 0:
            nodes.append(parent)
        return np.vstack((self._start, self._lattice.points[nodes[::-1]]))

    def costs_between(self, points: Floats) -> Floats:
        """The cost from each reachable point to each other, found on a coarser lattice."""
        coarse = Lattice(self.costmap, TOUR_SPACING_M, 0.6 * self.costmap.needed_m)
        nodes = coarse.nodes_at(points)
        own_m = self._costs_m[self._lattice.nodes_at(points)]
        # Where the coarse lattice misses a narrow passage, use the cost by way of the start.
        costs_m: Floats = own_m[:, None] + own_m
        for i in range(len(nodes) - 1):
            found_m = coarse.search(nodes[i : i + 1], np.zeros(1))[0][nodes]
            costs_m[i] = costs_m[:, i] = np.minimum(costs_m[i], found_m)
        return costs_m


# Exploration chooses its goal from a tree. Planning to that goal need not search again.
_TREES_IN_USE: WeakValueDictionary[tuple[Costmap, Pose2], ShortestPathTree] = WeakValueDictionary()
