"""The last centimetres: onto the end of the path, round to the goal's heading, and to rest."""

import math
from typing import TYPE_CHECKING

import numpy as np

from qualia_core.geometry.pose import REST, Pose2, Velocity, wrap
from qualia_core.settings.robot import Robot
from qualia_core.settings.schema import Navigation
from qualia_core.state.site import MapPose
from qualia_runners.navigation.interfaces import Failure, Moves
from qualia_runners.navigation.path import Path
from qualia_runners.navigation.progress_checker import ProgressChecker
from qualia_runners.navigation.tolerances import SLOWEST
from qualia_runners.safety.collision_checker import time_to_rest_s

if TYPE_CHECKING:
    from qualia_runners.navigation.navigator import Navigator

ATTEMPTS = 3
AIM = 0.3  # of a tolerance
CLOSE_M, CLOSE_RAD = 0.008, 0.01  # about half of what one slow command moves
MAX_APPROACH_MPS, APPROACH_GAIN, TURN_GAIN = 0.15, 3.0, 3.0
MAX_STEERING_RAD, STEERING_M = 0.6, 0.1
TURN_BRAKING_RADPS2 = 0.7  # many bases cannot do what their settings say
RUN_UP_M = 0.35
STALLED_S, TIMEOUT_S = 2.5, 15.0
SETTLED_S, SETTLING_TIMEOUT_S = 0.5, 4.0
WHEELS_STILL, BODY_STILL = (0.004, 0.008), (0.012, 0.012)  # metres and radians


class Arrival:
    def __init__(self, navigator: "Navigator", path: Path, goal: MapPose) -> None:
        self._navigator, self._path, self._goal = navigator, path, goal
        self._end, self._haste = Pose2(*path.points[-1]), 1.0

    def run(self) -> Moves[Failure | None]:
        navigator, goal = self._navigator, self._goal
        failure = None
        for attempt in range(ATTEMPTS):
            if not attempt or failure is Failure.OFF_GOAL:
                if attempt and not navigator.can_rotate:
                    yield from self._limited(self._run_up())
                yield from self._limited(self._approach())
            if goal.yaw is not None:
                yield from self._limited(self._face(goal.yaw, as_planned=not attempt))
            if not (yield from settle(navigator)):
                return Failure.NOT_AT_REST
            (off_m, off_rad), settings = goal.errors(navigator.pose), self._settings
            failure = Failure.CANNOT_TURN if off_rad > settings.yaw_goal_tolerance_rad else None
            if off_m > settings.xy_goal_tolerance_m:
                fits = self._end.distance_m(Pose2(goal.x, goal.y)) <= settings.xy_goal_tolerance_m
                failure = Failure.OFF_GOAL if fits else Failure.NO_ROOM
            if failure in (None, Failure.NO_ROOM):
                break
            self._haste /= 3  # it may have overshot
        return failure

    @property
    def _robot(self) -> Robot:
        return self._navigator.settings.robot

    @property
    def _settings(self) -> Navigation:
        return self._navigator.settings.navigation

    @property
    def _pose(self) -> Pose2:
        """Where the robot would come to rest, if it were told to now."""
        pose, velocity = self._navigator.pose, self._navigator.velocity
        braking_s = time_to_rest_s(self._robot, velocity)
        return pose @ velocity.over(self._robot.latency_s + braking_s / 2)

    def _approach(self) -> Moves[None]:
        """Forwards or backwards. It turns in place only for an offset that would matter."""
        navigator, tolerance_m = self._navigator, self._settings.xy_goal_tolerance_m
        sign = 0
        while True:
            ahead_m, left_m, _ = self._pose.inverse() @ self._end
            is_abeam = abs(ahead_m) < CLOSE_M or sign * ahead_m < 0
            is_in_line = abs(left_m) < 2 * AIM * tolerance_m
            if is_abeam and (is_in_line or not navigator.can_rotate):
                return
            backwards = ahead_m < 0 and navigator.surroundings.max_reverse_mps > 0
            if (
                ahead_m < 0
                and not backwards
                and math.hypot(ahead_m, left_m) < 2 * AIM * tolerance_m
            ):
                return
            sign = -1 if backwards else 1
            bearing = math.atan2(sign * left_m, sign * ahead_m)
            can_steer = is_in_line and sign * ahead_m > 0
            if abs(bearing) > MAX_STEERING_RAD and navigator.can_rotate and not can_steer:
                yield from self._rotate(bearing, MAX_STEERING_RAD / 4)
                sign = 0
                continue
            speed = np.clip(
                self._haste * APPROACH_GAIN * abs(ahead_m), SLOWEST.linear_mps, MAX_APPROACH_MPS
            )
            speed = min(float(speed), self._robot.max_speed_mps)
            curvature = 2 * sign * left_m / max(ahead_m**2 + left_m**2, (2 * STEERING_M) ** 2)
            yield Velocity(sign * speed, speed * curvature)

    def _run_up(self) -> Moves[None]:
        """With no room to turn, move off along the way in, onto its line, to approach again."""
        path = self._path
        line = self._end._replace(yaw=float(path.yaws[max(path.arrival_index - 1, 0)]))
        away = -float(path.directions[max(path.arrival_index - 1, 0)])
        while away * (offset := line.inverse() @ self._pose).x < RUN_UP_M:
            target = line @ Pose2(offset.x + away * 2 * STEERING_M)
            left_m = (self._pose.inverse() @ target).y
            speed = away * min(2 * SLOWEST.linear_mps, self._robot.max_speed_mps)
            yield Velocity(speed, speed * 2 * left_m / (2 * STEERING_M) ** 2)

    def _face(self, yaw: float, *, as_planned: bool) -> Moves[None]:
        """A polygon may have room to turn only the long way round, so the plan decides which."""
        angle, path = wrap(yaw - self._pose.yaw), self._path
        if as_planned:
            planned = wrap(np.diff(path.yaws[path.arrival_index :])).sum()
            angle += math.tau * round((planned - angle) / math.tau)
        if abs(angle) > AIM * self._settings.yaw_goal_tolerance_rad:
            yield from self._rotate(angle, CLOSE_RAD)

    def _rotate(self, angle: float, tolerance: float) -> Moves[None]:
        sign = math.copysign(1, angle)
        while sign * angle > tolerance:
            yaw = self._pose.yaw
            rate = min(TURN_GAIN * abs(angle), math.sqrt(2 * TURN_BRAKING_RADPS2 * abs(angle)))
            rate = max(self._haste * rate, SLOWEST.angular_radps)
            yield Velocity(0.0, sign * min(rate, self._robot.max_turn_radps))
            angle -= wrap(self._pose.yaw - yaw)

    def _limited(self, moves: Moves[None]) -> Moves[None]:
        """Give up on a move that the guard, or the base, does not carry out."""
        navigator = self._navigator
        progress = ProgressChecker(navigator.pose, navigator.now_s, navigator.turning_s)
        deadline_s = navigator.now_s + TIMEOUT_S + navigator.turning_s
        for velocity in moves:
            progress.update(navigator.pose, navigator.now_s, 0.0)
            if progress.still_s > STALLED_S or navigator.now_s > deadline_s:
                return
            yield navigator.surroundings.limited(velocity)


def settle(navigator: "Navigator") -> Moves[bool]:
    """Wait until both poses stand still, since a body may skid on after its wheels stop.

    Returns whether odometry's did. The pose in the map may never, if it is noisy.
    """
    wheels, body = navigator.odom_from_base, navigator.pose
    wheels_s = body_s = navigator.now_s + navigator.settings.robot.latency_s
    deadline_s = navigator.now_s + SETTLING_TIMEOUT_S
    while navigator.now_s < min(max(wheels_s, body_s) + SETTLED_S, deadline_s):
        yield REST
        if not wheels.is_near(navigator.odom_from_base, *WHEELS_STILL):
            wheels, wheels_s = navigator.odom_from_base, max(navigator.now_s, wheels_s)
        if not body.is_near(navigator.pose, *BODY_STILL):
            body, body_s = navigator.pose, navigator.now_s
    return navigator.now_s >= wheels_s + SETTLED_S
