"""The base of the mission kinds that drive to waypoints."""

import math

import numpy as np

from qualia_core.missions import Outcome, Waypoint
from qualia_core.state.site import MapPose
from qualia_runners.missions.behaviors.base import Behavior, Request
from qualia_runners.missions.reachability import explain_failure
from qualia_runners.navigation.interfaces import Failure, Moves

MIN_LEG_M = 0.1
BLOCKED_TIMEOUT_S = 30.0  # for a person to step off the goal, or a door to open
NEXT_BLOCKAGE_M = 1.0  # this much nearer the goal, the wait starts afresh
RETRY_S = 1.0
MOVED_M = 0.03


class WaypointFollower(Behavior[Request]):
    """By default, it drives to the first waypoint of the request's `route`."""

    _longest = (-1, 0.0)  # the leg, and the longest path that has been planned for it

    def run(self) -> Moves[Outcome]:
        waypoint = self.request.route[0]
        if not self.leg and (failure := (yield from self.visit(waypoint))):
            return Outcome("failed", f"cannot reach {self.explain(waypoint, failure)}", failure)
        self.leg, self.progress = 1, 1.0
        return Outcome("completed", f"arrived at {waypoint}")

    def visit(self, waypoint: Waypoint, legs: int = 1) -> Moves[Failure | None]:
        """Drive one of `legs` legs. It waits for dynamic obstacles, but not for mapped ones."""
        navigator, deadline_s, blocked_at_m = self.navigator, math.inf, math.inf
        while goal := waypoint.resolve(navigator.site):
            # 1. Check that there is a path at all, with dynamic obstacles left out.
            at_best = yield from navigator.wait_for(navigator.plan(goal, ignore_dynamic=True))
            if isinstance(at_best, Failure):
                return at_best
            path = at_best.path
            del at_best  # and its costmap
            longest_m = self._longest[1] if self._longest[0] == self.leg else MIN_LEG_M
            self._longest = self.leg, max(longest_m, path.length_m)

            # 2. Drive. If the waypoint moves, as a place does when a loop closes, start again.
            navigator.set_path((yield from navigator.wait_for(navigator.plan(goal))))
            failure = yield from self._drive(waypoint, goal, legs)
            if failure is Failure.GOAL_REMOVED:
                continue

            # 3. If only something that may leave is in the way, wait for it and retry.
            nearest = int(np.hypot(*(path.points - navigator.pose[:2]).T).argmin())
            if (left_m := path.length_m - path.along_m[nearest]) < blocked_at_m - NEXT_BLOCKAGE_M:
                blocked_at_m, deadline_s = left_m, navigator.now_s + BLOCKED_TIMEOUT_S
            may_clear = failure in (Failure.BLOCKED, Failure.GOAL_OCCUPIED)
            if not may_clear or navigator.now_s > deadline_s:
                return failure
            yield from navigator.wait(RETRY_S)
        return Failure.GOAL_REMOVED

    def explain(self, waypoint: Waypoint, failure: Failure) -> str:
        return explain_failure(waypoint, failure, self.navigator.site, self.navigator.pose)

    def _drive(self, waypoint: Waypoint, goal: MapPose, legs: int) -> Moves[Failure | None]:
        """One attempt, which keeps `progress` up to date. A goal that moves counts as removed."""
        navigator, site = self.navigator, self.navigator.site
        trip = navigator.go_to(goal)
        while True:
            if navigator.site is not site:
                site = navigator.site
                now = waypoint.resolve(site)
                if not now or math.hypot(now.x - goal.x, now.y - goal.y) > MOVED_M:
                    return Failure.GOAL_REMOVED
            fraction = max(1 - navigator.remaining_m / self._longest[1], 0)
            self.progress = max(self.progress, (self.leg + fraction) / legs)
            try:
                yield next(trip)
            except StopIteration as end:
                failure: Failure | None = end.value
                return failure
