"""Keeps the length of the path to the nearest dock, while the robot drives about."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.settings import Settings
from qualia_core.state.site import Dock, MapPose, Site
from qualia_runners.docking.lane import RUN_UPS_M, Lane
from qualia_runners.missions.battery import WayBack
from qualia_runners.navigation.interfaces import Failure
from qualia_runners.navigation.planner_server import PlannerServer, Situation, run_on
from qualia_runners.navigation.routing.chunks import ChunkCache

REPLAN_M, REPLAN_FRACTION = 4.0, 0.1  # driven since the last plan; the fraction is of its length
STEP_M, THINNING = 0.2, 5
DOCKS_TRIED, DETOUR = 3, 2.0  # a dock with no path counts as this many times the straight line


class WayBackEstimator:
    """Between two plans it adds the distance driven, so it never says too little."""

    def __init__(self, *, background: bool) -> None:
        self._thread = ThreadPoolExecutor(1, "way_back") if background else None
        self._chunks, self._site = ChunkCache(), Site()
        self._planned: WayBack | None = None
        self._job: Future[WayBack] | None = None
        self._last, self._driven_m, self._asked_m = Pose2(), 0.0, 0.0

    def update(self, pose: Pose2, grid: Grid, site: Site, settings: Settings) -> WayBack | None:
        if not site.docks:
            return None
        if (step_m := pose.distance_m(self._last)) > STEP_M:
            self._last, self._driven_m = pose, self._driven_m + step_m
        if not self._job and self._is_due(site):
            self._site, self._asked_m = site, self._driven_m
            plan = partial(self._plan, pose, grid, site, settings)
            self._job = run_on(self._thread, plan)
        if self._job and self._job.done():
            self._planned, self._job = self._job.result(), None
            self._driven_m -= self._asked_m
        if not (way := self._planned):
            return None
        extra_s = self._driven_m / settings.robot.max_speed_mps
        return WayBack(way.dock, way.length_m + self._driven_m, way.time_s + extra_s)

    def _is_due(self, site: Site) -> bool:
        if not self._planned or site.docks.keys() != self._site.docks.keys():
            return True
        return self._driven_m > max(REPLAN_M, REPLAN_FRACTION * self._planned.length_m)

    def _plan(self, pose: Pose2, grid: Grid, site: Site, settings: Settings) -> WayBack:
        top_mps, reached, guessed = settings.robot.max_speed_mps, list[WayBack](), list[WayBack]()
        lines_m = sorted((dock.pose.errors(pose)[0], name) for name, dock in site.docks.items())
        for line_m, name in lines_m[:DOCKS_TRIED]:
            if any(way.length_m <= line_m for way in reached):
                break
            guessed.append(WayBack(name, DETOUR * line_m, DETOUR * line_m / top_mps))
            points = self._path(pose, site.docks[name], grid, site, settings)
            if points is not None:
                steps_m = np.hypot(*np.diff(points, axis=0).T)
                time_s = float((steps_m / _limits_mps(points[1:], site, top_mps)).sum())
                reached.append(WayBack(name, float(steps_m.sum()), time_s))
        return min(reached or guessed, key=lambda way: way.length_m)

    def _path(
        self, pose: Pose2, dock: Dock, grid: Grid, site: Site, settings: Settings
    ) -> Floats | None:
        goal = Lane(dock, Footprint(settings.robot)).staging_pose(RUN_UPS_M[0])
        try:
            server = PlannerServer.for_one_job(settings, self._chunks, site, grid)
            plan = server.plan(Situation(pose, BeliefRisk()), MapPose(x=goal.x, y=goal.y)).result()
        except Exception:  # a plug-in's error is reported by the mission that meets it
            return None
        if isinstance(plan, Failure):
            return None
        return np.vstack((plan.path.points[::THINNING], goal[:2], dock.base_pose[:2]))


def _limits_mps(points: Floats, site: Site, top_mps: float) -> Floats:
    limits_mps = np.full(len(points), top_mps)
    for zone in site.slow_zones.values():
        region = zone.region
        inside = np.array([region.contains(x, y) for x, y in points], bool)
        limits_mps[inside] = np.minimum(limits_mps[inside], zone.max_speed_mps)
    return limits_mps
