"""One attempt to get near a goal: follow the path, and replan as the world turns out otherwise."""

import math
from typing import TYPE_CHECKING

import numpy as np

from qualia_core.state.site import MapPose
from qualia_runners.navigation.interfaces import Failure, Moves
from qualia_runners.navigation.path import Path
from qualia_runners.navigation.path_follower import NEAR_M, PathFollower
from qualia_runners.navigation.path_tracker import PathTracker
from qualia_runners.navigation.plan import Plan

if TYPE_CHECKING:
    from qualia_runners.navigation.navigator import Navigator

BLOCKED_REPLAN_S, REPLAN_S = 0.4, 0.9
STALLED_S, STRAYED_M, ROUGH_PATH_M = 1.5, 0.35, 8.0
SETTLED_PLAN_M = 0.3  # nearer the goal, a new plan would manoeuvre for a few centimetres
DETOUR_M = 3.0  # a shorter one is taken without waiting
SAVING_M = 1.0  # what another way must save, to replace one that is still open
SAME_WAY_M, COMPARED_M = 0.35, 2.0


class Trip(PathFollower):
    def __init__(self, navigator: "Navigator", goal: MapPose) -> None:
        super().__init__(navigator)
        self._goal = goal
        self._planned_s = navigator.now_s if navigator.tracker else -math.inf
        self._map_count = navigator.planner.map_count
        self._departures = navigator.obstacles.departures

    def run(self, *, heeds_alarm: bool) -> Moves[Failure | None]:
        navigator, limit_m, longest_m = self._navigator, math.inf, 0.0
        while navigator.driven_m < limit_m + 2 * longest_m:  # a short trip may need a long detour
            # 1. Advance along the path.
            advanced_m = self._advance()
            if tracker := navigator.tracker:
                if self._is_near_end(tracker):
                    return None
                if navigator.is_over_budget:
                    return Failure.SEARCH_LIMIT
                longest_m = max(longest_m, tracker.remaining_m)
                allowed_m = navigator.driven_m + 10 * tracker.remaining_m + 100
                limit_m = math.inf if tracker.plan.is_through_unknown else min(limit_m, allowed_m)

            # 2. Replan. The robot drives on while the planner works.
            if not self._planning and self._is_plan_due():
                self._planning, self._planned_s = navigator.plan(self._goal), navigator.now_s
                self._map_count = navigator.planner.map_count
                self._departures = navigator.obstacles.departures
            if self._planning and self._planning.done():
                plan, self._planning = self._planning.result(), None
                if isinstance(plan, Failure):
                    if plan is Failure.GOAL_OFF_MAP:
                        return plan
                    if self._has_waited:
                        return Failure.BLOCKED
                elif self._is_better(plan):
                    navigator.set_path(plan)
                    self._advance()

            # 3. Check the progress, and run the controller.
            if heeds_alarm and navigator.is_alarmed:
                return Failure.STUCK
            if failure := self._check_progress(advanced_m):
                return failure
            yield self._control()
        return Failure.OSCILLATING

    def _is_plan_due(self) -> bool:
        navigator, tracker = self._navigator, self._navigator.tracker
        age_s = navigator.now_s - self._planned_s
        if navigator.is_blocked or not tracker:
            return age_s >= BLOCKED_REPLAN_S
        has_new_map = navigator.planner.map_count != self._map_count
        return age_s >= REPLAN_S and (
            (has_new_map and tracker.plan.may_hide_walls and tracker.remaining_m > SETTLED_PLAN_M)
            or self._may_cut_short(tracker)
            or self._has_strayed(tracker)
            or (self._short_m(tracker.path) > NEAR_M / 2 and tracker.remaining_m > SETTLED_PLAN_M)
            or self._is_spent(tracker)
        )

    def _may_cut_short(self, tracker: PathTracker) -> bool:
        """Whether the robot is going a long way round, and has seen an obstacle go."""
        straight_m = math.dist(self._navigator.pose[:2], tracker.path.points[-1])
        has_gone = self._navigator.obstacles.departures != self._departures
        return has_gone and tracker.remaining_m > straight_m + DETOUR_M

    def _short_m(self, path: Path) -> float:
        """A path ends short if something was on the goal, which may since have left."""
        return math.dist(path.points[-1], (self._goal.x, self._goal.y))

    def _has_strayed(self, tracker: PathTracker) -> bool:
        return math.dist(self._navigator.pose[:2], tracker.path.points[tracker.index]) > STRAYED_M

    def _is_spent(self, tracker: PathTracker) -> bool:
        """Whether the robot has stalled on this plan, or is near the end of its detailed part.

        So is a plan that was made for another clearance.
        """
        clearance_m = self._navigator.settings.navigation.clearance_m
        if tracker.plan.costmap.request.inflation_m != clearance_m:
            return tracker.remaining_m > SETTLED_PLAN_M or self._progress.still_s > STALLED_S
        is_rough_ahead = tracker.plan.valid_m - tracker.along_m < ROUGH_PATH_M
        return is_rough_ahead or self._progress.still_s > STALLED_S

    def _is_better(self, plan: Plan) -> bool:
        """A long detour is taken only after waiting, and an open way is not left lightly."""
        if not (old := self._navigator.tracker) or self._has_waited:
            return True
        if self._navigator.is_blocked:
            return old.plan.is_through_unknown or plan.path.length_m < old.remaining_m + DETOUR_M
        if self._short_m(plan.path) < self._short_m(old.path) - NEAR_M / 2:
            return True
        if self._is_spent(old) or self._has_strayed(old) or _is_same_way(plan, old):
            return True
        return PathTracker(plan).cost_on(plan.costmap) < old.cost_on(plan.costmap) - SAVING_M


def _is_same_way(plan: Plan, old: PathTracker) -> bool:
    new, path = plan.path, old.path
    if new.directions[0] != path.directions[old.index]:
        return False
    start, rest = new.points[new.along_m < COMPARED_M], path.points[old.index :]
    rest = rest[path.along_m[old.index :] < old.along_m + 2 * COMPARED_M]
    return bool(np.linalg.norm(start[:, None] - rest, axis=2).min(axis=1).max() < SAME_WAY_M)
