"""Owns the map, and runs the global planner and other jobs on costmaps of it."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.grid import UNKNOWN, Grid
from qualia_core.geometry.polygons import Region
from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.settings import Settings
from qualia_core.state.site import MapPose, Site
from qualia_runners.navigation.costmap import UNKNOWN_COST, Costmap
from qualia_runners.navigation.interfaces import CostmapLayer, Failure, PlanRequest, Result
from qualia_runners.navigation.layers.keep_out import draw_keep_out
from qualia_runners.navigation.layers.landmarks import Landmarks
from qualia_runners.navigation.path import Path, no_points
from qualia_runners.navigation.plan import Plan, detached, run_planner
from qualia_runners.navigation.plugins import load_layers, load_planner
from qualia_runners.navigation.routing.chunks import ChunkCache
from qualia_runners.navigation.routing.far_search import FarSearch
from qualia_runners.navigation.routing.router import Router
from qualia_runners.navigation.routing.trip_planner import TripPlanner
from qualia_runners.navigation.window import Box, Raster

UNMAPPED_GOAL_COST = 2.0  # what the unknown adds to a metre, on the way to a goal that is in it
BESIDE_PATH_M = 2.0  # beyond the robot's reach, in the costmap of a given path

Job = Callable[[PlanRequest, Sequence[CostmapLayer]], Result]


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
    passages: Floats = field(default_factory=no_points)


class PlannerServer:
    """It plans on a thread with `background`, and otherwise in the caller's, repeatably."""

    def __init__(self, settings: Settings, *, background: bool = False) -> None:
        self.map = Grid(np.empty((0, 0), np.int8), 0.05, (0.0, 0.0))
        """As it was received, with no zones."""
        self._drawn: Grid | None = None
        self.map_count = 0
        self.map_grows = False
        """Whether the robot is mapping. Only then may a path cross the unknown."""
        self.site = Site()
        self.area: Region | None = None
        """If set, the robot keeps out of the unknown outside it."""
        self._footprint = Footprint(settings.robot)
        self._inflation_m = settings.navigation.clearance_m
        self._planner, self._layers = load_planner(settings), load_layers(settings)
        self.router = Router(self._layers, has_user_layers=bool(settings.navigation.layers))
        self._far_search = FarSearch(self._layers, self.router)
        self._trip: TripPlanner | None = None
        self._searching_for: PlanRequest | None = None
        self.thread: Executor | None = ThreadPoolExecutor(1, "planner") if background else None
        self._zones: tuple[Region, ...] = ()
        self._unmapped_goal: tuple[float, float] | None = None

    @classmethod
    def for_one_job(
        cls, settings: Settings, chunks: ChunkCache, site: Site, grid: Grid, *, grows: bool = False
    ) -> "PlannerServer":
        """So that no answer depends on the last, and no map is kept. Only `chunks` is shared."""
        server = cls(settings)
        server.router.chunks = chunks
        server.on_site(site)
        server.on_map(grid, grows=grows)
        return server

    @property
    def grid(self) -> Grid:
        """The map, with keep-out zones drawn as walls: a copy, made when it is first needed."""
        self._drawn = self._drawn or draw_keep_out(self.map, self._zones, self.area)
        return self._drawn

    def grid_in(self, box: Box) -> Grid:
        """At least this part of `grid`, without the copy of a whole map."""
        if not (self._zones or self.area):
            return self.map
        (bottom, top), (left, right) = np.maximum(self.map.index(box.corners), 0)
        x, y = (np.array([left, bottom]) * self.map.resolution_m + self.map.origin).tolist()
        part = Grid(
            self.map.cells[bottom : top + 1, left : right + 1], self.map.resolution_m, (x, y)
        )
        return draw_keep_out(part, self._zones, self.area)

    def configure(self, settings: Settings) -> None:
        """The plug-ins are told on the planning thread, between two jobs."""
        self._inflation_m = settings.navigation.clearance_m
        for plugin in (self._planner, *self._layers):
            self._run(partial(plugin.on_settings, settings))

    def on_map(self, grid: Grid, *, grows: bool = False) -> None:
        self.map, self._drawn, self.map_grows = grid, None, grows
        self.map_count += 1

    def on_site(self, site: Site) -> bool:
        """Returns whether the zones have changed the map."""
        before, self.site = self.site, site
        self._trip = self._trip if site == before else None
        if changed := site.zones != before.zones:
            self._zones = tuple(zone.region for zone in site.zones.values())
            if self.map_count:
                self.on_map(self.map, grows=self.map_grows)
        return changed and bool(self.map_count)

    def plan(self, situation: Situation, goal: MapPose) -> Future[Plan | Failure]:
        request = replace(self._request(situation), unknown_cost=self._unknown_cost(goal))
        return self._run(lambda: detached(self._trip_to(goal).plan(request)))

    def adopt(self, situation: Situation, path: Path) -> Future[Plan | Failure]:
        """A path that was planned elsewhere, with a costmap round it."""
        request = self._request(situation)
        box = Box.around(path.points, self._footprint.reach_m + BESIDE_PATH_M)

        def with_costmap() -> Plan | Failure:
            window = Raster(request.grid).window(box)
            return detached(Plan(path, Costmap(request, self._layers, window)))

        return self._run(with_costmap)

    def costmap_of(self, situation: Situation, window: Grid) -> Costmap:
        """In the caller's thread, on a window from `Raster`."""
        return Costmap(self._request(situation), self._layers, window)

    def submit(self, situation: Situation, job: Callable[[Costmap], Result]) -> Future[Result]:
        """On the planning thread, run a job on a costmap of the known floor round the robot."""
        request = self._request(situation)
        return self._run(lambda: job(self._far_search.around(request)))

    def run_job(self, situation: Situation, job: Job[Result]) -> Future[Result]:
        """On the planning thread, run a job that builds its own costmap."""
        return self._run(partial(job, self._request(situation), self._layers))

    def search(
        self, situation: Situation, job: Callable[[Costmap], Result | None]
    ) -> Future[Result | None]:
        """As `submit`. But while the job returns None, it is run round frontiers further away.

        Such a costmap's `request.start` is not the robot, but a point that the robot can reach.
        """
        request = self._request(situation)

        def first_result() -> Result | None:
            self._searching_for = request
            try:
                results = map(job, self._far_search.costmaps(request))
                return next((result for result in results if result is not None), None)
            finally:
                self._searching_for = None

        return self._run(first_result)

    def plan_on(self, costmap: Costmap, goal: MapPose) -> Plan | Failure:
        """For a job: plan from the robot to a goal that it has found on its costmap."""
        if (request := self._searching_for) and request is not costmap.request:
            return detached(self._trip_to(goal).plan(request))
        return detached(run_planner(self._planner, costmap, goal))

    def _trip_to(self, goal: MapPose) -> TripPlanner:
        if not (trip := self._trip) or trip.goal != goal:
            trip = self._trip = TripPlanner(self._planner, self._layers, self.router, goal)
        return trip

    def _unknown_cost(self, goal: MapPose) -> float:
        """A trip into the unknown keeps its price when the goal comes into view."""
        if not self.map_grows:
            return math.inf
        if self.map.at(np.array([[goal.x, goal.y]]))[0] == UNKNOWN:
            self._unmapped_goal = goal.x, goal.y
        return UNMAPPED_GOAL_COST if self._unmapped_goal == (goal.x, goal.y) else UNKNOWN_COST

    def _request(self, situation: Situation) -> PlanRequest:
        return PlanRequest(
            self.map,
            situation.start,
            self._footprint,
            situation.belief_risk,
            situation.obstacles,
            situation.cleared,
            Landmarks(self.map, situation.lidar_range_m),
            self._zones,
            self.area,
            self.site,
            situation.reverse_cost,
            situation.stuck_at,
            situation.passages,
            tries_gaps=self.map_grows and self._footprint.is_disc,
            inflation_m=self._inflation_m,
        )

    def _run(self, job: Callable[[], Result]) -> Future[Result]:
        return run_on(self.thread, job)


def run_on(thread: Executor | None, job: Callable[[], Result]) -> Future[Result]:
    """With no thread, the job is done before this returns."""
    if thread:
        return thread.submit(job)
    future: Future[Result] = Future()
    future.set_result(job())
    return future
