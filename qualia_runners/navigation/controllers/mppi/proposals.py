"""Command sequences to try: path followers of several tempers, and noise round a sequence."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from qualia_core.geometry.pose import Floats
from qualia_core.jit import kernel
from qualia_runners.navigation.controllers.mppi.reference import Reference
from qualia_runners.navigation.motion_model import STEP_S
from qualia_runners.navigation.path import STILL_M

NOISE_SAMPLES = 2048
KNOT_STEPS = 6  # noise is smooth, and independent this far apart
LOOKAHEAD_M = 0.2
ROTATE_RAD, ALIGNED_RAD = 0.9, 0.1
TURN_GAIN = 3.0
TURNING_S = (0, 0.4, -0.4, 0.8, -0.8, 1.3, -1.3, 2, -2)

# A follower's fraction of the speed profile, its lookahead time, how far to the left it keeps, and
# whether it rotates in place wherever the path does. Then the detour that it makes first: for how
# long, at what fraction of the top speed, and at what angle to the robot's heading.
FOLLOWERS = np.array(
    [
        *((speed, ahead_s, 0, 0, 0, 0, 0) for speed in (1, 0.7) for ahead_s in (0.3, 0.55, 0.9)),
        *((speed, 0.3, left_m, 1, 0, 0, 0) for speed in (1, 0.5) for left_m in (0, 0.04, -0.04)),
        *((0.8, 0.5, left_m, 0, 0, 0, 0) for left_m in (0.12, -0.12, 0.3, -0.3)),
        (0, 0.5, 0, 0, math.inf, 0, 0),
    ]
)
DETOUR_LOOKAHEAD_S, DETOUR_S, DETOUR_SPEEDS, DETOUR_RAD = 1.8, (0.3, 2.5), (-0.15, 1.45), 0.7


class Limits(NamedTuple):
    forward_mps: float
    reverse_mps: float
    turn_radps: float
    accel_mps2: float
    turn_accel_radps2: float
    held_steps: int
    """For how long a command stands, until the next scan."""


class Noise:
    """It is seeded, so that a run can be repeated."""

    def __init__(self, steps: int) -> None:
        random = self._random = np.random.default_rng(0)
        knots = np.arange(0, steps + KNOT_STEPS, KNOT_STEPS)
        spline = np.array([np.interp(range(steps), knots, row) for row in np.eye(len(knots))])
        values = random.normal(size=(NOISE_SAMPLES, 2, len(knots)))
        values *= 10 ** random.uniform(-1, 0, (NOISE_SAMPLES, 2, 1))  # fine and coarse
        values[1::2] = -values[::2]
        self._bank = np.ascontiguousarray((values @ spline).transpose(0, 2, 1))

    def around(self, commands: Floats, count: int, sigmas: Floats) -> Floats:
        first = 2 * self._random.integers((NOISE_SAMPLES - count) // 2)
        noisy: Floats = commands + self._bank[first : first + count] * sigmas
        return noisy

    def detours(self, count: int) -> Floats:
        """Followers that first take a random course. A good part of them do so at full speed."""
        random, followers = self._random, np.zeros((count, FOLLOWERS.shape[1]))
        followers[:, :2] = 1, DETOUR_LOOKAHEAD_S
        followers[:, 4] = random.uniform(*DETOUR_S, count)
        followers[:, 5] = random.uniform(*DETOUR_SPEEDS, count).clip(max=1)
        followers[:, 6] = random.normal(0, DETOUR_RAD, count)
        return followers


def manoeuvres(steps: int, speeds: tuple[float, ...]) -> Floats:
    """Turn for a while and go, whatever the path does. As fractions of the speed limits."""
    times_s, sequences = np.arange(steps) * STEP_S, []
    for turning_s, speed in itertools.product(TURNING_S, speeds):
        angular = np.sign(turning_s) * (times_s < abs(turning_s))
        for start_s in {0, 0.7 * abs(turning_s) * (speed > 0)}:
            sequences.append(np.column_stack((speed * (times_s >= start_s), angular)))
    return np.array(sequences)


@kernel
def make_feasible(commands: Floats, last: Floats, limits: Limits) -> None:
    """Bring sequences within the speed and acceleration limits, starting from the last command."""
    for k in range(len(commands)):
        linear, angular = last[0], last[1]
        for t in range(commands.shape[1]):
            if t == 0 or t >= limits.held_steps:
                step_s = STEP_S * (limits.held_steps if t == 0 else 1)
                faster, turn = limits.accel_mps2 * step_s, limits.turn_accel_radps2 * step_s
                linear = min(max(commands[k, t, 0], linear - faster), linear + faster)
                linear = min(max(linear, -limits.reverse_mps), limits.forward_mps)
                angular = min(max(commands[k, t, 1], angular - turn), angular + turn)
                angular = min(max(angular, -limits.turn_radps), limits.turn_radps)
            commands[k, t, 0], commands[k, t, 1] = linear, angular


@kernel
def follow(
    followers: Floats, reference: Reference, start: Floats, limits: Limits, steps: int
) -> Floats:
    """Pure pursuit, simulated from a state: the pose and velocity when the next command acts."""
    poses, along_m, speeds_mps, _, direction = reference
    commands, end = np.empty((len(followers), steps, 2)), len(poses) - 1
    faster, turn = limits.accel_mps2 * STEP_S, limits.turn_accel_radps2 * STEP_S
    for k in range(len(followers)):
        fraction, ahead_s, left_m = followers[k, 0], followers[k, 1], followers[k, 2]
        rotates, detour_s = followers[k, 3] > 0, followers[k, 4]
        x, y, yaw, linear, angular = start[0], start[1], start[2], start[3], start[4]
        j = 0
        for t in range(steps):
            # 1. Advance along the path.
            j, past_m, error = _advance(poses, along_m, j, (x, y, yaw), rotates)

            # 2. Hold the detour's course, or steer for the lookahead point.
            speed = rate = 0.0
            if t * STEP_S < detour_s:
                speed = followers[k, 5] * limits.forward_mps
                error = start[2] + followers[k, 6] - yaw
            elif j < end and not error:
                lookahead_m = LOOKAHEAD_M + ahead_s * abs(linear)
                target_m, i = along_m[j] + max(past_m, 0) + lookahead_m, j
                while i + 1 < end and along_m[i + 1] < target_m:
                    if rotates and along_m[i + 2] - along_m[i + 1] <= STILL_M:
                        break
                    i += 1
                part = (target_m - along_m[i]) / max(along_m[i + 1] - along_m[i], 0.05)
                part = min(part, 1.5)
                dx = poses[i, 0] + part * (poses[i + 1, 0] - poses[i, 0]) - x
                dy = poses[i, 1] + part * (poses[i + 1, 1] - poses[i, 1]) - y
                dx, dy = dx - left_m * math.sin(poses[i, 2]), dy + left_m * math.cos(poses[i, 2])
                bearing = math.atan2(direction * dy, direction * dx) - yaw
                bearing = (bearing + math.pi) % math.tau - math.pi
                limit = ALIGNED_RAD * 2 if rotates and abs(linear) < 0.02 else ROTATE_RAD
                if abs(bearing) > limit and abs(left_m) < 0.1:
                    error = bearing
                else:
                    curvature = 2 * math.sin(bearing) / min(math.hypot(dx, dy), lookahead_m)
                    slowing = max(speeds_mps[j] ** 2 - speeds_mps[j + 1] ** 2, 0)
                    passed = min(max(past_m / (along_m[j + 1] - along_m[j] + 1e-9), 0), 1)
                    speed = fraction * math.sqrt(speeds_mps[j] ** 2 - passed * slowing)
                    speed = min(speed, abs(linear) + faster)
                    speed = min(speed, limits.turn_radps / (abs(curvature) + 1e-6))
                    rate = max(speed, abs(linear)) * curvature
            if error:
                rate = min(TURN_GAIN * abs(error), math.sqrt(limits.turn_accel_radps2 * abs(error)))
                rate = math.copysign(rate, error)

            # 3. Move.
            linear = min(max(direction * speed, linear - faster), linear + faster)
            angular = min(max(rate, angular - turn), angular + turn)
            angular = min(max(angular, -limits.turn_radps), limits.turn_radps)
            commands[k, t, 0], commands[k, t, 1] = linear, angular
            x += linear * STEP_S * math.cos(yaw + angular * STEP_S / 2)
            y += linear * STEP_S * math.sin(yaw + angular * STEP_S / 2)
            yaw += angular * STEP_S
    return commands


@kernel
def _advance(
    poses: Floats, along_m: Floats, j: int, pose: tuple[float, float, float], rotates: bool
) -> tuple[int, float, float]:
    """The segment that a pose has reached from `j`, how far along that it is, and any turn due.

    A follower that `rotates` passes a rotation in place only once it has that heading.
    """
    (x, y, yaw), end = pose, len(poses) - 1
    while j < end:
        step_m = along_m[j + 1] - along_m[j]
        if step_m > STILL_M:
            dx, dy = poses[j + 1, 0] - poses[j, 0], poses[j + 1, 1] - poses[j, 1]
            past_m = ((x - poses[j, 0]) * dx + (y - poses[j, 1]) * dy) / step_m
            if past_m < step_m - 0.015:
                return j, past_m, 0.0
        elif rotates:
            after = j
            while after < end and along_m[after + 1] - along_m[j] <= STILL_M:
                after += 1
            if abs(poses[after, 2] - yaw) > ALIGNED_RAD:
                return j, 0.0, poses[after, 2] - yaw
            j = after - 1
        j += 1
    return j, 0.0, 0.0
