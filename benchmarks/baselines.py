"""Two well-known ways of choosing goals, to run on Qualia's own planner, controller and guard.

They get the same help as next-best-view selection: the cleaned frontier, only reachable goals, a
goal dropped as soon as the map shows it, and frontiers blacklisted when they reveal nothing.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from qualia_runners.exploration.goal_selector import Goal
from qualia_runners.exploration.information_gain import InformationGain
from qualia_runners.navigation.costmap import paint

SMALLEST_M = 0.3  # explore_lite's stock 0.75 m overlooks doorways, and so whole rooms
REACH_M = 0.5  # a frontier counts if the robot can come this near it
BLACKLIST_M = 0.5


@dataclass(frozen=True, eq=False)
class FrontierGoal(Goal):
    frontier: np.ndarray


def frontiers(tree, history):
    """Each connected frontier's points, and the reachable points (with costs) that may serve."""
    grid = tree.costmap.grid
    points = InformationGain(grid, history.blacklisted_frontiers).frontier()
    mask = np.zeros(grid.cells.shape, bool)
    mask[grid.index(points)] = True
    labels = ndimage.label(mask, np.ones((3, 3)))[0][grid.index(points)]
    large = np.flatnonzero(np.bincount(labels) * grid.resolution_m >= SMALLEST_M)
    places, costs_m = tree.reachable()
    paint(mask, grid, points[np.isin(labels, large)], REACH_M + grid.resolution_m, True)
    near = np.flatnonzero(mask[grid.index(places)])
    near = near[KDTree(history.blacklisted_goals).query(places[near])[0] > BLACKLIST_M]
    return [points[labels == label] for label in large], places[near], costs_m[near]


class Baseline:
    def is_done(self, goal, grid, history):
        """Whether the stretch of frontier that the goal stood for has gone."""
        now = InformationGain.around(goal.point, grid, history.blacklisted_frontiers).frontier()
        return np.mean(KDTree(now).query(goal.frontier)[0] < 0.1) < 0.25

    @staticmethod
    def goal(place, frontier):
        apart_m = np.hypot(*(frontier - place).T)
        return FrontierGoal(place, 0.0, frontier[apart_m < apart_m.min() + REACH_M])


class NearestFrontier(Baseline):
    """Yamauchi's rule: go to the frontier with the cheapest path."""

    def select(self, tree, history):
        found, places, costs_m = frontiers(tree, history)
        if not found:
            return None
        frontier = np.vstack(found)
        apart_m, _ = KDTree(frontier).query(places, distance_upper_bound=REACH_M)
        if not np.isfinite(apart_m).any():
            return None
        return self.goal(places[(costs_m + 3 * apart_m).argmin()], frontier)

    def is_due(self, driven_m, elapsed_s):
        return elapsed_s > 4


class ExploreLite(Baseline):
    """explore_lite's rule and stock weights: go to the centroid of the frontier with the least
    3 × straight-line distance (m) − size (cells), selecting again every 4 s.

    Where explore_lite would send an unreachable centroid and blacklist it, this goes to the
    nearest place that the robot can reach beside that frontier.
    """

    def select(self, tree, history):
        found, places, _ = frontiers(tree, history)
        here = tree.costmap.request.start[:2]
        kd_tree = KDTree(places, balanced_tree=False)
        for frontier in sorted(found, key=lambda f: 3 * np.hypot(*(f - here).T).min() - len(f)):
            apart_m, nearest = kd_tree.query(frontier, distance_upper_bound=REACH_M)
            if len(beside := places[nearest[np.isfinite(apart_m)]]):
                place = beside[np.hypot(*(beside - frontier.mean(axis=0)).T).argmin()]
                return self.goal(place, frontier)
        return None

    def is_due(self, driven_m, elapsed_s):
        return elapsed_s > 4
