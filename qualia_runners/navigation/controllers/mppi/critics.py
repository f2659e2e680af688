"""What a rollout costs for its path, its static obstacles and its commands, in metres of path."""

import math
from typing import NamedTuple

import numpy as np

from qualia_core.geometry.pose import Floats
from qualia_core.jit import kernel
from qualia_runners.navigation.controllers.mppi.reference import Reference
from qualia_runners.navigation.motion_model import ANGULAR, LINEAR, YAW, X, Y

SEARCHED = 5  # segments past the best one so far
LEAD_M, SHORTCUT = 0.5, 1.3  # progress is bounded by the driving, so it cannot leap a hairpin
STRAYED_M = 0.2  # further off the path, a metre costs no more
NEAR_OBSTACLE = 3.0
SPEEDING, WRONG_WAY = 6.0, 3.0
COLLISION = 8.0
NOISE_M = 0.015  # what looks this much too narrow a second ahead may not in the next scan
URGENCY, NEARLY_THERE_M = 0.4, 0.4  # for each second, so that it does not dawdle near the end
ROUGHNESS = 0.02
GUARD_REACTION_S = 0.35


class Weights(NamedTuple):
    off_path: float
    """Of a metre back to the path. Over 1, or cutting across would cost nothing."""
    straying: float
    """For each metre driven, and each metre off the path."""
    turn_m: float
    """What a radian of heading counts as."""
    veto: float
    """For each m/s at which the guard would brake. Among people, a delay may be a contact."""
    caution: float


@kernel
def roughness(commands: Floats, last: Floats, max_changes: Floats) -> Floats:
    costs = np.zeros(len(commands))
    for k in range(len(commands)):
        for axis in range(2):
            before = last[axis]
            for t in range(commands.shape[1]):
                costs[k] += ROUGHNESS * ((commands[k, t, axis] - before) / max_changes[axis]) ** 2
                before = commands[k, t, axis]
    return costs


def vetoes(gaps_m: Floats, speeds_mps: Floats, min_gap_m: float, weights: Weights) -> Floats:
    """From the gaps at the `stopping_poses` of some states, and the speeds in those states."""
    braking = ((min_gap_m + NOISE_M - gaps_m) / (4 * NOISE_M)).clip(0, 1)
    costs: Floats = weights.veto * (braking * np.abs(speeds_mps)).mean(axis=1)
    return costs


@kernel
def path_costs(
    states: Floats,
    times_s: Floats,
    gaps_m: Floats,
    allowed_mps: Floats,
    reference: Reference,
    weights: Weights,
    min_gap_m: float,
) -> Floats:
    """Progress along the path, and what the static obstacles cost on the way.

    The path is a curve in (x, y, `turn_m` × yaw). So a rotation in place is progress too, and a
    rollout may round one off where the footprint has room.
    """
    poses, along_m, speeds_mps, comfort_m, direction = reference
    off_path, straying, turn_m, _, caution = weights
    end = len(poses) - 1
    lengths_m, to_go_m = np.empty(end), np.zeros(end + 1)
    for j in range(end - 1, -1, -1):
        dx, dy = poses[j + 1, 0] - poses[j, 0], poses[j + 1, 1] - poses[j, 1]
        turned_m = turn_m * (poses[j + 1, 2] - poses[j, 2])
        lengths_m[j] = math.sqrt(dx * dx + dy * dy + turned_m * turned_m) + 1e-9
        to_go_m[j] = to_go_m[j + 1] + lengths_m[j]

    costs, horizon_s = np.zeros(len(states)), times_s[-1]
    for k in range(len(states)):
        nearest, before_s, left_m, reach_m = 0, 0.0, 0.0, LEAD_M
        for t in range(len(times_s)):
            x, y, yaw = states[k, t, X], states[k, t, Y], states[k, t, YAW]
            speed, step_s = abs(states[k, t, LINEAR]), times_s[t] - before_s

            # 1. The cost to go: back to the path, and along it.
            left_m, off_m, j = math.inf, 0.0, nearest
            reach_m += SHORTCUT * speed * step_s
            while j < min(nearest + SEARCHED, end) and along_m[j] < reach_m:
                dx, dy, turned = x - poses[j, 0], y - poses[j, 1], yaw - poses[j, 2]
                turned -= math.tau * math.floor(turned / math.tau + 0.5)
                ux, uy = poses[j + 1, 0] - poses[j, 0], poses[j + 1, 1] - poses[j, 1]
                turn = poses[j + 1, 2] - poses[j, 2]
                part = (dx * ux + dy * uy + turn_m * turn_m * turned * turn) / lengths_m[j] ** 2
                part = min(max(part, 0.0), 1.0)
                square = (dx - part * ux) ** 2 + (dy - part * uy) ** 2
                back_m = math.sqrt(square + (turn_m * (turned - part * turn)) ** 2)
                total_m = to_go_m[j] - part * lengths_m[j] + off_path * back_m
                if total_m < left_m:
                    left_m, off_m, nearest = total_m, square, j
                j += 1

            # 2. A collision ends the progress, and costs more the sooner it comes.
            if gaps_m[k, t] < min_gap_m - NOISE_M * min(before_s, 1):
                rest = 1 - before_s / horizon_s
                costs[k] += rest * left_m + COLLISION * (0.02 + rest**3) * (1 + speed)
                break

            # 3. What each metre costs. A narrow gap never costs more than getting on gains.
            short = max(comfort_m[nearest] - gaps_m[k, t], 0) / (comfort_m[nearest] - 0.02)
            rate = caution * NEAR_OBSTACLE * short**2
            rate = rate / (1 + rate) + straying * min(math.sqrt(off_m), STRAYED_M)
            swept_m = speed * step_s
            wrong_way = WRONG_WAY * max(-direction * states[k, t, LINEAR], 0)
            allowed = min(allowed_mps[k, t], 1.3 * speeds_mps[max(nearest - 2, 0)])
            speeding = SPEEDING * max(speed - allowed, 0)
            waiting = left_m / horizon_s + URGENCY * min(left_m / NEARLY_THERE_M, 1)
            costs[k] += rate * swept_m + (wrong_way + speeding + waiting) * step_s
            before_s = times_s[t]
        costs[k] += left_m
    return costs


@kernel
def stopping_poses(states: Floats, accel_mps2: float, turn_accel_radps2: float) -> Floats:
    """How far along its arc the guard needs each state to be clear."""
    stops = np.empty((states.shape[0], states.shape[1], 3))
    for k in range(states.shape[0]):
        for t in range(states.shape[1]):
            linear, angular = states[k, t, LINEAR], states[k, t, ANGULAR]
            braking_s = max(abs(linear) / accel_mps2, abs(angular) / turn_accel_radps2)
            duration_s = GUARD_REACTION_S + braking_s / 2
            turn = angular * duration_s
            chord_m, heading = (
                linear * duration_s / (1 + turn**2 / 22),
                states[k, t, YAW] + turn / 2,
            )
            stops[k, t, X] = states[k, t, X] + chord_m * math.cos(heading)
            stops[k, t, Y] = states[k, t, Y] + chord_m * math.sin(heading)
            stops[k, t, YAW] = states[k, t, YAW] + turn
    return stops
