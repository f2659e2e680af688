"""The base of the mission kinds that drive to waypoints."""

import math
from collections import deque
from concurrent.futures import Future
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from qualia_core.missions import Outcome, Waypoint, name_of
from qualia_core.state.site import MapPose
from qualia_core.waypoint_results import Visit
from qualia_core.waypoint_tasks import TaskWaypoint, tasks_at
from qualia_runners.missions.behaviors.base import Behavior, Request
from qualia_runners.missions.reachability import explain_failure
from qualia_runners.navigation.interfaces import Failure, Moves, Result

MIN_LEG_M = 0.1
BLOCKED_TIMEOUT_S = 30.0  # for a person to step off the goal, or a door to open
NEXT_BLOCKAGE_M = 1.0  # this much nearer the goal, the wait starts afresh
RETRY_S = 1.0
MOVED_M = 0.03
MAX_WAYPOINTS = 200


def _expand_shorthand(waypoint: object) -> object:
    if isinstance(waypoint, list) and len(waypoint) in (2, 3):
        return dict(zip(("x", "y", "yaw"), waypoint, strict=False))
    if type(waypoint) is Waypoint:
        return dict(waypoint)
    return {"place": waypoint} if isinstance(waypoint, str) else waypoint


Waypoints = Annotated[
    list[Annotated[Waypoint, BeforeValidator(_expand_shorthand)]], Field(max_length=MAX_WAYPOINTS)
]
TaskWaypoints = Annotated[
    list[Annotated[TaskWaypoint, BeforeValidator(_expand_shorthand)]],
    Field(max_length=MAX_WAYPOINTS),
]


class WaypointFollower(Behavior[Request]):
    """By default, it drives to the first waypoint of the request's `route`."""

    _longest = (-1, 0.0)  # the leg, and the longest path that has been planned for it

    def run(self) -> Moves[Outcome]:
        waypoint = self.request.route[0]
        if not self.leg:
            if failure := (yield from self.visit(waypoint)):
                return self.give_up(waypoint, failure)
            yield from self.arrive(waypoint)
        self.leg, self.progress = 1, 1.0
        return Outcome("completed", f"arrived at {waypoint}")

    def distance_left_m(self) -> float:
        return self._distance_m(self.request.route[self.leg :])

    def visit(self, waypoint: Waypoint, legs: int = 1) -> Moves[Failure | None]:
        """Drive one of `legs` legs. It waits for dynamic obstacles, but not for mapped ones."""
        navigator, deadline_s, blocked_at_m = self.navigator, math.inf, math.inf
        while goal := self._goal_at(waypoint):
            # 1. Check that there is a path at all, with dynamic obstacles left out.
            at_best = yield from self._wait_for(navigator.plan(goal, ignore_dynamic=True))
            if isinstance(at_best, Failure):
                return at_best
            path = at_best.path
            del at_best  # and its costmap
            longest_m = self._longest[1] if self._longest[0] == self.leg else MIN_LEG_M
            self._longest = self.leg, max(longest_m, path.length_m)

            # 2. Drive. If the waypoint moves, as a place does when a loop closes, start again.
            navigator.set_path((yield from self._wait_for(navigator.plan(goal))))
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

    def arrive(self, waypoint: Waypoint) -> Moves[None]:
        """If it has tasks this never returns: once they are done, `run` starts at the next leg."""
        if tasks_at(waypoint):
            yield from self.hold()
        self.note_visit()

    def give_up(self, waypoint: Waypoint, failure: Failure) -> Outcome:
        reason = f"cannot reach {self.explain(waypoint, failure)}"
        self.note_visit("failed", failure, reason)
        return Outcome("failed", reason, failure)

    def note_visit(
        self,
        status: Literal["completed", "failed", "skipped"] = "completed",
        failure: Failure | None = None,
        reason: str = "",
    ) -> None:
        """For the result of the present leg's waypoint."""
        x, y, yaw = self.navigator.pose
        code = name_of(failure)
        visit = Visit(leg=self.leg, x=x, y=y, yaw=yaw, status=status, code=code, reason=reason)
        self._visits.append((self.navigator.now_s, visit))

    def visits_from(self, leg: int) -> list[Visit]:
        """Those of earlier legs are forgotten: the broker has stored them."""
        while self._visits and self._visits[0][1].leg < leg:
            self._visits.popleft()
        now_s = self.navigator.now_s
        return [visit.model_copy(update={"ago_s": now_s - at_s}) for at_s, visit in self._visits]

    @cached_property
    def _visits(self) -> deque[tuple[float, Visit]]:
        return deque(maxlen=MAX_WAYPOINTS)

    def explain(self, waypoint: Waypoint, failure: Failure) -> str:
        return explain_failure(waypoint, failure, self.navigator.site, self.navigator.pose)

    def _goal_at(self, waypoint: Waypoint) -> MapPose | None:
        return waypoint.resolve(self.navigator.site)

    def _go_to(self, goal: MapPose) -> Moves[Failure | None]:
        return self.navigator.go_to(goal)

    def _wait_for(self, plan: Future[Result]) -> Moves[Result]:
        return self.navigator.wait_for(plan)

    def _distance_m(self, waypoints: list[Waypoint]) -> float:
        """Along the path to the first of some waypoints, and in straight lines from there."""
        navigator = self.navigator
        if not (waypoints and (goal := waypoints[0].resolve(navigator.site))):
            return 0.0
        path_m = navigator.remaining_m if navigator.tracker else 0.0
        return max(path_m, goal.errors(navigator.pose)[0]) + self._lines_m(waypoints)

    def _lines_m(self, waypoints: list[Waypoint]) -> float:
        goals = filter(None, (each.resolve(self.navigator.site) for each in waypoints))
        return sum(math.hypot(b.x - a.x, b.y - a.y) for a, b in pairwise(goals))

    def _drive(self, waypoint: Waypoint, goal: MapPose, legs: int) -> Moves[Failure | None]:
        """One attempt, which keeps `progress` up to date. A goal that moves counts as removed."""
        navigator, site = self.navigator, self.navigator.site
        trip = self._go_to(goal)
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
