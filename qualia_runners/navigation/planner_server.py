"""Owns the map, and runs the global planner and other jobs on costmaps of it."""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.grid import UNKNOWN, Grid
from qualia_core.geometry.polygons import Region
from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.settings import Settings
from qualia_core.state.site import MapPose, Site
from qualia_runners.navigation.costmap import UNKNOWN_COST, Costmap
from qualia_runners.navigation.interfaces import Failure, PlanRequest, Result
from qualia_runners.navigation.layers.keep_out import draw_keep_out
from qualia_runners.navigation.layers.landmarks import Landmarks
from qualia_runners.navigation.path import Path, no_points
from qualia_runners.navigation.plugins import load_layers, load_planner
from qualia_runners.navigation.tolerances import MAX_BEYOND_MAP_M
from qualia_runners.navigation.window import Box, Raster

UNMAPPED_GOAL_COST = 0.3  # what the unknown adds to a metre, on the way to a goal that is in it


@dataclass(frozen=True, eq=False)
class Situation:
    """The part of a `PlanRequest` that changes with every scan."""

    start: Pose2
    belief_risk: BeliefRisk
    obstacles: Floats = field(default_factory=no_points)
    cleared: Floats = field(default_factory=no_points)
    lidar_range_m: float = math.inf
    reverse_cost: float = 2.0
    stuck_at: Floats = field(default_factory=no_points)


@dataclass(frozen=True, eq=False)
class Plan:
    path: Path
    costmap: Costmap
    """The one on which it was planned."""
    valid_m: float = math.inf
    """Beyond this distance the path is only a rough route, to be planned again on the way."""


class PlannerServer:
    """It plans on a thread with `background`, and otherwise in the caller's, repeatably."""

    def __init__(self, settings: Settings, *, background: bool = False) -> None:
        self.grid = self._map = Grid(np.empty((0, 0), np.int8), 0.05, (0.0, 0.0))
        """The map, with keep-out zones drawn as walls."""
        self.map_count = 0
        self.map_grows = False
        """Whether the robot is mapping. Only then may a path cross the unknown."""
        self.site = Site()
        self.area: Region | None = None
        """If set, the robot keeps out of the unknown outside it."""
        self._footprint = Footprint(settings.robot)
        self._planner, self._layers = load_planner(settings), load_layers(settings)
        self._thread = ThreadPoolExecutor(1, "planner") if background else None
        self._zones: tuple[Region, ...] = ()
        self._unmapped_goal: tuple[float, float] | None = None

    def on_map(self, grid: Grid, *, grows: bool = False) -> None:
        self._map, self.map_grows = grid, grows
        self.grid = draw_keep_out(grid, self._zones, self.area)
        self.map_count += 1

    def on_site(self, site: Site) -> bool:
        """Returns whether the zones have changed the map."""
        before, self.site = self.site, site
        if changed := site.zones != before.zones:
            self._zones = tuple(zone.region for zone in site.zones.values())
            if self.map_count:
                self.on_map(self._map, grows=self.map_grows)
        return changed and bool(self.map_count)

    def plan(self, situation: Situation, goal: MapPose) -> Future[Plan | Failure]:
        request = replace(self._request(situation), unknown_cost=self._unknown_cost(goal))
        return self._run(lambda: self._plan(request, goal))

    def submit(self, situation: Situation, job: Callable[[Costmap], Result]) -> Future[Result]:
        """On the planning thread, build a costmap and run a job on it."""
        request = self._request(situation)
        return self._run(lambda: job(Costmap(request, self._layers)))

    def plan_on(self, costmap: Costmap, goal: MapPose) -> Plan | Failure:
        """Run the global planner. For the planning thread."""
        path = self._planner.plan(costmap, costmap.request.start, goal)
        if isinstance(path, Failure):
            return path
        if not isinstance(path, Path):
            raise TypeError(f"{type(self._planner).__name__}.plan must return a Path or a Failure")
        path.check()
        return Plan(path, costmap)

    def _plan(self, request: PlanRequest, goal: MapPose) -> Plan | Failure:
        known, target = Box.of(request.grid), np.array([goal.x, goal.y])
        if known.distance_m(target) > (MAX_BEYOND_MAP_M if self.map_grows else 1):
            return Failure.GOAL_OFF_MAP
        corners = [known.corners, np.array(request.start[:2]), target]
        if self.map_grows:
            corners += [request.obstacles, *(zone.bounds for zone in request.zones)]
        box = Box.around(np.vstack(corners), self._footprint.reach_m + 0.8 + self.map_grows)
        return self.plan_on(Costmap(request, self._layers, Raster(request.grid).window(box)), goal)

    def _unknown_cost(self, goal: MapPose) -> float:
        """A trip into the unknown keeps its price when the goal comes into view."""
        if not self.map_grows:
            return math.inf
        if self._map.at(np.array([[goal.x, goal.y]]))[0] == UNKNOWN:
            self._unmapped_goal = goal.x, goal.y
        return UNMAPPED_GOAL_COST if self._unmapped_goal == (goal.x, goal.y) else UNKNOWN_COST

    def _request(self, situation: Situation) -> PlanRequest:
        return PlanRequest(
            self._map,
            situation.start,
            self._footprint,
            situation.belief_risk,
            situation.obstacles,
            situation.cleared,
            Landmarks(self._map, situation.lidar_range_m),
            self._zones,
            self.area,
            self.site,
            situation.reverse_cost,
            situation.stuck_at,
        )

    def _run(self, job: Callable[[], Result]) -> Future[Result]:
        if self._thread:
            return self._thread.submit(job)
        future: Future[Result] = Future()
        future.set_result(job())
        return future
