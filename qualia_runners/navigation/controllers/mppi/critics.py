"""The cost of a rollout. The unit is a metre of path."""

import math
from collections.abc import Sequence

import numpy as np

from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.jit import kernel
from qualia_runners.navigation.controllers.mppi.reference import Reference
from qualia_runners.navigation.motion_model import ANGULAR, LINEAR, YAW, X, Y
from qualia_runners.navigation.robot_state import MovingObstacle

OFF_PATH = 1.4  # the cost of a metre back to the path. Over 1, or cutting across would be free
SEARCHED = 7  # segments past the best one so far
STRAYED_M = 0.25  # further off the path, a metre costs no more
STRAYING, STRAYING_AMONG_PEOPLE = 5.0, 1.0
NEAR_OBSTACLE = 2.0  # for each metre driven at no gap
SPEEDING, WRONG_WAY = 3.0, 3.0
COLLISION = 8.0
ROUGHNESS = 0.02

CONTACT, DISCOMFORT = 30.0, 1.0  # for each second
PERSONAL_SPACE_M = 0.5
SIGMA_M, SIGMA_MPS = 0.06, 0.12  # the least error of a forecast: people do not keep their course
DISCOUNT_S = 1.5  # a later contact matters less, since there is time to choose again


def roughness(commands: Floats, last: Floats, max_changes: Floats) -> Floats:
    changes = np.diff(commands, axis=1, prepend=np.broadcast_to(last, (len(commands), 1, 2)))
    changes /= max_changes
    costs: Floats = ROUGHNESS * np.einsum("ktc,ktc->k", changes, changes)
    return costs


@kernel
def path_costs(
    states: Floats,
    times_s: Floats,
    gaps_m: Floats,
    allowed_mps: Floats,
    reference: Reference,
    turn_m: float,
    min_gap_m: float,
    caution: float,
    straying: float,
) -> Floats:
    """Progress along the path, and what the static obstacles cost on the way.

    The path is a curve in (x, y, `turn_m` × yaw). So a rotation in place is progress too, and a
    rollout may round one off where the footprint has room.
    """
    poses, _, speeds_mps, comfort_m, direction = reference
    end = len(poses) - 1
    lengths_m, to_go_m = np.empty(end), np.zeros(end + 1)
    for j in range(end - 1, -1, -1):
        dx, dy = poses[j + 1, 0] - poses[j, 0], poses[j + 1, 1] - poses[j, 1]
        turned_m = turn_m * (poses[j + 1, 2] - poses[j, 2])
        lengths_m[j] = math.sqrt(dx * dx + dy * dy + turned_m * turned_m) + 1e-9
        to_go_m[j] = to_go_m[j + 1] + lengths_m[j]

    costs, horizon_s = np.zeros(len(states)), times_s[-1]
    for k in range(len(states)):
        nearest, before_s, left_m = 0, 0.0, 0.0
        for t in range(len(times_s)):
            x, y, yaw = states[k, t, X], states[k, t, Y], states[k, t, YAW]
            speed, step_s = abs(states[k, t, LINEAR]), times_s[t] - before_s

            # 1. The cost to go: back to the path, and along it.
            left_m, off_m, j = math.inf, 0.0, nearest
            while j < min(nearest + SEARCHED, end):
                dx, dy, turned = x - poses[j, 0], y - poses[j, 1], yaw - poses[j, 2]
                turned -= math.tau * math.floor(turned / math.tau + 0.5)
                ux, uy = poses[j + 1, 0] - poses[j, 0], poses[j + 1, 1] - poses[j, 1]
                turn = poses[j + 1, 2] - poses[j, 2]
                part = (dx * ux + dy * uy + turn_m * turn_m * turned * turn) / lengths_m[j] ** 2
                part = min(max(part, 0.0), 1.0)
                square = (dx - part * ux) ** 2 + (dy - part * uy) ** 2
                back_m = math.sqrt(square + (turn_m * (turned - part * turn)) ** 2)
                total_m = to_go_m[j] - part * lengths_m[j] + OFF_PATH * back_m
                if total_m < left_m:
                    left_m, off_m, nearest = total_m, square, j
                j += 1

            # 2. A collision ends the progress, and costs more the sooner it comes.
            if gaps_m[k, t] < min_gap_m:
                rest = 1 - before_s / horizon_s
                costs[k] += rest * left_m + COLLISION * (0.1 + rest) * (1 + speed)
                break

            # 3. What each metre costs.
            rate = straying * min(math.sqrt(off_m), STRAYED_M)
            short_m = comfort_m[nearest] - gaps_m[k, t]
            if short_m > 0:
                rate += caution * NEAR_OBSTACLE * (short_m / (comfort_m[nearest] - 0.02)) ** 2
            swept_m = (speed + 0.3 * turn_m * abs(states[k, t, ANGULAR])) * step_s
            wrong_way = WRONG_WAY * max(-direction * states[k, t, LINEAR], 0)
            allowed = min(allowed_mps[k, t], 1.3 * speeds_mps[max(nearest - 2, 0)])
            speeding = SPEEDING * max(speed - allowed, 0)
            costs[k] += rate * swept_m + (wrong_way + speeding + left_m / horizon_s) * step_s
            before_s = times_s[t]
        costs[k] += left_m
    return costs


def forecasts(
    moving: Sequence[MovingObstacle], base_from_map: Pose2, times_s: Floats, speed_mps: float
) -> Floats:
    """(T, n, 4): x, y, radius and standard deviation, at constant velocity, of those in reach."""
    if not moving:
        return np.empty((len(times_s), 0, 4))
    starts = base_from_map.apply(np.array([each.position for each in moving]))
    velocities = Pose2(yaw=base_from_map.yaw).apply(np.array([each.velocity for each in moving]))
    variances = np.array([np.diag(each.covariance) for each in moving]).reshape(-1, 2, 2).mean(2)
    variances += SIGMA_M**2, SIGMA_MPS**2
    ahead_s = times_s[:, None]
    discs = np.empty((len(times_s), len(moving), 4))
    discs[..., :2] = starts + ahead_s[..., None] * velocities
    discs[..., 2] = [each.radius_m for each in moving]
    discs[..., 3] = np.sqrt(variances[:, 0] + variances[:, 1] * ahead_s**2)
    beyond_m = np.hypot(discs[..., 0], discs[..., 1]) - speed_mps * ahead_s
    return np.ascontiguousarray(discs[:, beyond_m.min(axis=0) < 4 * PERSONAL_SPACE_M])


@kernel
def people_costs(
    states: Floats, times_s: Floats, discs: Floats, box: Floats, caution: float
) -> Floats:
    """The chance of contact with each forecast, and discomfort. `box` is a rounded rectangle."""
    costs, before_s = np.zeros(len(states)), 0.0
    ahead_m, half_length_m, half_width_m, rounding_m = box[0], box[1], box[2], box[3]
    reach_m = abs(ahead_m) + math.hypot(half_length_m, half_width_m) + rounding_m
    space_m = PERSONAL_SPACE_M * (1 + caution) / 2
    for t in range(len(times_s)):
        weight = (times_s[t] - before_s) * math.exp(-times_s[t] / DISCOUNT_S)
        before_s = times_s[t]
        for k in range(len(states)):
            cos, sin = math.cos(states[k, t, YAW]), math.sin(states[k, t, YAW])
            for i in range(discs.shape[1]):
                dx, dy = discs[t, i, 0] - states[k, t, X], discs[t, i, 1] - states[k, t, Y]
                radius_m, sigma_m = discs[t, i, 2], discs[t, i, 3]
                if dx * dx + dy * dy > (reach_m + radius_m + max(space_m, 3 * sigma_m)) ** 2:
                    continue
                along_m = max(abs(cos * dx + sin * dy - ahead_m) - half_length_m, 0)
                across_m = max(abs(cos * dy - sin * dx) - half_width_m, 0)
                gap_m = math.sqrt(along_m**2 + across_m**2) - rounding_m - radius_m
                # A logistic curve stands in for the normal distribution's.
                contact = 1 / (1 + math.exp(1.7 * gap_m / sigma_m))
                contact *= radius_m / (radius_m + sigma_m) + max(-gap_m, 0)
                near = max(1 - gap_m / space_m, 0) ** 2 * (0.3 + abs(states[k, t, LINEAR]))
                costs[k] += weight * (CONTACT * contact + DISCOMFORT * near)
    return costs
