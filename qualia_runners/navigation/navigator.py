"""Drives the robot to one goal: plans, follows the path, replans round obstacles, and recovers.

Its actions are generators, which yield one velocity for each call of `update`. Their timeouts run
on the clock that `update` is given.
"""

import math
from concurrent.futures import Future

import numpy as np

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import NS_PER_S, REST, Pose2, Velocity, wrap
from qualia_core.sensors.scans import Scan
from qualia_core.settings import Settings
from qualia_core.state.site import MapPose, Site
from qualia_runners.navigation.controllers.pure_pursuit import rotate_in_place
from qualia_runners.navigation.costmap import MARGIN_M
from qualia_runners.navigation.interfaces import Failure, Moves, Result
from qualia_runners.navigation.obstacle_tracker import ObstacleTracker, map_clearance_m
from qualia_runners.navigation.path import Path, no_points
from qualia_runners.navigation.path_tracker import PathTracker
from qualia_runners.navigation.planner_server import Plan, PlannerServer, Situation
from qualia_runners.navigation.plugins import load_controller
from qualia_runners.navigation.progress_checker import ProgressChecker
from qualia_runners.navigation.recoveries import DrivenTrack, recover
from qualia_runners.navigation.robot_state import RobotState

ARRIVED_M = 0.1
STAND_OFF_M = 0.35  # from where the path is blocked
REPLAN_S = 0.5
BLOCKED_TIMEOUT_S = 4.0  # for whatever blocks the path to move on
DETOUR_M = 3.0  # a shorter one is taken without waiting
ALARM_S = 0.5


class Navigator:
    """It plans on a thread with `background`, and otherwise in the control loop, repeatably."""

    def __init__(self, settings: Settings, risk: BeliefRisk, *, background: bool = False) -> None:
        self.settings, self.risk = settings, risk
        self.footprint = Footprint(settings.robot)
        self.planner = PlannerServer(settings, background=background)
        self.pose, self.velocity = Pose2(), REST
        self.scan: Scan | None = None
        self.now_s = self.driven_m = 0.0
        self.obstacles, self.track = ObstacleTracker(), DrivenTrack()
        self.is_blocked = False
        """Whether the robot is waiting for an obstacle, or recovering."""
        self.turning_s = 3 + 3 * math.pi / settings.robot.max_turn_radps
        """Long enough for a half turn, even if the guard slows it."""
        self._controller = load_controller(settings)
        self._tracker: PathTracker | None = None
        self._lidar_range_m, self._alarm_s = math.inf, -math.inf

    @property
    def grid(self) -> Grid:
        return self.planner.grid

    @property
    def site(self) -> Site:
        return self.planner.site

    @property
    def path(self) -> Path | None:
        return self._tracker.path if self._tracker else None

    @property
    def remaining_m(self) -> float:
        return self._tracker.remaining_m if self._tracker else math.inf

    @property
    def can_rotate(self) -> bool:
        """Whether the footprint has room to rotate here. A circle always has."""
        if not self.settings.robot.footprint:
            return True
        needed_m = self.footprint.reach_m + MARGIN_M
        scanned_m = np.hypot(*(self.obstacles.hits - self.pose[:2]).T).min(initial=math.inf)
        return bool(min(scanned_m, map_clearance_m(self.pose, self.grid, needed_m)) >= needed_m)

    def on_alarm(self) -> None:
        """The world model reports that the robot is stuck. That can only start a recovery."""
        self._alarm_s = self.now_s

    def update(self, now_ns: int, state: RobotState) -> None:
        pose, velocity, scan = state.map_from_base, state.velocity, state.scan
        self.driven_m += self.pose.distance_m(pose)
        self.now_s, self.pose, self.velocity, self.scan = now_ns / NS_PER_S, pose, velocity, scan
        self.track.add(pose)
        if scan:
            self._lidar_range_m = scan.range_max_m
            self.obstacles.update(scan, pose, self.grid, now_ns)

    def situation(self, *, ignore_dynamic: bool = False) -> Situation:
        """What the planner needs to know of this moment."""
        obstacles = no_points() if ignore_dynamic else self.obstacles.occupied()
        cleared = self.obstacles.movable() if ignore_dynamic else self.obstacles.cleared()
        return Situation(self.pose, self.risk, obstacles, cleared, self._lidar_range_m)

    def plan(self, goal: MapPose, *, ignore_dynamic: bool = False) -> Future[Plan | Failure]:
        return self.planner.plan(self.situation(ignore_dynamic=ignore_dynamic), goal)

    def set_path(self, plan: Plan | Failure | None) -> None:
        self._tracker = PathTracker(plan.path, plan.costmap) if isinstance(plan, Plan) else None

    def go_to(self, goal: MapPose) -> Moves[Failure | None]:
        """Drive to a goal's position, along the path that is set, if any. It recovers once."""
        failure = yield from self._drive(goal, may_recover=True)
        if failure is Failure.STUCK:
            self.set_path(None)
            self.is_blocked = True
            yield from recover(self)
            failure = yield from self._drive(goal)
        self.set_path(None)
        self.is_blocked = False
        return failure

    def turn(self, angle: float) -> Moves[None]:
        """Rotate in place through an angle. It times out if the robot cannot turn."""
        deadline_s = self.now_s + self.turning_s * max(abs(angle) / math.pi, 0.5)
        while abs(angle) > 0.15 and self.now_s < deadline_s:
            yaw = self.pose.yaw
            yield rotate_in_place(angle, self.settings.robot)
            angle -= wrap(self.pose.yaw - yaw)

    def wait(self, duration_s: float) -> Moves[None]:
        until_s = self.now_s + duration_s
        while self.now_s < until_s:
            yield REST

    def wait_for(self, future: Future[Result]) -> Moves[Result]:
        while not future.done():
            yield REST
        return future.result()

    def _drive(self, goal: MapPose, *, may_recover: bool = False) -> Moves[Failure | None]:
        progress = ProgressChecker(self.pose, self.now_s, self.turning_s)
        limit_m, clear_s, replan_s = math.inf, self.now_s, -math.inf
        planning: Future[Plan | Failure] | None = None
        while self.driven_m < limit_m:
            # 1. Advance along the path, and check the goal.
            clear_m = self._advance()
            if self._tracker:
                limit_m = min(limit_m, self.driven_m + 10 * self._tracker.remaining_m + 100)
                if self._has_arrived(self._tracker):
                    return None

            # 2. Replan while the path is blocked, or there is none.
            self.is_blocked = clear_m < math.inf
            if not self.is_blocked:
                clear_s = self.now_s
            elif not planning and self.now_s >= replan_s:
                planning, replan_s = self.plan(goal), self.now_s + REPLAN_S

            # 3. Take a short detour immediately, and a long one only after waiting.
            if planning and planning.done():
                plan, planning = planning.result(), None
                timed_out = self.now_s - clear_s > BLOCKED_TIMEOUT_S
                if isinstance(plan, Failure):
                    if timed_out:
                        return Failure.BLOCKED
                elif timed_out or plan.path.length_m < self.remaining_m + DETOUR_M:
                    self.set_path(plan)
                    clear_m = self._advance()

            # 4. Run the controller, and check that the robot makes progress.
            command = self._control(clear_m)
            alarmed = may_recover and self.now_s - self._alarm_s < ALARM_S
            if alarmed or progress.is_stuck(self.pose, self.now_s, command):
                return Failure.STUCK
            yield command
        return Failure.OSCILLATING

    def _advance(self) -> float:
        """Returns how far the path is clear."""
        if not self._tracker:
            return 0.0
        self._tracker.update(self.pose)
        return self._tracker.clear_for_m(self.obstacles.hits)

    def _has_arrived(self, tracker: PathTracker) -> bool:
        ahead_m, aside_m, _ = self.pose.inverse() @ Pose2(*tracker.path.points[-1])
        near = math.hypot(ahead_m, aside_m) < ARRIVED_M and tracker.remaining_m < 3 * ARRIVED_M
        return near and (self.can_rotate or ahead_m < max(abs(aside_m), ARRIVED_M / 3))

    def _control(self, clear_m: float) -> Velocity:
        if not self._tracker:
            return REST
        request = self._tracker.control_request(self.pose, self.velocity, self.obstacles.hits)
        command = self._controller.compute_velocity(request)
        stopping_m = STAND_OFF_M + self.velocity.linear_mps**2 / self.settings.robot.max_accel_mps2
        return REST if clear_m < stopping_m and command.linear_mps else command
