"""The collision check: forward simulation, to find the speed that can stop short of every point."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Floats, Pose2, Velocity
from qualia_core.settings.robot import Robot
from qualia_runners.safety.motion_prediction import PredictedState

MARGIN_M = 0.04
MIN_MARGIN_M = 0.01
STEP_M = 0.02  # between the poses at which an arc is checked
MAX_STEPS = 200


class CollisionChecker:
    """For one decision. The points are in the frame of the newest odometry's pose.

    A robot that is already inside the margin may make any move that brings it no nearer.
    """

    def __init__(
        self, robot: Robot, footprint: Footprint, points: Floats, reaction_s: float, range_m: float
    ) -> None:
        self._robot, self._footprint = robot, footprint
        self._points = np.ascontiguousarray(points).view(np.complex128).ravel()
        self._reaction_s, self._range_m = reaction_s, range_m

    @cached_property
    def _margins_m(self) -> Floats:
        margins_m = np.full(len(self._points), MARGIN_M)
        close = (np.abs(self._points) < self._footprint.reach_m + MARGIN_M).nonzero()[0]
        if len(close):
            gaps_m = self._footprint.gap_m(self._points[close].real, self._points[close].imag)
            if gaps_m.min() < MARGIN_M:
                margins_m[:] = max(gaps_m.min(), MIN_MARGIN_M)
                margins_m[close] = np.minimum(margins_m[close], gaps_m)
        return margins_m

    def fraction(self, velocity: Velocity, states: list[PredictedState]) -> float:
        """The largest k ≤ 1 at which k × velocity is safe from each of the states."""
        if self._is_far_from_everything(velocity, states):
            return 1.0
        fraction = 1.0
        for pose, actual in states:
            fraction = min(fraction, self._stoppable_fraction(pose, velocity))
            # The base is still on its old arc, which a new one may curve away from too late.
            if fraction and actual.linear_mps * velocity.linear_mps > 0 and actual != velocity:
                allowed = self._stoppable_fraction(pose, actual)
                if allowed < 1:
                    fraction = min(fraction, allowed * actual.linear_mps / velocity.linear_mps)
            if not fraction:
                return 0.0
        fractions = (fraction * part for part in (1, 2 / 3, 1 / 3))
        return next((k for k in fractions if self._brakes_clear(velocity.scaled(k), states)), 0.0)

    def _is_far_from_everything(self, velocity: Velocity, states: list[PredictedState]) -> bool:
        """The broad phase: no point is in reach of a box round every path that is simulated."""
        fastest = _fastest(velocity, states)
        braking_s = time_to_rest_s(self._robot, fastest)
        travel_m = fastest.linear_mps * (self._reaction_s + braking_s / 2) + STEP_M
        turn = fastest.angular_radps * (self._reaction_s + braking_s)
        x, y, yaw = (max(map(abs, part)) for part in zip(*(s.pose for s in states), strict=True))
        if math.hypot(x, y) + travel_m >= self._range_m:
            return False
        aside_m = y + travel_m * math.sin(min(yaw + turn, math.pi / 2))
        pairs = self._points.view(np.float64).reshape(-1, 2)
        beyond = np.maximum(np.abs(pairs) - (x + travel_m, aside_m), 0)
        nearest_m = np.abs(beyond.view(np.complex128)).min(initial=math.inf)
        return bool(nearest_m > self._footprint.reach_m + MARGIN_M)

    def _brakes_clear(self, command: Velocity, states: list[PredictedState]) -> bool:
        """Whether one command, and then zero, keeps half the margin on a base that leaves its arc.

        A base that limits its two accelerations separately stops turning before it stops rolling.
        """
        rates = np.array([self._robot.max_accel_mps2, self._robot.max_turn_accel_radps2])
        table = np.array([(*pose, *twist) for pose, twist in states])[:, None]
        fastest = _fastest(command, states)
        horizon_s = self._reaction_s + time_to_rest_s(self._robot, fastest)
        count = self._steps(fastest, horizon_s)
        step_s = horizon_s / count
        times_s = (np.arange(count)[:, None] + 0.5) * step_s
        held = rates * np.minimum(times_s, self._reaction_s)
        twists = table[..., 3:] + _within(np.array(command) - table[..., 3:], held)
        moves = (twists - _within(twists, rates * times_s - held)) * step_s
        yaws = table[..., 2] + moves[..., 1].cumsum(axis=1)
        displacements = moves[..., 0] * np.exp(1j * (yaws - moves[..., 1] / 2))
        positions = table[..., 0] + 1j * table[..., 1] + displacements.cumsum(axis=1)
        return self._first_collision(positions.ravel(), yaws.ravel(), margin=0.5) is None

    def _stoppable_fraction(self, start: Pose2, velocity: Velocity) -> float:
        linear, reaction_s = velocity.linear_mps, self._reaction_s
        braking_s = time_to_rest_s(self._robot, velocity)
        horizon_s = reaction_s + braking_s / 2
        free_s = self._time_to_collision_s(start, velocity, horizon_s)
        if linear:
            free_s = min(free_s, max(self._range_m - math.hypot(start.x, start.y), 0) / abs(linear))
        if free_s >= horizon_s:
            return 1.0
        # The root of: k × reaction + k² × braking / 2 = free
        return 2 * free_s / (reaction_s + math.sqrt(reaction_s**2 + 2 * braking_s * free_s))

    def _time_to_collision_s(self, start: Pose2, velocity: Velocity, horizon_s: float) -> float:
        """How long a velocity can be held and keep the margin; +inf if beyond the horizon."""
        count = self._steps(velocity, horizon_s)
        times_s = np.arange(count + 1) * (horizon_s / count)
        linear, angular = velocity
        turns = angular * times_s
        is_arc = abs(angular) > 1e-9
        chords_m = 2 * linear / angular * np.sin(turns / 2) if is_arc else linear * times_s
        positions = complex(start.x, start.y) + chords_m * np.exp(1j * (start.yaw + turns / 2))
        first = self._first_collision(positions, start.yaw + turns, margin=1)
        return math.inf if first is None else float(times_s[max(first - 1, 0)])

    def _steps(self, velocity: Velocity, horizon_s: float) -> int:
        linear, angular = velocity
        swept_m = (abs(linear) + abs(angular) * self._footprint.reach_m) * horizon_s
        return min(1 + int(swept_m / STEP_M), MAX_STEPS)

    def _first_collision(
        self, positions: NDArray[np.complex128], yaws: Floats, margin: float
    ) -> int | None:
        """The first of some poses at which a point is within this fraction of its margin."""
        reach_m, middle = self._footprint.reach_m + MARGIN_M, positions[len(positions) // 2]
        radius_m = reach_m + np.abs(positions - middle).max()
        if not len(near := (np.abs(self._points - middle) < radius_m).nonzero()[0]):
            return None
        local = (self._points[near] - positions[:, None]) * np.exp(-1j * yaws[:, None])
        steps, which = (np.abs(local) < reach_m).nonzero()
        if not len(steps):
            return None
        local, margins_m = local[steps, which], self._margins_m[near][which]
        min_gaps_m = np.minimum(margins_m, margin * margins_m) - 1e-6
        too_near = steps[self._footprint.gap_m(local.real, local.imag) < min_gaps_m]
        return int(too_near[0]) if len(too_near) else None


def time_to_rest_s(robot: Robot, velocity: Velocity) -> float:
    return max(
        abs(velocity.linear_mps) / robot.max_accel_mps2,
        abs(velocity.angular_radps) / robot.max_turn_accel_radps2,
    )


def _fastest(command: Velocity, states: list[PredictedState]) -> Velocity:
    parts = zip(command, *(state.velocity for state in states), strict=True)
    return Velocity(*(max(map(abs, part)) for part in parts))


def _within(values: Floats, limits: Floats) -> Floats:
    """`np.clip` takes several times as long on arrays this small."""
    return np.minimum(np.maximum(values, -limits), limits)
