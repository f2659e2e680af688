"""The default global planner: Hybrid A* with the true footprint, or Dijkstra's for a disc."""

import math
from copy import copy

import numpy as np

from qualia_core.geometry.pose import Floats, Pose2, wrap
from qualia_core.settings import Settings
from qualia_core.state.site import MapPose
from qualia_runners.navigation.costmap import Costmap
from qualia_runners.navigation.interfaces import Failure, GlobalPlanner
from qualia_runners.navigation.path import Path
from qualia_runners.navigation.planners.dijkstra import DijkstraPlanner
from qualia_runners.navigation.planners.hybrid_astar.arrival import SHOT_M
from qualia_runners.navigation.planners.hybrid_astar.cost_to_go import cost_to_go
from qualia_runners.navigation.planners.hybrid_astar.elastic_band import smooth, smooth_in_parts
from qualia_runners.navigation.planners.hybrid_astar.gaps import MARGIN_M, TURN_MARGIN_M
from qualia_runners.navigation.planners.hybrid_astar.primitives import HEADING_RAD, HEADINGS
from qualia_runners.navigation.planners.hybrid_astar.route import Route
from qualia_runners.navigation.planners.hybrid_astar.scene import Scene
from qualia_runners.navigation.planners.hybrid_astar.search import search, search_back
from qualia_runners.navigation.planners.hybrid_astar.target import Target, choose_target, target_at
from qualia_runners.navigation.tolerances import GOAL_TOLERANCE_M

SEARCHES = 4
FOLLOWING_M = 0.3  # a robot that is further from the last route has left it
HYSTERESIS, HYSTERESIS_M = 1.1, 1.5  # by which a new route must be cheaper than the last


class HybridAStarPlanner(GlobalPlanner):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._last: Route | None = None  # in the map frame

    def on_settings(self, settings: Settings) -> None:
        if settings.navigation.clearance_m != self.settings.navigation.clearance_m:
            self._last = None
        super().on_settings(settings)

    def plan(self, costmap: Costmap, start: Pose2, goal: MapPose) -> Path | Failure:
        if not self.settings.robot.footprint:
            return DijkstraPlanner(self.settings).plan(costmap, start, goal)
        scene, point = Scene(costmap, self.settings.robot, start), np.array([goal.x, goal.y])
        # 1. Find the nearest place to the goal where the body fits.
        if scene.cell_costs(scene.start[None])[0] == np.inf or not (
            target := choose_target(scene, goal)
        ):
            return costmap.why_unreachable(point)
        keep_yaw = not math.isnan(target.yaw)
        # 2. Search over positions and headings, and smooth the result.
        end, cost_m = point - scene.origin, math.inf
        route = _find_route(scene, target, end) or _turn_first(scene, target, end)
        if route:
            route, cost_m = smooth(route, scene, keep_yaw=keep_yaw)
            if cost_m == math.inf:
                route = smooth_in_parts(route, scene)
                cost_m = scene.cost_m(route)
        # 3. Keep to the last route, unless it is now blocked or the new one is clearly better.
        if rest := self._rest_of_last(scene, target):
            rest, rest_m = smooth(rest, scene, keep_yaw=keep_yaw)
            if rest_m < HYSTERESIS * cost_m + HYSTERESIS_M:
                route = rest
        if not route:
            return costmap.why_unreachable(point)
        self._last = route.moved(scene.origin)
        return self._last.as_path()

    def _rest_of_last(self, scene: Scene, target: Target) -> Route | None:
        if not self._last:
            return None
        last = self._last.moved(-scene.origin)
        x, y, yaw = last.poses[-1]
        if math.hypot(x - target.x, y - target.y) > 1e-3 or abs(wrap(yaw - target.yaw)) > 1e-3:
            return None
        return last.rest_from(scene.start, FOLLOWING_M)


def _find_route(scene: Scene, target: Target, goal: Floats) -> Route | None:
    """The heuristic may lead where only a disc can pass. Close that place, and search again."""
    closed: list[Floats] = []
    for _ in range(SEARCHES):
        to_go = cost_to_go(scene, target, closed)
        route, has_arrived = search(scene, target, to_go)
        if has_arrived:
            return route
        if len(route.poses) == 1:
            return None
        if math.dist(route.poses[-1, :2], target[:2]) > SHOT_M:
            closed.append(to_go.beyond(route.poses[-1, :2], scene.body.reach_m))
            continue
        # It got near, but not the right way round. Give up the yaw last, and then the position.
        if not math.isnan(target.yaw):
            if whole := _from_both_ends(scene, target, closed):
                return whole
            route, has_arrived = search(scene, target._replace(yaw=math.nan), to_go)
        is_near = has_arrived or math.dist(route.poses[-1, :2], goal) <= GOAL_TOLERANCE_M
        return route if is_near else None
    return None


def _turn_first(scene: Scene, target: Target, goal: Floats) -> Route | None:
    """A robot that is wedged across an aisle may turn out of it at the guard's own margin."""
    for side in 1, -1:
        poses = scene.start + np.outer(np.arange(HEADINGS // 2 + 1), (0, 0, side * HEADING_RAD))
        gaps_m = scene.gaps_m(poses)
        gaps_m = gaps_m[np.minimum.accumulate(gaps_m) >= MARGIN_M]
        best = gaps_m.argmax() if len(gaps_m) else 0
        if (gaps_m[:best] < TURN_MARGIN_M).any():  # or else the search has tried this turn
            turned = copy(scene)
            turned.start = poses[best]
            if route := _find_route(turned, target, goal):
                return Route(poses[: best + 1], np.zeros(best, np.intp)).then(route)
    return None


def _from_both_ends(scene: Scene, target: Target, closed: list[Floats]) -> Route | None:
    """A tight place is far easier to search out of than into."""
    robot = target_at(scene, *scene.start)
    last, is_found = search_back(
        scene, np.array(target[:3]), robot, cost_to_go(scene, robot, closed)
    )
    if not is_found:
        return None
    join = target_at(scene, *last.poses[0])
    first, has_arrived = search(scene, join, cost_to_go(scene, join, closed))
    return first.then(last) if has_arrived else None
