"""The global planner for a disc: A* on a lattice, followed by smoothing."""

from functools import cached_property

import numpy as np

from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.state.site import MapPose
from qualia_runners.navigation.costmap import UNKNOWN_COST, Costmap, Field
from qualia_runners.navigation.interfaces import Failure, GlobalPlanner
from qualia_runners.navigation.path import Path
from qualia_runners.navigation.planners.lattice import Lattice, Nodes, Table
from qualia_runners.navigation.planners.smoother import line_costs_m, smooth
from qualia_runners.navigation.tolerances import GOAL_TOLERANCE_M, ONTO_FLOOR_M

SPACING_M, TOUR_SPACING_M = 0.1, 0.3
TOUR_UNKNOWN_COST = 1.0  # what the unknown adds to a metre, between two stops


class DijkstraPlanner(GlobalPlanner):
    def plan(self, costmap: Costmap, start: Pose2, goal: MapPose) -> Path | Failure:
        # 1. Search from the robot to the goal.
        target = np.array([goal.x, goal.y])
        points = shortest_path(costmap, Lattice(costmap, SPACING_M), np.array(start[:2]), target)
        if points is None:
            return costmap.why_unreachable(target)
        # 2. End on the goal itself, if the robot fits there.
        if line_costs_m(costmap, points[-1], target[None], costmap.needed_m)[0] < np.inf:
            points = np.vstack((points, target))
        # 3. Shortcut and relax the lattice's zigzag.
        return Path.through(smooth(points, costmap), goal.yaw)


def shortest_path(costmap: Costmap, lattice: Lattice, start: Floats, goal: Floats) -> Floats | None:
    """The points from the start to the reachable node nearest to a goal, if one is near enough."""
    if not len(ends := ends_near(lattice, goal)):
        return None
    costs_m, parents = lattice.search(*seeds_from(costmap, lattice, start), ends[0])
    return _trace(lattice, start, ends[costs_m[ends] < np.inf], parents)


def seeds_from(costmap: Costmap, lattice: Lattice, start: Floats) -> tuple[Nodes, Floats]:
    """The nodes at which the robot can join the lattice, and the cost of driving to each.

    A robot that is too near a wall may still leave, by any line that is not through one.
    """
    half_width_m = costmap.footprint.half_width_m
    seeds = lattice.nodes_near(start, ONTO_FLOOR_M + half_width_m)
    costs_m = line_costs_m(costmap, start, lattice.points_of(seeds), half_width_m / 2)
    return seeds[costs_m < np.inf], costs_m[costs_m < np.inf]


class ShortestPathTree:
    """The least cost from one start to every reachable node. `cost` replaces the costmap's."""

    def __init__(self, costmap: Costmap, start: Pose2, cost: Field | None = None) -> None:
        self.costmap, self._start = costmap, np.array(start[:2])
        self._cost = costmap.cost if cost is None else cost

    @cached_property
    def _search(self) -> tuple[Lattice, Floats, Table]:
        lattice = Lattice(self.costmap, SPACING_M, cost=self._cost)
        return lattice, *lattice.search(*seeds_from(self.costmap, lattice, self._start))

    def reachable(self) -> tuple[Floats, Floats]:
        """Points about 10 cm apart on the known floor within reach, and the cost to each."""
        lattice, costs_m, _ = self._search
        rows, columns = lattice.cells.T
        nodes = np.flatnonzero((costs_m < np.inf) & self.costmap.known[rows, columns])
        return lattice.points_of(nodes), costs_m[nodes]

    def trace(self, goal: Floats) -> Floats | None:
        """The points from the start to the node nearest to a goal, if one is within tolerance."""
        lattice, costs_m, parents = self._search
        ends = ends_near(lattice, goal)
        return _trace(lattice, self._start, ends[costs_m[ends] < np.inf], parents)

    def costs_between(self, points: Floats) -> Floats:
        """The cost from each reachable point to each other, found on a coarser lattice.

        These ways may cross the unknown: two frontiers often open on the same unseen floor.
        """
        costmap, (lattice, from_start_m, _) = self.costmap, self._search
        rebate = min(costmap.request.unknown_cost, UNKNOWN_COST) - TOUR_UNKNOWN_COST
        cost = np.where(costmap.known, self._cost, self._cost - np.float32(rebate))
        passable = costmap.passable | (costmap.clearance_m >= costmap.needed_m)
        coarse = Lattice(costmap, TOUR_SPACING_M, passable, cost)
        nodes, own_m = coarse.nodes_at(points), from_start_m[lattice.nodes_at(points)]
        costs_m: Floats = own_m[:, None] + own_m  # by way of the start, if nothing else joins them
        for i in range(len(nodes) - 1):
            found_m = coarse.search(nodes[i : i + 1], np.zeros(1))[0][nodes]
            costs_m[i] = costs_m[:, i] = np.minimum(costs_m[i], found_m)
        return costs_m


def ends_near(lattice: Lattice, goal: Floats) -> Nodes:
    """The nodes at which a path to a goal may end, the nearest first."""
    near = lattice.nodes_near(goal, GOAL_TOLERANCE_M)
    ends: Nodes = near[np.hypot(*(lattice.points_of(near) - goal).T).argsort(kind="stable")]
    return ends


def _trace(lattice: Lattice, start: Floats, ends: Nodes, parents: Table) -> Floats | None:
    if not len(ends):
        return None
    nodes = [ends[0]]
    while (parent := parents[nodes[-1]]) >= 0:
        nodes.append(parent)
    return np.vstack((start, lattice.points_of(np.array(nodes[::-1], np.intp))))
