"""Answers a planner request: what can be reached from the robot, at what cost, by which path."""

from dataclasses import dataclass, field

import numpy as np

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.geometry.pose import Floats, Pose2
from qualia_runners.navigation.costmap import Costmap, at_planning_scale, paint
from qualia_runners.navigation.layers.landmarks import Landmarks
from qualia_runners.navigation.planners.lattice import Lattice
from qualia_runners.navigation.planners.smoother import line_cost_m, smooth

SPACING_M, TOUR_SPACING_M = 0.1, 0.3
ONTO_LATTICE_M = 0.4
GOAL_TOLERANCE_M = 0.3
GONE_RADIUS_M = 0.26  # wide enough to reopen a door from its middle


def no_points() -> Floats:
    return np.empty((0, 2))


@dataclass(frozen=True, eq=False)
class PlanRequest:
    """Everything is in the map's frame. Nothing changes later, so any thread may answer it."""

    grid: Grid
    start: Pose2
    footprint: Footprint
    belief_risk: BeliefRisk
    obstacles: Floats = field(default_factory=no_points)
    """Points that are solid, whatever the map says."""
    gone: Floats = field(default_factory=no_points)
    """Points at which the map may show something that has since left."""
    landmarks: Landmarks | None = None


class Planner:
    """One search from the robot answers for every goal."""

    def __init__(self, request: PlanRequest) -> None:
        self.request = request
        self._start = np.array(request.start[:2])
        half_width_m = request.footprint.half_width_m
        grid = at_planning_scale(request.grid)
        gone = np.zeros(grid.cells.shape, bool)
        paint(gone, grid, request.gone, GONE_RADIUS_M, True)
        grid.cells[gone & (grid.cells == OCCUPIED)] = FREE
        solid = grid.cells == OCCUPIED
        paint(solid, grid, request.obstacles, 0, True)
        paint(solid, grid, self._start[None], half_width_m - grid.resolution_m, False)
        self.costmap = Costmap(
            grid, solid, request.footprint, request.belief_risk.uncertainty_weight
        )
        if request.landmarks and (far := request.landmarks.out_of_range(grid)) is not None:
            self.costmap.avoid_drift(far)
        self._roadmap = Lattice(self.costmap, SPACING_M, self.costmap.needed_m - 0.02)

        # A robot that is too near a wall may still leave, by any line that is not through one.
        near = self._roadmap.nodes_near(self._start, ONTO_LATTICE_M + half_width_m)
        costs_m = np.array(
            [
                line_cost_m(self.costmap, self._start, point, half_width_m / 2)
                for point in self._roadmap.points[near]
            ]
        )
        clear = np.isfinite(costs_m)
        self._costs_m, self._parents = self._roadmap.search(near[clear], costs_m[clear])

    def reachable(self) -> tuple[Floats, Floats]:
        """Points about 10 cm apart wherever the robot can go, and the cost of going to each."""
        nodes = np.flatnonzero(self._costs_m < np.inf)
        return self._roadmap.points.take(nodes, axis=0), self._costs_m[nodes]

    def path_to(self, goal: Floats) -> Floats | None:
        """A smooth path to the goal, or as near as the robot fits; None if that is not near."""
        near = self._roadmap.nodes_near(goal, GOAL_TOLERANCE_M)
        near = near[self._costs_m[near] < np.inf]
        if not len(near):
            return None
        nodes = [near[np.hypot(*(self._roadmap.points[near] - goal).T).argmin()]]
        while (parent := self._parents[nodes[-1]]) >= 0:
            nodes.append(parent)
        path = np.vstack((self._start, self._roadmap.points[nodes[::-1]]))
        if line_cost_m(self.costmap, path[-1], goal, self.costmap.needed_m) < np.inf:
            path = np.vstack((path, goal))
        return smooth(path, self.costmap)

    def costs_between(self, points: Floats) -> Floats:
        """The cost from each reachable point to each other, found on a coarser lattice."""
        coarse = Lattice(self.costmap, TOUR_SPACING_M, 0.6 * self.costmap.needed_m)
        nodes = coarse.nodes_at(points)
        own_m = self._costs_m[self._roadmap.nodes_at(points)]
        # The way past the robot stands in wherever the coarse lattice has missed a narrow one.
        costs_m: Floats = own_m[:, None] + own_m
        for i in range(len(nodes) - 1):
            found_m = coarse.search(nodes[i : i + 1], np.zeros(1))[0][nodes]
            costs_m[i] = costs_m[:, i] = np.minimum(costs_m[i], found_m)
        return costs_m
