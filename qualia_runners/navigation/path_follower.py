"""Follows the navigator's path with its controller, and notices a blockage or a stall."""

import math
from concurrent.futures import Future
from typing import TYPE_CHECKING

import numpy as np

from qualia_core.geometry.pose import REST, Floats, Velocity
from qualia_runners.navigation.interfaces import ControlRequest, Failure, Moves, Result
from qualia_runners.navigation.path import STAND_OFF_M
from qualia_runners.navigation.path_tracker import PathTracker
from qualia_runners.navigation.plan import Plan
from qualia_runners.navigation.progress_checker import ProgressChecker
from qualia_runners.navigation.robot_state import are_moving

if TYPE_CHECKING:
    from qualia_runners.navigation.navigator import Navigator

NEAR_M = 0.12
BLOCKED_TIMEOUT_S = 4.0  # for whatever blocks the path to move on
YIELDING_M, YIELDING_TIMEOUT_S = 1.5, 30.0


class PathFollower:
    def __init__(self, navigator: "Navigator") -> None:
        self._navigator, now_s = navigator, navigator.now_s
        self._progress = ProgressChecker(navigator.pose, now_s, navigator.turning_s)
        self._planning: Future[Plan | Failure] | None = None
        self._clear_s = self._advanced_s = now_s
        self._clear_m, self._yielded_s = 0.0, -math.inf

    def drive_until(self, future: Future[Result]) -> Moves[Result]:
        """Keep to what is left of the path, if there is one, until a job is done."""
        while not future.done():
            self._advance()
            tracker = self._navigator.tracker
            yield REST if tracker and self._is_near_end(tracker) else self._control()
        return future.result()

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
        remembered = navigator.surroundings.remembered
        if navigator.controller.avoids_obstacles:
            return np.vstack((points[~are_moving(points, navigator.moving)], remembered))
        near = navigator.surroundings.points
        return np.vstack((points, near[are_moving(near, navigator.moving)], remembered))

    def _is_near_end(self, tracker: PathTracker) -> bool:
        path = tracker.path
        is_last = path.next_stop(tracker.index) >= path.arrival_index
        near = math.dist(self._navigator.pose[:2], path.points[-1]) < NEAR_M
        return is_last and near and tracker.remaining_m < 2 * NEAR_M

    def _check_progress(self, advanced_m: float) -> Failure | None:
        """A robot that waits for a blockage to clear, or gives way to people, is not stuck."""
        navigator, pose = self._navigator, self._navigator.pose
        self._progress.turning_s = navigator.turning_s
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
            max_speed_mps=navigator.speed_limit.mps,
        )
        command = surroundings.limited(navigator.control(request))
        if navigator.controller.avoids_obstacles or not command.linear_mps:
            return command
        stopping_m = STAND_OFF_M + velocity.linear_mps**2 / navigator.settings.robot.max_accel_mps2
        return REST if self._clear_m < stopping_m else command
