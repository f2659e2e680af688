"""Carries out whichever mission has the robot, on the map as its zones and its area leave it."""

import numpy as np

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.missions import Mission, MissionProgress
from qualia_core.sensors.scans import Scan
from qualia_core.settings import Settings
from qualia_core.state.site import Site
from qualia_runners.missions.behaviors.base import Behavior, Outcome, Step
from qualia_runners.missions.behaviors.explore import Explore
from qualia_runners.missions.behaviors.follow_waypoints import FollowWaypoints

RIM_CELLS = 2


class MissionExecutor:
    """One mission's pilot. Give it the map and the site before its first step."""

    def __init__(
        self, settings: Settings, risk: BeliefRisk, mission: Mission, *, background: bool = False
    ) -> None:
        self.mission_id = mission.id
        self.report = MissionProgress(
            progress=mission.progress, leg=mission.leg, skipped=mission.skipped
        )
        self._area = mission.order.region
        self._area_is_mapped = True
        self._site = Site()
        self._grid: Grid | None = None
        self.activity: Behavior = (
            Explore(settings, risk, background=background)
            if mission.kind == "explore"
            else FollowWaypoints(settings, risk, mission, background=background)
        )

    def on_site(self, site: Site) -> None:
        before, self._site = self._site, site
        if isinstance(self.activity, FollowWaypoints):
            self.activity.site = site
        if self._grid and site.zones != before.zones:
            self.on_map(self._grid)
            self.activity.replan()

    def on_map(self, grid: Grid) -> None:
        """Zones become walls. So does whatever is unknown outside the area, if there is one."""
        self._grid = grid
        if self._area or self._site.zones:
            x, y = np.subtract(grid.origin, RIM_CELLS * grid.resolution_m)
            cells = np.pad(grid.cells, RIM_CELLS, constant_values=UNKNOWN)
            grid = Grid(cells, grid.resolution_m, (float(x), float(y)))
            for zone in self._site.zones.values():
                cells[zone.region.mask(grid)] = OCCUPIED
            if self._area:
                inside = self._area.mask(grid)
                cells[~inside & (cells == UNKNOWN)] = OCCUPIED
                self._area_is_mapped = bool((cells[inside] == FREE).any())
        self.activity.on_map(grid, self._grid)

    def step(
        self,
        now_ns: int,
        map_from_base: Pose2,
        velocity: Velocity,
        scan: Scan | None,
        pose_sigma_m: float = 0.0,
    ) -> Step:
        activity = self.activity
        if self._area_is_mapped:
            step = activity.step(now_ns, map_from_base, velocity, scan, pose_sigma_m)
        else:
            step = Step(Velocity(), None, Outcome("failed", "none of the area is on the map"), ())
        if isinstance(activity, FollowWaypoints):
            self.report = MissionProgress(
                progress=activity.progress, leg=activity.leg, skipped=activity.skipped
            )
        if outcome := step.outcome:
            ending = {"outcome": outcome.status, "reason": outcome.reason}
            self.report = self.report.model_copy(update=ending)
        return step
