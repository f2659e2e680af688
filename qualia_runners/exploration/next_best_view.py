"""Next-best-view selection: sample viewpoints, score them, and plan a tour of the best few."""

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
from qualia_runners.navigation.costmap import Costmap, Field, paint
from qualia_runners.navigation.planners.dijkstra import ShortestPathTree
from qualia_runners.navigation.tolerances import MARGIN_M

SPACING_M = 0.6  # between viewpoints
NEAR_FRONTIER = 3  # spacings
PATCH_M = 0.6  # a frontier is divided among the stops in patches of this size
BLACKLIST_RADIUS_M = 0.5
MIN_GAIN_FRACTION, MIN_GAIN_M2 = 0.002, (0.04, 0.2)  # of the mapped floor, within these bounds
SHORTLIST = 12
MAX_SCORE = 3.0  # of the pose and novelty objectives
NOVEL_M = 3.0  # from the trail
LARGE_SIGMA_M = 0.3  # a pose uncertainty at which mapped walls in view count in full
NEARBY_M = 4.0
LENGTH_WEIGHT = 0.004  # of the mapped floor: when less than this is unseen, a tour is just short
# Driving on reveals floor on the way to a stop, and turning back or retracing the trail does not.
TURN_M_PER_RAD = 1.2
RETRACE_COST, RETRACE_M = 0.8, 1.2  # per metre, this near the trail
HYSTERESIS_M = 1.5  # what a new goal must save, to replace the current one
DONE_FRACTION = 0.25
RESELECT_M = 2.0


class NextBestViewSelector:
    def __init__(self) -> None:
        self.scores = np.empty((3, 0))
        """The last selection's scores (unseen area, pose, novelty), a column for each viewpoint."""
        self._min_m2 = MIN_GAIN_M2[0]

    def select(self, tree: ShortestPathTree, history: GoalHistory) -> Goal | None:
        # 1. Sample viewpoints near frontiers, and raycast what each would reveal.
        request = tree.costmap.request
        tree = ShortestPathTree(tree.costmap, request.start, _cost(tree.costmap, history.trail))
        gain = InformationGain(tree.costmap.grid, history.blacklisted_frontiers)
        points, costs_m = _viewpoints(tree, gain, history)
        views = gain.from_points(points)

        # 2. Score them for pose certainty and for novelty too, and shortlist the best.
        to_trail_m = KDTree(history.trail).query(points)[0]
        others = MAX_SCORE * np.array(
            [
                views.wall_fraction * min(history.pose_sigma_m / LARGE_SIGMA_M, 1),
                request.belief_risk.semantic_novelty * np.minimum(to_trail_m / NOVEL_M, 1),
            ]
        )
        current = history.current
        committed = bool(current and len(points) and math.dist(points[0], current.point) < 0.3)
        floor_m2 = np.count_nonzero(gain.grid.cells == FREE) * gain.grid.resolution_m**2
        self._min_m2 = float(np.clip(MIN_GAIN_FRACTION * floor_m2, *MIN_GAIN_M2))
        stops, likely_m2 = self._shortlist(views, costs_m, others, committed)
        if not stops:
            return None

        # 3. Solve a weighted open tour of the shortlist, and take its first stop.
        ahead = request.start.inverse().apply(points[stops])
        first_m = costs_m[stops] + TURN_M_PER_RAD * np.abs(np.arctan2(ahead[:, 1], ahead[:, 0]))
        first_m[0] -= HYSTERESIS_M * (committed and stops[0] == 0)
        weights = likely_m2 * (1 + others[:, stops].mean(axis=0))
        between_m = tree.costs_between(points[stops])
        tours = tour_costs(first_m, between_m, weights, LENGTH_WEIGHT * floor_m2)
        best = stops[tours.argmin()]
        return Goal(points[best], float(views.unseen_m2[best].sum()))

    def is_done(self, goal: Goal, grid: Grid, history: GoalHistory) -> bool:
        gain = InformationGain.around(goal.point, grid, history.blacklisted_frontiers)
        unseen_m2 = float(gain.from_points(goal.point[None]).unseen_m2.sum())
        return unseen_m2 < max(DONE_FRACTION * goal.unseen_m2, 0.7 * self._min_m2)

    def is_due(self, driven_m: float, elapsed_s: float) -> bool:
        return driven_m > RESELECT_M

    def _shortlist(
        self, views: Views, costs_m: Floats, others: Floats, committed: bool
    ) -> tuple[list[int], Floats]:
        """Greedy set cover: each stop is credited only with what the better ones do not see."""
        owners, rays = np.nonzero(views.unseen_m2)
        areas_m2 = views.unseen_m2[owners, rays], views.likely_m2[owners, rays]
        patches = _blocks(views.frontier[owners, rays], PATCH_M)[0]
        claimed = np.zeros(patches.max(initial=0) + 1, bool)
        stops: list[int] = []
        credits_m2 = []
        while len(stops) < SHORTLIST:
            unclaimed = ~claimed[patches]
            unseen_m2, likely_m2 = (
                np.bincount(owners, each * unclaimed, len(costs_m)) for each in areas_m2
            )
            useful = unseen_m2 >= self._min_m2
            if not useful.any():
                break
            area = np.log1p(likely_m2 / self._min_m2 / (1 + costs_m / NEARBY_M) ** 2)
            scores = np.vstack((area, others))
            best = int((utility(scores) * useful).argmax())
            if not stops:
                self.scores = scores[:, useful]
                best = 0 if committed and useful[0] else best
            stops.append(best)
            credits_m2.append(likely_m2[best])
            claimed[patches[owners == best]] = True
        return stops, np.array(credits_m2)


def utility(scores: Floats) -> Floats:
    """Combine each column's scores: their mean × exp(their log-mean-exp about that mean).

    The second factor is 1 for equal scores, and grows with their spread. So, of two viewpoints with
    the same mean, the one that is strong in one objective wins.
    """
    mean = scores.mean(axis=0)
    value: Floats = mean * np.exp(scores - mean).mean(axis=0)
    return value


def best_view(tree: ShortestPathTree, history: GoalHistory) -> Goal:
    """The reachable viewpoint that would reveal the most, however far off it is."""
    gain = InformationGain(tree.costmap.grid, history.blacklisted_frontiers)
    points, _ = _viewpoints(tree, gain, history)
    if not len(points):
        return Goal(np.array(tree.costmap.request.start[:2]), 0.0)
    unseen_m2 = gain.from_points(points).unseen_m2.sum(axis=1)
    return Goal(points[unseen_m2.argmax()], float(unseen_m2.max()))


def _cost(costmap: Costmap, trail: Floats) -> Field:
    """The costmap's cost, raised along the trail, up to a little behind the robot."""
    driven = np.zeros_like(costmap.known)
    paint(driven, costmap.grid, trail[:-2], RETRACE_M, True)
    return np.where(driven, costmap.cost + np.float32(RETRACE_COST), costmap.cost)


def _viewpoints(
    tree: ShortestPathTree, gain: InformationGain, history: GoalHistory
) -> tuple[Floats, Floats]:
    """The current goal, then each block's point of most clearance, for blocks near a frontier.

    A viewpoint needs room to rotate, and mapped walls in view.
    """
    points, costs_m = tree.reachable()
    frontier = gain.frontier()
    if not (len(points) and len(frontier)):
        return points[:0], costs_m[:0]
    blocks, shape = _blocks(np.vstack((points, frontier)), SPACING_M)
    has_frontier = np.zeros(shape, bool)
    has_frontier.flat[blocks[len(points) :]] = True
    near = ndimage.maximum_filter(has_frontier, 2 * NEAR_FRONTIER + 1).ravel()
    nodes = np.flatnonzero(near[blocks[: len(points)]])
    room_m = tree.costmap.turning_room_m(*gain.grid.index(points[nodes]))
    by_room = np.argsort(room_m, kind="stable")
    nodes = nodes[by_room[room_m[by_room] >= tree.costmap.footprint.reach_m + MARGIN_M]]
    roomiest = np.full(near.size, -1)
    roomiest[blocks[nodes]] = nodes  # the last write wins
    chosen = roomiest[roomiest >= 0]
    if landmarks := tree.costmap.request.landmarks:
        chosen = chosen[landmarks.in_sight(points[chosen])]
    if history.current:
        offsets = points - history.current.point
        chosen = np.append((offsets[:, 0] ** 2 + offsets[:, 1] ** 2).argmin(), chosen)
    chosen = chosen[KDTree(history.blacklisted_goals).query(points[chosen])[0] > BLACKLIST_RADIUS_M]
    return points[chosen], costs_m[chosen]


def _blocks(points: Floats, size_m: float) -> tuple[NDArray[np.intp], tuple[int, int]]:
    """Each point's block, as a flat index into an array that covers them all, and its shape."""
    if not len(points):
        return np.empty(0, np.intp), (0, 0)
    columns, rows = (np.floor(axis / size_m).astype(np.intp) for axis in points.T)
    rows, columns = rows - rows.min(), columns - columns.min()
    height, width = int(rows.max()) + 1, int(columns.max()) + 1
    return rows * width + columns, (height, width)
