"""Takes the robot to one point: plans, follows, waits for or goes round what moves, recovers.

A trip is a generator. It yields one velocity for each call of `observe`, and returns why it
failed, or "" on arrival. Its timeouts run on the clock that `observe` is given.
"""

import math
from collections.abc import Generator
from concurrent.futures import Future
from typing import TypeVar

import numpy as np

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import NS_PER_S, Floats, Pose2, Velocity, wrap
from qualia_core.sensors.scans import Scan
from qualia_core.settings.robot import Robot
from qualia_runners.navigation.backtrack import Backtrack, DrivenPath
from qualia_runners.navigation.controllers.pure_pursuit import (
    CRAWL,
    PurePursuitController,
    turn_on_the_spot,
)
from qualia_runners.navigation.costmap import MARGIN_M
from qualia_runners.navigation.layers.landmarks import Landmarks
from qualia_runners.navigation.layers.obstacles import ObstacleLayer, mapped_room_m
from qualia_runners.navigation.planners.dijkstra import Planner, PlanRequest, no_points
from qualia_runners.navigation.planners.smoother import lengths_m
from qualia_runners.navigation.worker import Worker

Result = TypeVar("Result")
Moves = Generator[Velocity, None, Result]

REST = Velocity()
ARRIVED_M = 0.1
STAND_OFF_M = 0.35  # from where the path is cut
REPLAN_S = 0.5
TIMEOUT_S = 4.0  # for whatever cuts the path to move on
DETOUR_M = 3.0  # a shorter one is taken without waiting
PROGRESS_M, PROGRESS_RAD = 0.15, 0.2
PUSHING_S = 4.5
ESCAPE_M = 0.3
ALARM_S = 0.5

BLOCKED, STUCK, WANDERING = "the way is blocked", "stuck", "the way keeps changing"


class ProgressChecker:
    """Notices a robot that stays in one spot: soon if it does not do as asked, later if it does."""

    def __init__(self, pose: Pose2, now_s: float, turning_s: float) -> None:
        self._anchor, self._moved_s, self._pushing_since_s = pose, now_s, now_s
        self._yaw = pose.yaw
        self._limit_s = turning_s + TIMEOUT_S

    def has_stalled(self, pose: Pose2, now_s: float, request: Velocity) -> bool:
        if self._anchor.distance_m(pose) > PROGRESS_M:
            self._anchor, self._moved_s, self._pushing_since_s = pose, now_s, now_s
        turning = not request.linear_mps and abs(wrap(pose.yaw - self._yaw)) > PROGRESS_RAD
        if turning or request == REST:
            self._yaw, self._pushing_since_s = pose.yaw, now_s
        return now_s - self._pushing_since_s > PUSHING_S or now_s - self._moved_s > self._limit_s


class Navigator:
    def __init__(self, robot: Robot, risk: BeliefRisk, worker: Worker) -> None:
        self.risk = risk
        self.grid = Grid(np.empty((0, 0), np.int8), 0.05, (0.0, 0.0))
        self.walls: Grid | None = None
        """The map without the zones that `grid` shows as walls, if there are any."""
        self.obstacles = ObstacleLayer()
        self._lidar_range_m = math.inf
        self.pose = Pose2()
        self.now_s = self.driven_m = 0.0
        self.waiting = False
        """Whether the trip is dealing with something in its way."""
        self._alarm_s = -math.inf
        self._robot = robot
        self._footprint = Footprint(robot)
        self._worker = worker
        self._velocity = REST
        self._track = DrivenPath()
        self._follower: PurePursuitController | None = None
        # Long enough to turn about at the pace that a wary guard allows.
        self._turning_s = 3 + 3 * math.pi / robot.max_turn_radps

    @property
    def path(self) -> Floats | None:
        return self._follower.path if self._follower else None

    @property
    def remaining_m(self) -> float:
        return self._follower.remaining_m if self._follower else math.inf

    @property
    def may_turn_about(self) -> bool:
        """Whether the body has room to swing round here. A disc always has."""
        if not self._robot.footprint:
            return True
        room_m = np.hypot(*(self.obstacles.hits - self.pose[:2]).T).min(initial=math.inf)
        room_m = min(
            room_m, mapped_room_m(self.pose, self.grid, self._footprint.reach_m + MARGIN_M)
        )
        return bool(room_m >= self._footprint.reach_m + MARGIN_M)

    def observe(
        self, now_ns: int, map_from_base: Pose2, velocity: Velocity, scan: Scan | None
    ) -> None:
        self.driven_m += self.pose.distance_m(map_from_base)
        self.now_s, self.pose, self._velocity = now_ns / NS_PER_S, map_from_base, velocity
        self._track.add(map_from_base)
        if scan:
            self._lidar_range_m = scan.range_max_m
            self.obstacles.update(scan, map_from_base, self.grid, now_ns)

    def alarm(self) -> None:
        """A world model says that the robot is held back. That can start a recovery, no more."""
        self._alarm_s = self.now_s

    def request(self, *, hopeful: bool = False) -> PlanRequest:
        """The planner request as things stand or, if hopeful, with all that may move gone."""
        obstacles = self.obstacles
        solid = no_points() if hopeful else obstacles.solid()
        gone = obstacles.movable() if hopeful else obstacles.gone()
        landmarks = Landmarks(self.walls or self.grid, self._lidar_range_m)
        return PlanRequest(self.grid, self.pose, self._footprint, self.risk, solid, gone, landmarks)

    def take(self, path: Floats | None) -> None:
        """Follow this path from now on."""
        self._follower = (
            None if path is None else PurePursuitController(path, self._robot, self._footprint)
        )

    def go_to(self, goal: Floats) -> Moves[str]:
        """Drive to a goal, by the path already taken if there is one. Stuck, it recovers once."""
        failure = yield from self._drive(goal, may_recover=True)
        if failure == STUCK:
            self.take(None)
            self.waiting = True
            yield from self._recover()
            failure = yield from self._drive(goal)
        self.take(None)
        self.waiting = False
        return failure

    def turn(self, angle: float) -> Moves[None]:
        """Turn on the spot through an angle, giving up if the robot is held for long."""
        deadline_s = self.now_s + self._turning_s * max(abs(angle) / math.pi, 0.5)
        while abs(angle) > 0.15 and self.now_s < deadline_s:
            yaw = self.pose.yaw
            yield turn_on_the_spot(angle, self._robot)
            angle -= wrap(self.pose.yaw - yaw)

    def _drive(self, goal: Floats, *, may_recover: bool = False) -> Moves[str]:
        progress = ProgressChecker(self.pose, self.now_s, self._turning_s)
        limit_m = math.inf
        clear_s, replan_s = self.now_s, -math.inf
        replanning: Future[Floats | None] | None = None
        while self.driven_m < limit_m:
            clear_m = self._clear_for_m()
            if self._follower:
                limit_m = min(limit_m, self.driven_m + 10 * self._follower.remaining_m + 100)
                if self._arrived(self._follower):
                    return ""
            self.waiting = clear_m < math.inf
            if not self.waiting:
                clear_s = self.now_s
            elif not replanning and self.now_s >= replan_s:
                replanning, replan_s = self._plan(goal), self.now_s + REPLAN_S
            if replanning and replanning.done():
                path, replanning = replanning.result(), None
                out_of_patience = self.now_s - clear_s > TIMEOUT_S
                if path is None and out_of_patience:
                    return BLOCKED
                if path is not None and (out_of_patience or self._is_short(path)):
                    self.take(path)
                    clear_m = self._clear_for_m()

            request = self._steer(clear_m)
            alarmed = may_recover and self.now_s - self._alarm_s < ALARM_S
            if alarmed or progress.has_stalled(self.pose, self.now_s, request):
                return STUCK
            yield request
        return WANDERING

    def _plan(self, goal: Floats) -> Future[Floats | None]:
        request = self.request()
        return self._worker.submit(lambda: Planner(request).path_to(goal))

    def _clear_for_m(self) -> float:
        if not self._follower:
            return 0.0
        self._follower.track(self.pose)
        return self._follower.clear_for_m(self.obstacles.hits)

    def _arrived(self, follower: PurePursuitController) -> bool:
        ahead_m, aside_m, _ = self.pose.inverse() @ Pose2(*follower.path[-1])
        near = math.hypot(ahead_m, aside_m) < ARRIVED_M and follower.remaining_m < 3 * ARRIVED_M
        return near and (self.may_turn_about or ahead_m < max(abs(aside_m), ARRIVED_M / 3))

    def _is_short(self, path: Floats) -> bool:
        return not self._follower or lengths_m(path)[-1] < self._follower.remaining_m + DETOUR_M

    def _steer(self, clear_m: float) -> Velocity:
        if not self._follower:
            return REST
        velocity = self._follower.steer(self.pose, self._velocity, self.obstacles.hits)
        stopping_m = STAND_OFF_M + self._velocity.linear_mps**2 / self._robot.max_accel_mps2
        return REST if clear_m < stopping_m and velocity.linear_mps else velocity

    def _recover(self) -> Moves[None]:
        """Face the most open way and creep along it.

        Some bases will not back up, so only a robot that has no room to swing round tries to.
        Whatever was ahead is taken to be solid, seen or not, so that the next plan is different.
        """
        reach_m, half_width_m = self._footprint.reach_m, self._footprint.half_width_m
        across = np.linspace(-half_width_m, half_width_m, 9)
        ahead = self.pose.apply(np.column_stack((np.full(9, reach_m + 0.05), across)))
        self.obstacles.feel(ahead, round(self.now_s * NS_PER_S))
        if not self.may_turn_about:
            yield from self._back_out()
            if self.may_turn_about:
                return

        points = self.pose.inverse().apply(np.vstack((self.obstacles.hits, ahead))) @ (1, 1j)
        headings = np.linspace(-math.pi, math.pi, 24, endpoint=False)
        probes = np.exp(1j * headings)[:, None] * np.array([0.3, 0.6, 1]) * ESCAPE_M
        room_m = np.abs(probes[:, :, None] - points).min(axis=2).sum(axis=1)
        heading = self.pose.yaw + float(headings[room_m.argmax()])
        yield from self.turn(wrap(heading - self.pose.yaw))
        yield from self._creep()

    def _back_out(self) -> Moves[None]:
        """Reverse the way that the robot came, until it can turn about or is held."""
        retreat = Backtrack(self._track, self._robot)
        yield from self.turn(wrap(retreat.yaw - self.pose.yaw))
        progress = ProgressChecker(self.pose, self.now_s, self._turning_s)
        while not self.may_turn_about and (request := retreat.steer(self.pose, self._velocity)):
            if progress.has_stalled(self.pose, self.now_s, request):
                return
            yield request

    def _creep(self) -> Moves[None]:
        start, deadline_s = self.pose, self.now_s + 2 * ESCAPE_M / CRAWL.linear_mps
        while start.distance_m(self.pose) < ESCAPE_M and self.now_s < deadline_s:
            yield Velocity(1.5 * CRAWL.linear_mps, 0.0)
