"""Carries out a goto, a patrol or a return home: waypoint after waypoint, lap after lap."""

import math

import numpy as np

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.grid import FREE, OCCUPIED
from qualia_core.geometry.pose import Floats, wrap
from qualia_core.missions import Mission, Waypoint
from qualia_core.settings import Settings
from qualia_core.state.site import MapPose, Site
from qualia_runners.missions.behaviors.base import Behavior, Outcome, awaited
from qualia_runners.navigation.navigator import BLOCKED, REST, STUCK, WANDERING, Moves
from qualia_runners.navigation.planners.dijkstra import Planner
from qualia_runners.navigation.planners.smoother import lengths_m

NEAR_ENOUGH_M = 0.11
TIMEOUT_S = 30.0  # for a person to step off the goal, or a door to open
RETRY_S = 1.0
FACING_RAD = 0.3
OCCUPIED_GOAL = "something is standing on it"
MAY_PASS = (BLOCKED, STUCK, WANDERING, OCCUPIED_GOAL)


class FollowWaypoints(Behavior):
    def __init__(
        self, settings: Settings, risk: BeliefRisk, mission: Mission, *, background: bool = False
    ) -> None:
        self.site = Site()
        self.leg, self.skipped = mission.leg, mission.skipped
        self._order, self._route = mission.order, mission.order.route
        self._legs = len(self._route) * mission.order.laps
        self._leg_m = self._fraction_done = 0.0
        self._remark = ""
        self._skipped_in_a_row = 0
        super().__init__(settings, risk, background=background)

    @property
    def progress(self) -> float:
        return min((self.leg + self._fraction_done) / self._legs, 1.0)

    def _moves(self) -> Moves[Outcome]:
        patrol, on_blocked = self._order.kind == "patrol", self._order.on_blocked
        while self.leg < self._legs:
            waypoint = self._route[self.leg % len(self._route)]
            failure = yield from self._visit(waypoint)
            if failure and patrol and on_blocked == "wait" and failure in MAY_PASS:
                yield from self._wait(RETRY_S)
                continue
            self._skipped_in_a_row = self._skipped_in_a_row + 1 if failure else 0
            if failure and (on_blocked != "skip" or self._skipped_in_a_row == len(self._route)):
                return Outcome("failed", f"cannot reach {waypoint}: {failure}")
            if failure:
                self.skipped += 1
                self._remark = f"; the last was {waypoint}: {failure}"
            self.leg, self._leg_m, self._fraction_done = self.leg + 1, 0.0, 0.0
        if not patrol:
            return Outcome("completed", f"arrived at {self._route[0]}{self._remark}")
        skipped = f", and skipped {self.skipped}{self._remark}" if self.skipped else ""
        return Outcome("completed", f"visited {self._legs - self.skipped} waypoints{skipped}")

    def _visit(self, waypoint: Waypoint) -> Moves[str]:
        """Returns why it failed: at once if the map forbids it, later if things may move."""
        navigator, deadline_s = self._navigator, math.inf
        while mark := waypoint.on(self.site):
            goal = np.array([mark.x, mark.y])
            if (at_best := (yield from self._path(goal, hopeful=True))) is None:
                return self._why_not(goal)
            navigator.take((yield from self._path(goal, hopeful=False)))
            self._leg_m = max(self._leg_m, lengths_m(at_best)[-1], NEAR_ENOUGH_M)
            failure = yield from self._drive(waypoint, mark)
            if failure is None:
                continue
            if not failure and math.dist(navigator.pose[:2], at_best[-1]) < NEAR_ENOUGH_M:
                if mark.yaw is not None:
                    yield from navigator.turn(wrap(mark.yaw - navigator.pose.yaw))
                    if abs(wrap(mark.yaw - navigator.pose.yaw)) > FACING_RAD:
                        return "the robot is there, but cannot turn to face that way"
                if (
                    short_m := math.dist(at_best[-1], goal)
                ) > 0.05 and self._order.kind != "patrol":
                    self._remark = f", as near as the robot fits ({short_m:.2f} m)"
                return ""
            deadline_s = min(deadline_s, navigator.now_s + TIMEOUT_S)
            if failure not in ("", BLOCKED) or navigator.now_s > deadline_s:
                return failure or OCCUPIED_GOAL
            yield from self._wait(RETRY_S)
        return "the place has been removed"

    def _drive(self, waypoint: Waypoint, mark: MapPose) -> Moves[str | None]:
        """One trip. None if the waypoint moved meanwhile, as a place does when a loop closes."""
        navigator, site = self._navigator, self.site
        trip = navigator.go_to(np.array([mark.x, mark.y]))
        while True:
            if self.site is not site:
                site = self.site
                now = waypoint.on(site)
                if not now or math.hypot(now.x - mark.x, now.y - mark.y) > 0.03:
                    return None
            self._fraction_done = max(self._fraction_done, 1 - navigator.remaining_m / self._leg_m)
            try:
                yield next(trip)
            except StopIteration as end:
                return str(end.value)

    def _path(self, goal: Floats, *, hopeful: bool) -> Moves[Floats | None]:
        request = self._navigator.request(hopeful=hopeful)
        return awaited(self._worker.submit(lambda: Planner(request).path_to(goal)))

    def _why_not(self, goal: Floats) -> str:
        if zone := self.site.zone_at(*self._navigator.pose[:2]):
            return f"the robot is inside the keep-out zone {zone!r}"
        if zone := self.site.zone_at(*goal):
            return f"it is inside the keep-out zone {zone!r}"
        reasons = {FREE: "no way to it is wide enough", OCCUPIED: "it is inside an obstacle"}
        return reasons.get(int(self._navigator.grid.at(goal[None])[0]), "it is not on the map")

    def _wait(self, duration_s: float) -> Moves[None]:
        until_s = self._navigator.now_s + duration_s
        while self._navigator.now_s < until_s:
            yield REST
