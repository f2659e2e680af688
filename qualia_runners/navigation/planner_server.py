"""Owns the map, and runs the global planner and other jobs on costmaps of it."""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.grid import Grid
from qualia_core.geometry.polygons import Region
from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.settings import Settings
from qualia_core.state.site import MapPose, Site
from qualia_runners.navigation.costmap import Costmap
from qualia_runners.navigation.interfaces import Failure, PlanRequest, Result
from qualia_runners.navigation.layers.keep_out import draw_keep_out
from qualia_runners.navigation.layers.landmarks import Landmarks
from qualia_runners.navigation.path import Path, no_points
from qualia_runners.navigation.plugins import load_layers, load_planner


@dataclass(frozen=True, eq=False)
class Situation:
    """The part of a `PlanRequest` that changes with every scan."""

    start: Pose2
    belief_risk: BeliefRisk
    obstacles: Floats = field(default_factory=no_points)
    cleared: Floats = field(default_factory=no_points)
    lidar_range_m: float = math.inf
    reverse_cost: float = 2.0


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
        self.site = Site()
        self.area: Region | None = None
        """If set, the robot keeps out of the unknown outside it."""
        self._footprint = Footprint(settings.robot)
        self._planner, self._layers = load_planner(settings), load_layers(settings)
        self._thread = ThreadPoolExecutor(1, "planner") if background else None
        self._keep_out: Grid | None = None

    def on_map(self, grid: Grid) -> None:
        self._map = grid
        self.grid, self._keep_out = draw_keep_out(grid, self.site, self.area)
        self.map_count += 1

    def on_site(self, site: Site) -> bool:
        """Returns whether the zones have changed the map."""
        before, self.site = self.site, site
        if changed := bool(self.map_count) and site.zones != before.zones:
            self.on_map(self._map)
        return changed

    def plan(self, situation: Situation, goal: MapPose) -> Future[Plan | Failure]:
        return self.submit(situation, lambda costmap: self.plan_on(costmap, goal))

    def submit(self, situation: Situation, job: Callable[[Costmap], Result]) -> Future[Result]:
        """On the planning thread, build a costmap and run a job on it."""
        request = PlanRequest(
            self.grid,
            situation.start,
            self._footprint,
            situation.belief_risk,
            situation.obstacles,
            situation.cleared,
            Landmarks(self._map, situation.lidar_range_m),
            self._keep_out,
            self.site,
            situation.reverse_cost,
        )
        if self._thread:
            return self._thread.submit(lambda: job(Costmap(request, self._layers)))
        future: Future[Result] = Future()
        future.set_result(job(Costmap(request, self._layers)))
        return future

    def plan_on(self, costmap: Costmap, goal: MapPose) -> Plan | Failure:
        """Run the global planner. For the planning thread."""
        path = self._planner.plan(costmap, costmap.request.start, goal)
        if isinstance(path, Failure):
            return path
        if not isinstance(path, Path):
            raise TypeError(f"{type(self._planner).__name__}.plan must return a Path or a Failure")
        path.check()
        return Plan(path, costmap)
