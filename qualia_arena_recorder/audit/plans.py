"""Signals of whether a plan was sound and, where there was none, of whether a way was open."""

import math

import numpy as np

from qualia_arena_recorder.audit.following import EARLY_S, HELD_PROGRESS, Following, Route
from qualia_arena_recorder.audit.missions import Event, Leg, Orders
from qualia_arena_recorder.audit.recording import Recording
from qualia_arena_recorder.audit.sight import Points, Sight
from qualia_arena_recorder.audit.timeline import BREAK_S, EVENT_S, STEP_S, runs_of, step_of, steps
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.missions import Ending, name_of
from qualia_core.state.site import MapPose, Site
from qualia_runners.missions.behaviors.goto import GotoRequest
from qualia_runners.missions.reachability import rule_out
from qualia_runners.navigation.interfaces import Failure

PLANNING_S = 3.0
MIN_SEARCHES, SEARCHED_CELLS = 8, 20_000_000  # of the map, for a way; the newest legs come first
SHORT_M, PASSED_M = 0.6, 0.3
DETOUR_M, SHORTCUTS, MARGIN_M, RECALLED_S = 4.0, 20, 0.15, 60.0
NO_WAY = {
    name_of(failure)
    for failure in (
        Failure.NO_PATH,
        Failure.GOAL_IN_OBSTACLE,
        Failure.GOAL_OFF_MAP,
        Failure.NO_ROOM,
    )
}
UNPLANNED = {name_of(code) for code in (*Failure, Ending.EXCEPTION)} | {""}  # "" for a skipped one
UNASKABLE = {
    name_of(code) for code in (Failure.GOAL_REMOVED, Ending.AREA_OFF_MAP, Ending.TOO_LARGE)
}
SIGNALS = ("no_plan", "way_shut", "impossible", "through_wall", "ends_short", "detour")


class Plans:
    """Its `events` have the `SIGNALS`."""

    def __init__(
        self,
        recording: Recording,
        orders: Orders,
        sight: Sight,
        following: Following,
        poses: Floats,
    ) -> None:
        self._recording, self._sight, self._following = recording, sight, following
        self._orders, self._poses = orders, poses
        self._footprint, self._searches = Footprint(recording.settings.robot), 0
        self._cells_left = SEARCHED_CELLS
        self.events: list[Event] = []
        for leg in orders.legs:
            self._check_plans(leg)
        for leg in reversed(orders.legs):
            self._check_way(leg)

    def _mark(self, name: str, leg: Leg, start_s: float, end_s: float) -> None:
        span = steps(start_s, max(end_s, start_s + EVENT_S))
        self.events.append(Event(name, leg.mission.id, span))

    def _check_way(self, leg: Leg) -> None:
        """For the first long wait with no plan, or else for a leg that was given up without one."""
        following, span = self._following, leg.steps
        code = leg.ending.code if leg.ending else ""
        if code in UNASKABLE:
            self._mark("impossible", leg, leg.end_s, leg.end_s)
        if not (goal := leg.goal) or (self._searches >= MIN_SEARCHES and self._cells_left < 0):
            return
        breaks = self._recording.clock.breaks
        if any(leg.start_s - BREAK_S - EVENT_S < each.start_s < leg.end_s for each in breaks):
            return  # its plan may be in what was not recorded
        is_away = np.hypot(*(self._poses[span, :2] - (goal.x, goal.y)).T) > SHORT_M
        is_waiting = self._orders.is_driving[span] & ~following.has_plan[span] & is_away
        is_waiting &= ~self._orders.is_docking[span]
        waits = [
            run
            for run in runs_of(is_waiting)
            if (run.stop - run.start) * STEP_S > PLANNING_S
            and not self._was_held(span.start + run.start)
        ]
        if waits:
            start_s, end_s = (
                (span.start + step) * STEP_S for step in (waits[0].start, waits[0].stop)
            )
        elif leg.has_failed and not following.has_plan[span].any() and code in UNPLANNED:
            start_s, end_s = leg.start_s, leg.end_s
        elif code in NO_WAY:
            start_s = end_s = leg.end_s
        else:
            return
        if np.isnan(following.blockers[steps(start_s - 1, start_s + 1)]).all() or code in NO_WAY:
            self._searches += 1
            if name := self._who_shut(goal, start_s):
                self._mark(name, leg, start_s, end_s)

    def _was_held(self, step: int) -> bool:
        """Then the plan was dropped for a recovery, which is not the planner's doing."""
        lead_up = self._following.progress[max(step - round(EVENT_S / STEP_S), 0) : step]
        return step > 0 and bool(np.mean(lead_up < HELD_PROGRESS) > 0.5)

    def _who_shut(self, goal: MapPose, at_s: float) -> str:
        """The map, what the lidar saw, or nothing."""
        step, fixed = step_of(at_s), self._recording.has_fixed_map
        poses = self._poses[: step + 1][~np.isnan(self._poses[: step + 1, 0])]
        if not (walls := self._sight.walls(step)) or not len(poses):
            return ""
        grid, site = walls.grid, self._recording.sites.at(at_s) or Site()
        self._cells_left -= grid.cells.size
        request, robot = GotoRequest(x=goal.x, y=goal.y), Pose2(*poses[-1].tolist())
        if rule_out(request, grid, site, robot, self._footprint):
            return "impossible" if fixed or self._is_unseen(goal, step) else "way_shut"
        seen, cells = self._seen(at_s - RECALLED_S / 6, at_s + 1), grid.cells.copy()
        points = np.column_stack((seen.real, seen.imag))
        cells[grid.index(points[grid.at(points) == FREE])] = OCCUPIED
        shut = Grid(cells, grid.resolution_m, grid.origin)
        return "way_shut" if rule_out(request, shut, site, robot, self._footprint) else "no_plan"

    def _is_unseen(self, goal: MapPose, step: int) -> bool:
        """In a map that grows, floor that has been seen is shut only by something newer."""
        walls = self._sight.walls(step)
        return not walls or walls.cells_at(np.array([complex(goal.x, goal.y)]))[0] != FREE

    def _seen(self, start_s: float, end_s: float, every: int = 1) -> Points:
        span = range(len(self._poses))[steps(start_s, end_s)]
        return np.concatenate([np.empty(0), *map(self._sight.unmapped, span[::-every])])

    def _check_plans(self, leg: Leg) -> None:
        plans, has_detour = self._recording.plans, False
        first = plans.index_at(leg.start_s - EARLY_S) + 1 if leg.start_s else 0
        last = plans.index_at(leg.end_s - EARLY_S)
        longest_m = 0.0
        for index in range(first, last + 1):
            if len(plans.values[index]) < 2 or not leg.goal:
                continue
            route, start_s = Route(plans.values[index]), plans.times_s[index]
            end_s = plans.times_s[index + 1] if index < last else leg.end_s
            if self._crosses_wall(route, start_s, leg):
                self._mark("through_wall", leg, start_s, end_s)
            if leg.has_vias:
                continue
            if leg.has_failed and abs(route.points[-1] - complex(leg.goal.x, leg.goal.y)) > SHORT_M:
                self._mark("ends_short", leg, start_s, end_s)
            if route.along_m[-1] > longest_m + 1 and not has_detour:
                longest_m = route.along_m[-1]
                if has_detour := self._has_shortcut(route, start_s):
                    self._mark(
                        "detour", leg, start_s, min(end_s, start_s + DETOUR_M / self._speed_mps)
                    )

    @property
    def _speed_mps(self) -> float:
        return self._recording.settings.robot.max_speed_mps

    def _crosses_wall(self, route: Route, at_s: float, leg: Leg) -> bool:
        """One that the robot then drove through had gone."""
        if not (maps := self._sight.both_maps(step_of(at_s))):
            return False
        is_inside = np.all([walls.cells_at(route.points) == OCCUPIED for walls in maps], axis=0)
        if not len(inside := route.points[is_inside]):
            return False
        x, y, _ = self._poses[steps(at_s, leg.end_s)].T
        nearest_m = np.nanmin(np.abs(x + 1j * y - inside[0]), initial=math.inf)
        return bool(nearest_m > min(PASSED_M, self._footprint.width_m / 2))

    def _has_shortcut(self, route: Route, at_s: float) -> bool:
        """Whether a wide straight line over known floor would save much of it."""
        settings, site = self._recording.settings, self._recording.sites.at(at_s) or Site()
        maps = self._sight.both_maps(step_of(at_s))
        if not maps or site.zones or site.slow_zones or settings.obstacles.topics:
            return False  # the planner knows more than the audit does
        stride = len(route.points) // 40 + 1
        points, along_m = route.points[::stride], route.along_m[::stride]
        saved_m = along_m - along_m[:, None] - np.abs(points - points[:, None])
        pairs, half_m = np.argwhere(saved_m > DETOUR_M), self._footprint.reach_m + MARGIN_M
        for start, end in points[pairs[:: len(pairs) // SHORTCUTS + 1]]:
            line = np.linspace(start, end, round(abs(end - start) / 0.05) + 2)
            across = np.linspace(-half_m, half_m, 9) * 1j * np.exp(1j * np.angle(end - start))
            if all((walls.cells_at(line[:, None] + across) == FREE).all() for walls in maps):
                seen = self._seen(at_s - RECALLED_S, at_s + STEP_S, every=4)
                if np.abs(seen - line[::3, None]).min(initial=math.inf) > half_m:
                    return True
        return False
