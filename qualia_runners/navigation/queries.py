"""Answers questions about the map that move nothing: a plan, a smoother path, costs, frontiers."""

import math
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from enum import Enum
from itertools import product

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.grid import OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.pose import Floats, Pose2, wrap
from qualia_core.settings import Settings
from qualia_core.state.site import MapPose, Site
from qualia_runners.navigation.costmap import RISK_INFLATION_M, Costmap, open_unknown
from qualia_runners.navigation.interfaces import Failure
from qualia_runners.navigation.layers.keep_out import draw_keep_out
from qualia_runners.navigation.path import STILL_M
from qualia_runners.navigation.path_smoother import Smoothed, smooth_path
from qualia_runners.navigation.planner_server import PlannerServer, Situation
from qualia_runners.navigation.routing.chunks import ChunkCache
from qualia_runners.navigation.tolerances import least_clearance_m
from qualia_runners.navigation.window import CELL_M, Box, Raster

MAX_DETOUR = 3.0  # times the first rough route's length, in planning all of it finely
TILE = 512  # cells. A large costmap is built in parts, to bound the memory
LAYER_REACH_M = 1.0  # how far from an obstacle a built-in layer may add a cost
INSCRIBED, MAX_COST = 99, 98
COST_SCALE = 2.0  # a metre that costs this much more than open floor is at 63% of `MAX_COST`
MAX_FRONTIER_POINTS = 2000


@dataclass(frozen=True, eq=False)
class Scene:
    """A snapshot, so another thread may read it."""

    grid: Grid
    map_grows: bool
    site: Site
    situation: Situation


class BadStart(Enum):
    OFF_MAP = "the start is not on the map"
    OCCUPIED = "the start is inside an obstacle or a keep-out zone"


class PlanningQueries:
    """Jobs run in turn on one thread, which the first starts. An exception stays in its future."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._chunks = settings, ChunkCache()
        self._thread = ThreadPoolExecutor(1, "queries")

    def configure(self, settings: Settings) -> None:
        self._settings = settings

    def plan(
        self, scene: Scene, goals: Sequence[MapPose], start: Pose2 | None
    ) -> Future[Floats | Failure | BadStart]:
        """(n, 3) poses through each goal in turn, from `start` or else from the robot.

        Only the last goal's yaw counts.
        """
        return self._thread.submit(self._plan, scene, tuple(goals), start)

    def smooth(self, scene: Scene, poses: Floats) -> Future[Smoothed]:
        """The future holds a `ValueError` for an empty, non-finite or too long path."""
        return self._thread.submit(self._smooth, scene, np.array(poses, float))

    def costmap(self, scene: Scene, radius_m: float) -> Future[Grid]:
        """The part of the map in a square round the robot, with the values of Nav2's topic."""
        return self._thread.submit(self._costmap, scene, radius_m)

    def frontiers(self, scene: Scene, radius_m: float) -> Future[Floats]:
        """(n, 2) unknown cells next to free ones, in a square round the robot."""
        return self._thread.submit(_frontiers, scene, radius_m)

    def _server(self, scene: Scene) -> PlannerServer:
        return PlannerServer.for_one_job(
            self._settings, self._chunks, scene.site, scene.grid, grows=scene.map_grows
        )

    @property
    def _margin_m(self) -> float:
        """This far inside a window, its lethal border has no effect."""
        return Footprint(self._settings.robot).reach_m + RISK_INFLATION_M + LAYER_REACH_M

    def _plan(
        self, scene: Scene, goals: Sequence[MapPose], start: Pose2 | None
    ) -> Floats | Failure | BadStart:
        if not goals:
            raise ValueError("a plan needs a goal")
        if start and (problem := _check_start(scene, start)):
            return problem
        server, pose, legs = self._server(scene), start or scene.situation.start, list[Floats]()
        tolerance_m = max(self._settings.navigation.xy_goal_tolerance_m, CELL_M)
        for goal in [*(MapPose(x=each.x, y=each.y) for each in goals[:-1]), goals[-1]]:
            if scene.site.zone_at(goal.x, goal.y):
                return Failure.GOAL_IN_OBSTACLE
            leg = _plan_finely(server, replace(scene.situation, start=pose), goal)
            if isinstance(leg, Failure):
                return leg
            pose = Pose2(*leg[-1].tolist())
            if goal.errors(pose)[0] > tolerance_m:
                is_solid = scene.grid.at(np.array([[goal.x, goal.y]]))[0] == OCCUPIED
                return Failure.GOAL_IN_OBSTACLE if is_solid else Failure.NO_ROOM
            legs.append(leg[1:] if legs else leg)
        if (yaw := goals[-1].yaw) is not None and abs(wrap(yaw - pose.yaw)) > 1e-3:
            legs.append(np.array([pose._replace(yaw=wrap(yaw))]))
        return np.vstack(legs)

    def _smooth(self, scene: Scene, poses: Floats) -> Smoothed:
        server, raster = self._server(scene), Raster(scene.grid)

        def costmap_around(points: Floats) -> Costmap:
            window = raster.window(Box.around(points, self._margin_m))
            return server.costmap_of(scene.situation, window)

        return smooth_path(poses, costmap_around)

    def _costmap(self, scene: Scene, radius_m: float) -> Grid:
        server, raster = self._server(scene), Raster(scene.grid)
        bottom, left, height, width = _cells_round(scene, radius_m)
        whole, halo = (
            raster.crop(bottom, left, height, width),
            math.ceil(self._margin_m / raster.cell_m),
        )
        for row, column in product(range(0, height, TILE), range(0, width, TILE)):
            tile = whole.cells[row : row + TILE, column : column + TILE]
            rows, columns = (size + 2 * halo for size in tile.shape)
            window = raster.crop(bottom + row - halo, left + column - halo, rows, columns)
            tile[:] = _as_nav2(server.costmap_of(scene.situation, window))[halo:-halo, halo:-halo]
        return whole


def _check_start(scene: Scene, start: Pose2) -> BadStart | None:
    point = np.array(start[:2], float)
    if not np.isfinite(start).all() or Box.of(scene.grid).distance_m(point):
        return BadStart.OFF_MAP
    cell = scene.grid.at(point[None])[0]
    if cell == OCCUPIED or scene.site.zone_at(start.x, start.y):
        return BadStart.OCCUPIED
    return BadStart.OFF_MAP if cell == UNKNOWN and not scene.map_grows else None


def _plan_finely(server: PlannerServer, situation: Situation, goal: MapPose) -> Floats | Failure:
    """A long plan is rough beyond its first part, so plan again from there, as the robot would."""
    parts, left_m = list[Floats](), math.inf
    while left_m > 0:
        plan = server.plan(situation, goal).result()
        if isinstance(plan, Failure):
            return plan
        path = plan.path
        poses = np.column_stack((path.points, path.yaws))[path.along_m <= plan.valid_m + 1e-6]
        if path.length_m < STILL_M and goal.yaw is None:
            poses = np.array([situation.start], float)
        elif path.length_m < STILL_M:
            poses[0] = situation.start
        parts.append(poses[1:] if parts else poses)
        if plan.valid_m == math.inf:
            return np.vstack(parts)
        situation = replace(situation, start=Pose2(*poses[-1].tolist()))
        left_m = min(left_m, MAX_DETOUR * path.length_m) - max(plan.valid_m, 1.0)
    return Failure.OSCILLATING


def _cells_round(scene: Scene, radius_m: float) -> tuple[int, int, int, int]:
    """The first row and column, the height and the width of a square, clipped to the map."""
    raster = Raster(scene.grid)
    corners = Box.of(scene.grid).clip(Box.around(scene.situation.start[:2], radius_m).corners)
    low, high = raster.cells_at(corners + np.array([[1e-6], [-1e-6]]))
    (bottom, left), (height, width) = low.tolist(), np.maximum(high + 1 - low, 0).tolist()
    return bottom, left, height, width


def _as_nav2(costmap: Costmap) -> NDArray[np.int8]:
    cells: NDArray[np.int8] = np.ceil(MAX_COST * -np.expm1((1 - costmap.cost) / COST_SCALE)).astype(
        np.int8
    )
    cells[costmap.clearance_m < least_clearance_m(costmap.footprint) - 1e-6] = INSCRIBED
    cells[~costmap.known] = UNKNOWN
    cells[costmap.lethal] = OCCUPIED
    return cells


def _frontiers(scene: Scene, radius_m: float) -> Floats:
    bottom, left, height, width = _cells_round(scene, radius_m)
    window = Raster(scene.grid).crop(bottom - 2, left - 2, height + 4, width + 4)
    rows, columns = np.nonzero(open_unknown(window.cells))
    points = window.centres(rows, columns)
    zones = [zone.region for zone in scene.site.zones.values()]
    points = points[draw_keep_out(window, zones, None).at(points) == UNKNOWN]
    thinned: Floats = points[:: 1 + len(points) // MAX_FRONTIER_POINTS]
    return thinned
