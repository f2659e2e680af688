"""One attempt to get near a goal: follow the path, and replan as the world turns out otherwise."""

import math
from concurrent.futures import Future
from typing import TYPE_CHECKING

import numpy as np

from qualia_core.geometry.pose import REST, Floats, Velocity
from qualia_core.state.site import MapPose
from qualia_runners.navigation.interfaces import ControlRequest, Failure, Moves
from qualia_runners.navigation.path import STAND_OFF_M, Path
from qualia_runners.navigation.path_tracker import PathTracker
from qualia_runners.navigation.plan import Plan
from qualia_runners.navigation.progress_checker import ProgressChecker
from qualia_runners.navigation.robot_state import are_moving

if TYPE_CHECKING:
    from qualia_runners.navigation.navigator import Navigator

NEAR_M = 0.12
BLOCKED_REPLAN_S, REPLAN_S = 0.4, 0.9
STALLED_S, STRAYED_M, ROUGH_PATH_M = 1.5, 0.35, 8.0
BLOCKED_TIMEOUT_S = 4.0  # for whatever blocks the path to move on
SETTLED_PLAN_M = 0.3  # nearer the goal, a new plan would manoeuvre for a few centimetres
DETOUR_M = 3.0  # a shorter one is taken without waiting
SAVING_M = 1.0  # what another way must save, to replace one that is still open
SAME_WAY_M, COMPARED_M = 0.35, 2.0
YIELDING_M, YIELDING_TIMEOUT_S = 1.5, 30.0


class Trip:
    def __init__(self, navigator: "Navigator", goal: MapPose) -> None:
        self._navigator, self._goal = navigator, goal
        now_s = navigator.now_s
        self._progress = ProgressChecker(navigator.pose, now_s, navigator.turning_s)
        self._planning: Future[Plan | Failure] | None = None
        self._planned_s = now_s if navigator.tracker else -math.inf
        self._map_count = navigator.planner.map_count
        self._departures = navigator.obstacles.departures
        self._clear_s = self._advanced_s = now_s
        self._clear_m, self._yielded_s = 0.0, -math.inf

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

    @property
    def _has_waited(self) -> bool:
        return self._navigator.now_s - self._clear_s > BLOCKED_TIMEOUT_S

    def _advance(self) -> float:
        navigator, advanced_m, self._clear_m = self._navigator, 0.0, 0.0
        if tracker := navigator.tracker:
            advanced_m = tracker.update(navigator.pose)
            self._clear_m = tracker.clear_for_m(self._blockers())
        navigator.is_blocked = self._clear_m < math.inf
        if not navigator.is_blocked:
            self._clear_s = navigator.now_s
        return advanced_m

    def _blockers(self) -> Floats:
        """Obstacles as the planner has them, or else a new plan would be blocked like the old."""
        navigator, obstacles = self._navigator, self._navigator.obstacles
        points = np.vstack((obstacles.mapped, obstacles.occupied(), navigator.passages.barriers))
        if navigator.controller.avoids_obstacles:
            return points[~are_moving(points, navigator.moving)]
        near = navigator.surroundings.points
        return np.vstack((points, near[are_moving(near, navigator.moving)]))

    def _is_near_end(self, tracker: PathTracker) -> bool:
        path = tracker.path
        is_last = path.next_stop(tracker.index) >= path.arrival_index
        near = math.dist(self._navigator.pose[:2], path.points[-1]) < NEAR_M
        return is_last and near and tracker.remaining_m < 2 * NEAR_M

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
        """Whether the robot has stalled on this plan, or is near the end of its detailed part."""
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

    def _check_progress(self, advanced_m: float) -> Failure | None:
        """A robot that waits for a blockage to clear, or gives way to people, is not stuck."""
        navigator, pose = self._navigator, self._navigator.pose
        self._progress.update(pose, navigator.now_s, advanced_m)
        if advanced_m:
            self._advanced_s = navigator.now_s
        reach_m = navigator.footprint.reach_m + YIELDING_M
        if any(math.dist(pose[:2], each.position) < reach_m for each in navigator.moving):
            self._yielded_s = navigator.now_s
        awaits_plan = self._planning and (navigator.is_blocked or not navigator.tracker)
        if awaits_plan or not self._progress.is_stuck:
            return None
        is_yielding = navigator.now_s - self._yielded_s < BLOCKED_TIMEOUT_S
        if not is_yielding and (self._has_waited or not navigator.is_blocked):
            return Failure.STUCK
        self._progress.reset(pose, navigator.now_s)
        return Failure.BLOCKED if navigator.now_s - self._advanced_s > YIELDING_TIMEOUT_S else None

    def _control(self) -> Velocity:
        navigator, tracker = self._navigator, self._navigator.tracker
        if not tracker:
            return REST
        velocity, surroundings = navigator.velocity, navigator.surroundings
        request = ControlRequest(
            path=tracker.path,
            index=tracker.index,
            pose=navigator.pose,
            velocity=velocity,
            costmap=tracker.plan.costmap,
            obstacles=surroundings.points,
            moving=navigator.moving,
            clear_m=self._clear_m,
            max_reverse_mps=surroundings.max_reverse_mps,
            belief_risk=navigator.risk,
            time_s=navigator.now_s,
        )
        command = surroundings.limited(navigator.controller.compute_velocity(request))
        if navigator.controller.avoids_obstacles or not command.linear_mps:
            return command
        stopping_m = STAND_OFF_M + velocity.linear_mps**2 / navigator.settings.robot.max_accel_mps2
        return REST if self._clear_m < stopping_m else command


def _is_same_way(plan: Plan, old: PathTracker) -> bool:
    new, path = plan.path, old.path
    if new.directions[0] != path.directions[old.index]:
        return False
    start, rest = new.points[new.along_m < COMPARED_M], path.points[old.index :]
    rest = rest[path.along_m[old.index :] < old.along_m + 2 * COMPARED_M]
    return bool(np.linalg.norm(start[:, None] - rest, axis=2).min(axis=1).max() < SAME_WAY_M)
