"""Drives straight, or turns in place, by an amount that odometry measures.

The base's delay and lag are not known. So, as in a Smith predictor, the move counts the motion that
it has commanded and not yet measured. It then comes to rest, measures again, and corrects.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from qualia_core.geometry.pose import REST, Floats, Pose2, Velocity
from qualia_runners.navigation.arrival import settle
from qualia_runners.navigation.controllers.pure_pursuit import MIN_VELOCITY
from qualia_runners.navigation.interfaces import Failure, Moves
from qualia_runners.navigation.tolerances import SLOWEST
from qualia_runners.safety.collision_checker import MARGIN_M
from qualia_runners.safety.keep_out import KeepOut
from qualia_runners.safety.seen_floor import could_drive

if TYPE_CHECKING:
    from qualia_runners.navigation.navigator import Navigator

ATTEMPTS = 5
GAIN, BRAKING = 2.5, 0.4  # per second, and as a fraction of the acceleration limit
MAX_LAG_S = 0.8  # beyond `robot.latency_s`
DEAD_BAND_S, STALLED_S, BLOCKED_S = 1.0, 2.5, 0.5
SWEEP_STEP_M, NOISE_M = 0.02, 0.01


class Axis(NamedTuple):
    """Its figures are in metres or in radians."""

    unit: Velocity
    aim: float
    """A larger error is corrected."""
    tolerance: float
    """A larger error, if it cannot be corrected, is a failure."""
    moved: float
    """Less than this is no sign of motion."""
    lead: float
    """How much faster than the base a command may be. The guard latches a fault on far more."""

    def part(self, velocity: Velocity) -> float:
        return velocity.linear_mps if self.unit.linear_mps else velocity.angular_radps


STRAIGHT = Axis(Velocity(1.0, 0.0), aim=0.01, tolerance=0.05, moved=0.002, lead=0.25)
IN_PLACE = Axis(Velocity(0.0, 1.0), aim=0.025, tolerance=0.1, moved=0.01, lead=0.7)


class MeasuredMove:
    """`run` may be called again, and continues with what is left."""

    def __init__(
        self, navigator: "Navigator", axis: Axis, amount: float, speed: float = math.inf
    ) -> None:
        self._navigator, self._axis, self.amount = navigator, axis, amount
        self.done = 0.0
        self.has_started = False
        self._speed, self._least = speed, min(speed, axis.part(SLOWEST))
        self._pending = self._command = 0.0  # along the axis
        self._odom_from_base, self._measured_s = navigator.odom_from_base, navigator.now_s
        self._period_s = 0.1
        self._keep_out = KeepOut(navigator.site)

    def run(self) -> Moves[Failure | None]:
        # 1. Come to rest. Of the motion since an interruption, only the coasting counts.
        navigator, axis = self._navigator, self._axis
        self._keep_out = KeepOut(navigator.site)
        if not (yield from settle(navigator)):
            return Failure.NOT_AT_REST
        low, high = sorted((0.0, self._pending + self._command * MAX_LAG_S))
        self.done += min(max(self._step(), low), high)

        # 2. Move, come to rest, and correct what is left.
        failure = None
        for _ in range(ATTEMPTS):
            if failure or (self.has_started and abs(self.amount - self.done) <= axis.aim):
                break
            before, self.has_started = self.done, True
            failure = yield from self._move()
            if not (yield from self._settle()):
                return Failure.NOT_AT_REST
            is_short = abs(self.amount - self.done) > axis.aim
            if is_short and abs(self.done - before) < axis.moved and not self._speed_up():
                failure = failure or self._why_stalled()

        # 3. It need not have been able to make a small correction.
        if failure and abs(self.done) < abs(self.amount) - min(2 * axis.aim, abs(self.amount) / 2):
            return failure
        return Failure.OFF_GOAL if abs(self.amount - self.done) > axis.tolerance else None

    def _move(self) -> Moves[Failure | None]:
        navigator, axis = self._navigator, self._axis
        sign = math.copysign(1, self.amount - self.done)
        self._pending = self._command = 0.0
        mark, moved_s, clear_s, tried_s = self.done, *[navigator.now_s] * 3
        while True:
            # 1. Stop when the commands so far will cover the distance.
            left = sign * (self.amount - self.done - self._pending)
            is_underway = self._command or self._pending
            if is_underway and left < self._least * self._period_s / 2:
                return None

            # 2. Give up if the way is blocked, or the base does not move even past its dead band.
            now_s, latency_s = navigator.now_s, navigator.settings.robot.latency_s
            if not self._is_blocked(sign, self._margin_m()):
                clear_s = now_s
            elif now_s - clear_s > BLOCKED_S:
                return Failure.BLOCKED
            if sign * (self.done - mark) > min(axis.moved, self._least * DEAD_BAND_S / 2):
                mark, moved_s, tried_s = self.done, now_s, now_s
            if now_s - tried_s > DEAD_BAND_S + latency_s and self._speed_up():
                self._pending, tried_s = 0.0, now_s
            if (
                now_s - moved_s > STALLED_S + latency_s
                and now_s - tried_s > DEAD_BAND_S + latency_s
            ):
                return self._why_stalled()

            # 3. Command the next step.
            self._command = sign * self._next_speed(sign, left) if clear_s == now_s else 0.0
            yield axis.unit.scaled(self._command) if self._command else REST
            self._measure()

    def _settle(self) -> Moves[bool]:
        self._command, waiting = 0.0, settle(self._navigator)
        while True:
            try:
                yield next(waiting)
            except StopIteration as end:
                self._pending = 0.0
                return bool(end.value)
            self._measure()

    @property
    def _acceleration(self) -> float:
        robot = self._navigator.settings.robot
        return self._axis.part(Velocity(robot.max_accel_mps2, robot.max_turn_accel_radps2))

    def _next_speed(self, sign: float, left: float) -> float:
        navigator, axis, robot = self._navigator, self._axis, self._navigator.settings.robot
        linear_mps = min(robot.max_speed_mps, navigator.speed_limit.mps)
        if sign < 0:
            linear_mps = min(linear_mps, navigator.surroundings.max_reverse_mps)
        speed = min(
            self._speed,
            GAIN * left,
            math.sqrt(2 * BRAKING * self._acceleration * max(left, 0)),
            abs(self._command) + self._acceleration * self._period_s,
            abs(axis.part(navigator.velocity)) + axis.lead,
        )
        return min(max(speed, self._least), axis.part(Velocity(linear_mps, robot.max_turn_radps)))

    def _speed_up(self) -> bool:
        """Raise the least speed past a larger dead band, if that is worth a try."""
        speeds = (self._axis.part(each) for each in (SLOWEST, MIN_VELOCITY))
        faster = [each for each in speeds if each > max(self._least, abs(self._command))]
        self._least = min(faster, default=self._least)
        return bool(faster)

    def _step(self) -> float:
        """The motion along the axis since the last call."""
        navigator, last = self._navigator, self._odom_from_base
        self._odom_from_base, self._measured_s = navigator.odom_from_base, navigator.now_s
        ahead_m, _, turn = last.inverse() @ navigator.odom_from_base
        return self._axis.part(Velocity(ahead_m, turn))

    def _measure(self) -> None:
        navigator, robot = self._navigator, self._navigator.settings.robot
        elapsed_s, speed = navigator.now_s - self._measured_s, self._axis.part(navigator.velocity)
        is_continuous = could_drive(
            robot, self._odom_from_base, navigator.odom_from_base, elapsed_s
        )
        step = self._step()
        if not is_continuous:  # odometry has been reset
            step = speed * elapsed_s
        self.done += step
        self._period_s = elapsed_s or self._period_s
        # The guard, or the base's own gain, may change a command. So bound what is still to come.
        lag_s = robot.latency_s + MAX_LAG_S
        bounds = speed * robot.latency_s / 2, speed * lag_s, self._command * lag_s
        pending = self._pending + self._command * elapsed_s - step
        self._pending = min(max(pending, min(bounds)), max(bounds))

    def _why_stalled(self) -> Failure:
        navigator, sign = self._navigator, math.copysign(1, self.amount - self.done)
        is_held = self._is_blocked(sign, 2 * MARGIN_M) or navigator.site.zone_at(
            *navigator.pose[:2]
        )
        return Failure.BLOCKED if is_held else Failure.STUCK

    def _margin_m(self) -> float:
        """As the guard does, let a robot that is already within the margin keep its distance."""
        footprint = self._navigator.footprint
        points = self._points_within(footprint.reach_m + MARGIN_M)
        return max(float(footprint.gap_m(*points.T).min(initial=MARGIN_M)), 2 * NOISE_M)

    def _is_blocked(self, sign: float, margin_m: float) -> bool:
        """Whether the footprint would close to within a margin of something, before it stopped."""
        navigator, axis, footprint = self._navigator, self._axis, self._navigator.footprint
        if sign * axis.unit.linear_mps < 0 and not navigator.surroundings.max_reverse_mps:
            return True
        swept_m = axis.part(Velocity(1.0, footprint.reach_m))  # for each unit along the axis
        speed = abs(axis.part(navigator.velocity))
        stopping = speed * navigator.settings.robot.latency_s + speed**2 / self._acceleration / 2
        ahead = min(abs(self.amount - self.done), stopping + margin_m / swept_m)
        amounts = np.linspace(0, sign * ahead, 2 + int(ahead * swept_m / SWEEP_STEP_M))
        points = self._points_within(footprint.reach_m + ahead * axis.unit.linear_mps + margin_m)
        poses = [Pose2(amount * axis.unit[0], 0.0, amount * axis.unit[1]) for amount in amounts]
        gaps_m = np.array([footprint.gap_m(*pose.inverse().apply(points).T) for pose in poses])
        return bool((gaps_m < np.minimum(gaps_m[0], margin_m) - NOISE_M).any())

    def _points_within(self, radius_m: float) -> Floats:
        """Obstacles and the outlines of zones, in the base's frame."""
        pose = self._navigator.pose
        points = pose.inverse().apply(self._navigator.surroundings.points)
        if self._keep_out:
            points = np.vstack((points, self._keep_out.fence(pose, radius_m)[0]))
        near: Floats = points[np.hypot(*points.T) < radius_m]
        return near
