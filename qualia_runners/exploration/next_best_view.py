"""Chooses where to go: generate viewpoints, screen them, and plan a tour of the best few."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from qualia_core.geometry.grid import FREE, Grid
from qualia_core.geometry.pose import Floats
from qualia_runners.exploration.goal_selector import Goal, GoalHistory
from qualia_runners.exploration.information_gain import InformationGain, Views
from qualia_runners.exploration.tour import tour_costs
from qualia_runners.exploration.utility import utility
from qualia_runners.navigation.costmap import MARGIN_M
from qualia_runners.navigation.planners.dijkstra import Planner

SPACING_M = 0.6  # between viewpoints
NEAR_FRONTIER = 3  # spacings
PATCH_M = 0.6  # a frontier is shared out among the stops in patches of this size
SPENT_RADIUS_M = 0.5
WORTHWHILE_FRACTION, WORTHWHILE_M2 = 0.002, (0.04, 0.2)  # of the floor so far, within these bounds
SHORTLIST = 12
FULL_NEED = 3.0  # the score of a need that is wholly felt and wholly met
NOVEL_M = 3.0  # from the trail
UNSURE_M = 0.3  # of pose error
NEARBY_M = 4.0
WEIGHT_POWER, LENGTH_WEIGHT = 1.0, 0.25
TURN_M_PER_RAD = 0.3
COMMITMENT_M = 1.5  # what another first stop must save
DONE_FRACTION = 0.25
RETHINK_M = 2.0


class NextBestViewSelector:
    def __init__(self) -> None:
        self.scores = np.empty((3, 0))
        """The last screen's scores (unseen area, pose, novelty), a column for each viewpoint."""

    def choose(self, planner: Planner, history: GoalHistory) -> Goal | None:
        sight = InformationGain(planner.costmap.grid, history.retired)
        points, costs_m = _viewpoints(planner, sight, history)
        views = sight.from_points(points)
        novelty = planner.request.belief_risk.semantic_novelty
        other_needs = FULL_NEED * np.array(
            [
                views.anchored * min(history.pose_sigma_m / UNSURE_M, 1),
                novelty * np.minimum(KDTree(history.trail).query(points)[0] / NOVEL_M, 1),
            ]
        )
        current = history.current
        committed = bool(current and len(points) and math.dist(points[0], current.point) < 0.3)
        least_m2 = _worthwhile_m2(sight.grid)
        stops, unseen_m2 = self._shortlist(views, costs_m, other_needs, least_m2, committed)
        if not stops:
            return None

        start = planner.request.start
        ahead = start.inverse().apply(points[stops])
        first_m = costs_m[stops] + TURN_M_PER_RAD * np.abs(np.arctan2(ahead[:, 1], ahead[:, 0]))
        first_m[0] -= COMMITMENT_M * (committed and stops[0] == 0)
        weights = unseen_m2**WEIGHT_POWER * (1 + other_needs[:, stops].mean(axis=0))
        between_m = planner.costs_between(points[stops])
        tours = tour_costs(first_m, between_m, weights / weights.sum(), LENGTH_WEIGHT)
        best = stops[tours.argmin()]
        return Goal(points[best], float(views.unseen_m2[best].sum()))

    def is_done(self, goal: Goal, grid: Grid, history: GoalHistory) -> bool:
        sight = InformationGain.around(goal.point, grid, history.retired)
        unseen_m2 = float(sight.from_points(goal.point[None]).unseen_m2.sum())
        return unseen_m2 < max(DONE_FRACTION * goal.unseen_m2, 0.7 * _worthwhile_m2(grid))

    def is_due(self, driven_m: float, elapsed_s: float) -> bool:
        return driven_m > RETHINK_M

    def _shortlist(
        self, views: Views, costs_m: Floats, other_needs: Floats, least_m2: float, committed: bool
    ) -> tuple[list[int], Floats]:
        """The best few by the screen, each credited only with what the better ones do not see."""
        owners, rays = np.nonzero(views.unseen_m2)
        areas_m2 = views.unseen_m2[owners, rays]
        patches = _blocks(views.frontier[owners, rays], PATCH_M)[0]
        claimed = np.zeros(patches.max(initial=0) + 1, bool)
        stops: list[int] = []
        credits_m2 = []
        while len(stops) < SHORTLIST:
            unseen_m2 = np.bincount(owners, areas_m2 * ~claimed[patches], len(costs_m))
            worthwhile = unseen_m2 >= least_m2
            if not worthwhile.any():
                break
            area = np.log1p(unseen_m2 / least_m2 / (1 + costs_m / NEARBY_M) ** 2)
            scores = np.vstack((area, other_needs))
            best = int((utility(scores) * worthwhile).argmax())
            if not stops:
                self.scores = scores[:, worthwhile]
                best = 0 if committed and worthwhile[0] else best
            stops.append(best)
            credits_m2.append(unseen_m2[best])
            claimed[patches[owners == best]] = True
        return stops, np.array(credits_m2)


def best_view(planner: Planner, history: GoalHistory) -> Goal:
    """The reachable viewpoint that would reveal the most, however far off it is."""
    sight = InformationGain(planner.costmap.grid, history.retired)
    points, _ = _viewpoints(planner, sight, history)
    if not len(points):
        return Goal(np.array(planner.request.start[:2]), 0.0)
    unseen_m2 = sight.from_points(points).unseen_m2.sum(axis=1)
    return Goal(points[unseen_m2.argmax()], float(unseen_m2.max()))


def _worthwhile_m2(grid: Grid) -> float:
    floor_m2 = np.count_nonzero(grid.cells == FREE) * grid.resolution_m**2
    return float(np.clip(WORTHWHILE_FRACTION * floor_m2, *WORTHWHILE_M2))


def _viewpoints(
    planner: Planner, sight: InformationGain, history: GoalHistory
) -> tuple[Floats, Floats]:
    """The current goal, then each block's roomiest point near a frontier.

    There must be room to turn, and walls in sight.
    """
    points, costs_m = planner.reachable()
    frontier = sight.frontier()
    if not (len(points) and len(frontier)):
        return points[:0], costs_m[:0]
    blocks, shape = _blocks(np.vstack((points, frontier)), SPACING_M)
    has_frontier = np.zeros(shape, bool)
    has_frontier.flat[blocks[len(points) :]] = True
    near = ndimage.maximum_filter(has_frontier, 2 * NEAR_FRONTIER + 1).ravel()
    nodes = np.flatnonzero(near[blocks[: len(points)]])
    room_m = planner.costmap.turning_room_m(*sight.grid.index(points[nodes]))
    by_room = np.argsort(room_m, kind="stable")
    nodes = nodes[by_room[room_m[by_room] >= planner.request.footprint.reach_m + MARGIN_M]]
    roomiest = np.full(near.size, -1)
    roomiest[blocks[nodes]] = nodes  # the last written stays
    chosen = roomiest[roomiest >= 0]
    if landmarks := planner.request.landmarks:
        chosen = chosen[landmarks.in_sight(points[chosen])]
    if history.current:
        offsets = points - history.current.point
        chosen = np.append((offsets[:, 0] ** 2 + offsets[:, 1] ** 2).argmin(), chosen)
    chosen = chosen[KDTree(history.spent).query(points[chosen])[0] > SPENT_RADIUS_M]
    return points[chosen], costs_m[chosen]


def _blocks(points: Floats, size_m: float) -> tuple[NDArray[np.intp], tuple[int, int]]:
    """Each point's block, as a flat index into an array that covers them all, and its shape."""
    if not len(points):
        return np.empty(0, np.intp), (0, 0)
    columns, rows = (np.floor(axis / size_m).astype(np.intp) for axis in points.T)
    rows, columns = rows - rows.min(), columns - columns.min()
    height, width = int(rows.max()) + 1, int(columns.max()) + 1
    return rows * width + columns, (height, width)
