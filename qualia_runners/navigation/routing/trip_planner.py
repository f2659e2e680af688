"""Plans to one goal, as often as asked: a rough route, and a fine path along the first of it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qualia_core.geometry.pose import Floats
from qualia_core.state.site import MapPose
from qualia_runners.navigation.costmap import RISK_INFLATION_M, Costmap
from qualia_runners.navigation.interfaces import CostmapLayer, Failure, GlobalPlanner, PlanRequest
from qualia_runners.navigation.path import Path, arc_lengths_m, no_points
from qualia_runners.navigation.plan import Plan, run_planner
from qualia_runners.navigation.planners.dijkstra import shortest_path
from qualia_runners.navigation.routing.portals import TILE
from qualia_runners.navigation.routing.router import Router, widest_lattice
from qualia_runners.navigation.tolerances import (
    GOAL_TOLERANCE_M,
    MARGIN_M,
    MAX_BEYOND_MAP_M,
    least_clearance_m,
)
from qualia_runners.navigation.window import Box, Raster

ONE_WINDOW_M2 = 700.0  # a map that is no larger needs no route
SUBGOAL_M = (20.0, 28.0)  # along the route
BEYOND_MAP_M = 40.0  # further out than this, a route is a straight line
MAX_ZONE_BEYOND_MAP_M = 100.0
FAVOURED_M = 60.0  # of the last path
ROUGH_SPACING_M = 0.4
MAX_ROUTES = 8  # for one plan
BISECTED_TO, SEARCHED_ROUND = 6, 7  # points of a lattice path


class TripPlanner:
    def __init__(
        self, planner: GlobalPlanner, layers: Sequence[CostmapLayer], router: Router, goal: MapPose
    ) -> None:
        self.goal, self._point = goal, np.array([goal.x, goal.y])
        self._planner, self._layers, self._router = planner, layers, router
        self._last = no_points()
        self._plugs = no_points()  # obstacles, for the router alone, in passages that did not fit
        router.refresh()

    def plan(self, request: PlanRequest) -> Plan | Failure:
        beyond_m = GOAL_TOLERANCE_M if request.unknown_cost == math.inf else MAX_BEYOND_MAP_M
        if Box.of(request.grid).distance_m(self._point) > beyond_m:
            return Failure.GOAL_OFF_MAP
        mapped = _extent(request)
        whole = Box.around([*mapped.corners, self._point], _border_m(request))
        if whole.area_m2 <= ONE_WINDOW_M2:
            return run_planner(self._planner, self._costmap(request, whole), self.goal)
        target = _clamp(self._point, request, Box.around(mapped, BEYOND_MAP_M))
        if target is not self._point and not self._router.fits_near(request, self._point):
            return self._why_unreachable(request)

        limits, is_fresh = Box.around([*mapped.corners, target], _border_m(request)), False
        for _ in range(MAX_ROUTES):
            # 1. Find a rough route.
            plugged = replace(request, obstacles=np.vstack((request.obstacles, self._plugs)))
            route = self._router.route(plugged, target, limits, self._ahead(request))
            if route is not None:
                # 2. Plan finely, in a window round the first of it.
                costmap, subgoal, rest = self._first_leg(request, route)
                plan = run_planner(self._planner, costmap, subgoal)
                if isinstance(plan, Plan):
                    plan = self._with_rest(plan, rest)
                    self._last = plan.path.points
                    return plan
                # 3. If the body does not get through where a disc does, plug that passage.
                start, end = route[0], np.array([subgoal.x, subgoal.y])
                shut = self._first_leg(plugged, route)[0] if len(self._plugs) else costmap
                if (way := shortest_path(shut, widest_lattice(shut), start, end)) is not None:
                    if (plug := self._find_obstruction(costmap, way)) is None:
                        return plan
                    self._plugs = np.vstack((self._plugs, plug))
                    continue
            # 4. Otherwise there is no way, unless a user's layer has changed.
            if is_fresh or not (is_fresh := self._router.refresh()):
                self._plugs = no_points()
                break
        return self._why_unreachable(request)

    def _costmap(self, request: PlanRequest, box: Box) -> Costmap:
        return Costmap(request, self._layers, Raster(request.grid).window(box))

    def _why_unreachable(self, request: PlanRequest) -> Failure:
        return self._router.costmap_at(request, self._point).why_unreachable(self._point)

    def _ahead(self, request: PlanRequest) -> Floats:
        """The next stretch of the last path. It is favoured, so that the robot keeps to one way."""
        if not len(self._last):
            return self._last
        ahead = self._last[np.hypot(*(self._last - request.start[:2]).T).argmin() :]
        stretch: Floats = ahead[arc_lengths_m(ahead) < FAVOURED_M]
        return stretch

    def _first_leg(self, request: PlanRequest, route: Floats) -> tuple[Costmap, MapPose, Floats]:
        """A window that holds every tile on the way to a subgoal; that, and the route beyond it."""
        along_m = arc_lengths_m(route)
        near = route[along_m <= SUBGOAL_M[1]]
        margin_m = TILE * Raster(request.grid).cell_m + request.footprint.reach_m + 2 * MARGIN_M
        costmap = self._costmap(request, Box.around(near, margin_m))
        if len(near) == len(route):
            return costmap, self.goal, no_points()
        room_m = costmap.clearance_m[costmap.grid.index(near)]
        room_m[along_m[: len(near)] < SUBGOAL_M[0]] = -1
        index = len(near) - 1 - int(room_m[::-1].argmax())
        return costmap, _as_goal(route[index]), np.vstack((route[index + 1 :], self._point))

    def _with_rest(self, plan: Plan, rest: Floats) -> Plan:
        if not len(rest):
            return plan
        fine, corners = plan.path, np.vstack((plan.path.points[-1], rest))
        along_m = arc_lengths_m(corners)
        even_m = np.linspace(0, along_m[-1], 3 + int(along_m[-1] / ROUGH_SPACING_M))[1:]
        points = np.column_stack([np.interp(even_m, along_m, axis) for axis in corners.T])
        rough = Path.through(points, self.goal.yaw)
        path = Path(
            np.vstack((fine.points, rough.points)),
            np.append(fine.yaws, rough.yaws),
            np.append(fine.directions, rough.directions),
        )
        return Plan(path, plan.costmap, fine.length_m)

    def _find_obstruction(self, costmap: Costmap, way: Floats) -> Floats | None:
        """The narrowest point of a disc's way near where the planner fails, if it is narrow."""

        def reaches(index: int) -> bool:
            return isinstance(run_planner(self._planner, costmap, _as_goal(way[index])), Plan)

        low, high = 0, len(way) - 1
        if reaches(high):  # so it is the goal's heading that does not fit
            return None
        while high - low > BISECTED_TO:
            middle = (low + high) // 2
            low, high = (middle, high) if reaches(middle) else (low, middle)
        near = way[max(low - SEARCHED_ROUND, 1) : high + SEARCHED_ROUND]
        room_m = costmap.clearance_m[costmap.grid.index(near)]
        is_narrow = room_m.min() < 2 * least_clearance_m(costmap.footprint)  # a plug would shut it
        is_narrow |= room_m.min() < costmap.footprint.reach_m + MARGIN_M
        return near[room_m.argmin()] if is_narrow else None


def _extent(request: PlanRequest) -> Box:
    """The box outside which there is nothing for a path to go round."""
    mapped = Box.of(request.grid)
    points = [mapped.corners, np.array([request.start[:2]])]
    if request.unknown_cost < math.inf:
        near = Box.around(mapped, MAX_ZONE_BEYOND_MAP_M)
        zones = (zone.bounds for zone in request.zones if near.overlaps(Box.around(zone.bounds)))
        points += [request.obstacles, *map(near.clip, zones)]
    return Box.around(np.vstack(points))


def _border_m(request: PlanRequest) -> float:
    """Room for the inflation of a window's edge and, while mapping, to go round the outside."""
    inflation_m = request.footprint.reach_m + RISK_INFLATION_M
    return inflation_m if request.unknown_cost == math.inf else 2 * inflation_m


def _clamp(goal: Floats, request: PlanRequest, box: Box) -> Floats:
    """Where the line from the start to a goal leaves a box, if it does."""
    start = np.array(request.start[:2])
    outside = box.clip(goal) != goal
    fractions = (box.clip(goal) - start)[outside] / (goal - start)[outside]
    return start + fractions.min() * (goal - start) if outside.any() else goal


def _as_goal(point: Floats) -> MapPose:
    return MapPose.model_construct(x=float(point[0]), y=float(point[1]))
