"""The collision check: forward simulation, to find the speed that can stop short of every point."""

import math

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
        self._points, self._reaction_s, self._range_m = points @ (1, 1j), reaction_s, range_m
        self._margins_m = np.full(len(points), MARGIN_M)
        close = np.flatnonzero(np.abs(self._points) < footprint.reach_m + MARGIN_M)
        if len(close) and (gaps_m := footprint.gap_m(*points[close].T)).min() < MARGIN_M:
            self._margins_m[:] = max(gaps_m.min(), MIN_MARGIN_M)
            self._margins_m[close] = np.minimum(self._margins_m[close], gaps_m)

    def fraction(self, velocity: Velocity, states: list[PredictedState]) -> float:
        """The largest k ≤ 1 at which k × velocity is safe from each of the states."""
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
        return next(
            (k for k in fractions if self._brakes_clear(k * np.array(velocity), states)), 0.0
        )

    def _brakes_clear(self, command: Floats, states: list[PredictedState]) -> bool:
        """Whether one command, and then zero, keeps half the margin on a base that leaves its arc.

        A base that limits its two accelerations separately stops turning before it stops rolling.
        """
        rates = np.array([self._robot.max_accel_mps2, self._robot.max_turn_accel_radps2])
        starts, twists = (np.array(part)[:, None] for part in zip(*states, strict=True))
        fastest = np.maximum(np.abs(twists).max(axis=(0, 1)), np.abs(command))
        horizon_s = self._reaction_s + (fastest / rates).max()
        count = self._steps(Velocity(*fastest), horizon_s)
        step_s = horizon_s / count
        times_s = (np.arange(count)[:, None] + 0.5) * step_s
        held, braked = rates * times_s.clip(max=self._reaction_s), rates * times_s
        twists = twists + (command - twists).clip(-held, held)
        moves = (twists - twists.clip(held - braked, braked - held)) * step_s
        yaws = starts[..., 2] + moves[..., 1].cumsum(axis=1)
        displacements = moves[..., 0] * np.exp(1j * (yaws - moves[..., 1] / 2))
        positions = starts[..., :2] @ (1, 1j) + displacements.cumsum(axis=1)
        return self._first_collision(positions.ravel(), yaws.ravel(), margin=0.5) is None

    def _stoppable_fraction(self, start: Pose2, velocity: Velocity) -> float:
        linear, angular = velocity
        reaction_s = self._reaction_s
        linear_s = abs(linear) / self._robot.max_accel_mps2
        angular_s = abs(angular) / self._robot.max_turn_accel_radps2
        braking_s = max(linear_s, angular_s)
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
        times_s = np.linspace(0, horizon_s, count + 1)
        turns = velocity.angular_radps * times_s
        chords_m = velocity.linear_mps * times_s * np.sinc(turns / math.tau)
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
        near = np.abs(self._points - middle) < reach_m + np.abs(positions - middle).max()
        if not near.any():
            return None
        local = (self._points[near] - positions[:, None]) * np.exp(-1j * yaws[:, None])
        steps, which = np.nonzero(np.abs(local) < reach_m)
        local, margins_m = local[steps, which], self._margins_m[near][which]
        min_gaps_m = np.minimum(margins_m, margin * margins_m) - 1e-6
        too_near = steps[self._footprint.gap_m(local.real, local.imag) < min_gaps_m]
        return int(too_near[0]) if len(too_near) else None
