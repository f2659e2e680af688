"""What a rollout costs for the things that move, each forecast at constant velocity."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.jit import kernel
from qualia_runners.navigation.costmap import Mask
from qualia_runners.navigation.motion_model import LINEAR, YAW, X, Y
from qualia_runners.navigation.robot_state import TRACK_MARGIN_M, MovingObstacle
from qualia_runners.safety.collision_checker import MARGIN_M

CONTACT, DISCOMFORT, BRAKING = 65.0, 0.8, 30.0  # for each encounter
PERSONAL_SPACE_M = 0.5
SIGMA_M, SIGMA_SCALE, SIGMA_PER_MPS = 0.09, 0.15, 0.2  # a change of course takes the fast further
DISCOUNT_S = 2.3  # a later contact matters less, since there is time to choose again
IN_REACH_M, TRAIL_S = 1.5, 4.0
SOFT_M = 0.1
HEMMED_IN, ROOM_M, STILL_CELL_M = 12.0, 0.7, 0.2
ARRIVED_M, STOPPING_S = 0.25, 0.5


class Body(NamedTuple):
    box: Floats
    """A rounded rectangle: its centre's x, half its length and width, and the rounding."""
    accel_mps2: float


class Forecasts:
    """Of those that the robot could meet, in the base's frame."""

    def __init__(
        self, moving: Sequence[MovingObstacle], pose: Pose2, times_s: Floats, speed_mps: float
    ) -> None:
        self._times_s = np.append(0, times_s)
        rows = [
            (*each.position, *each.velocity, each.radius_m, *each.covariance.diagonal()[::2])
            for each in moving
        ]
        table, ahead_s = np.reshape(rows, (-1, 1, 7)), self._times_s
        discs = np.empty((len(table), len(ahead_s), 4))  # x, y, radius and standard deviation
        discs[..., :2] = pose.inverse().apply(table[..., :2] + ahead_s[:, None] * table[..., 2:4])
        discs[..., 2] = table[..., 4]
        scales = SIGMA_SCALE + SIGMA_PER_MPS * np.hypot(table[..., 2], table[..., 3])
        discs[..., 3] = SIGMA_M + scales * np.sqrt(table[..., 5] + table[..., 6] * ahead_s**2)
        beyond_m = np.hypot(discs[..., 0], discs[..., 1]) - speed_mps * ahead_s
        self._discs = discs[beyond_m.min(axis=1) < IN_REACH_M]

    def __bool__(self) -> bool:
        return bool(len(self._discs))

    def critic(
        self, still: Floats, path: Floats, goal: Floats, body: Body, caution: float
    ) -> Callable[[Floats, Floats], Floats]:
        """The cost of some rollouts, from their states and those states' stopping poses.

        What stands `still` may be a person. Walkers skirt it too, and leave no room to dodge there.
        Only passing nearer than the `path` does costs, so that this never shuts a door.
        """
        weights, box = np.exp(-self._times_s / DISCOUNT_S), body.box
        half_width_m = box[2] + box[3]
        still = still[np.unique(np.floor(still / STILL_CELL_M) @ (1, 1j), return_index=True)[1]]
        room_m = np.linalg.norm(path[:, None] - still, axis=2).min(initial=half_width_m + ROOM_M)

        def costs_of(states: Floats, stops: Floats) -> Floats:
            steps = self._steps_to(goal, states, body.accel_mps2)
            return (
                _encounters(states, steps, self._discs, weights, box, caution)
                + HEMMED_IN * _intrusions_m(states, steps, still, weights, room_m)
                + BRAKING * _braking(states, stops, self._discs, weights, half_width_m + MARGIN_M)
            )

        return costs_of

    def _steps_to(self, goal: Floats, states: Floats, accel_mps2: float) -> NDArray[np.intp]:
        """For how many steps each rollout is under way.

        Whoever comes once it has arrived is no reason to keep away: it would stand there anyway.
        """
        arrives = np.hypot(states[..., X] - goal[0], states[..., Y] - goal[1]) < ARRIVED_M
        arrives &= states[..., LINEAR] ** 2 < 2 * accel_mps2 * ARRIVED_M
        arrival_s = np.where(arrives, self._times_s[1:], math.inf).min(axis=1)
        return np.asarray(self._times_s.searchsorted(arrival_s + STOPPING_S))


def without_people(points: Floats, moving: Sequence[MovingObstacle]) -> Floats:
    """Less those on someone, or remembered where they have just been and still hide from view."""
    if not moving:
        return points
    rows = np.array([(*each.position, *each.velocity, each.radius_m) for each in moving])
    return points[~_on_trails(points, rows)]


def bounding_box(footprint: Footprint) -> Floats:
    if footprint.is_disc:
        return np.array([0, 0, 0, footprint.reach_m], float)
    back_m, front_m = footprint.outline()[:, 0].min(), footprint.outline()[:, 0].max()
    return np.array([(front_m + back_m) / 2, (front_m - back_m) / 2, footprint.half_width_m, 0])


@kernel
def _encounters(
    states: Floats,
    steps: NDArray[np.intp],
    discs: Floats,
    weights: Floats,
    box: Floats,
    caution: float,
) -> Floats:
    """Each encounter costs by its worst moment: the chance of contact, and the discomfort."""
    costs = np.zeros(len(states))
    space_m, discomfort = PERSONAL_SPACE_M * (1 + caution) / 2, DISCOMFORT * caution**2
    ahead_m, half_length_m, half_width_m, rounding_m = box[0], box[1], box[2], box[3]
    reach_m = abs(ahead_m) + math.hypot(half_length_m, half_width_m) + rounding_m
    for k in range(len(states)):
        for i in range(len(discs)):
            worst, old_x, old_y = 0.0, discs[i, 0, 0], discs[i, 0, 1]
            for t in range(1, steps[k]):
                # 1. The closest approach within this step.
                state, radius_m, sigma_m = states[k, t - 1], discs[i, t, 2], discs[i, t, 3]
                x, y = discs[i, t, 0] - state[X], discs[i, t, 1] - state[Y]
                dx, dy = old_x - x, old_y - y
                old_x, old_y = x, y
                if x * x + y * y > (reach_m + radius_m + max(space_m, 2.5 * sigma_m) + 0.2) ** 2:
                    continue
                part = min(max(-(x * dx + y * dy) / (dx * dx + dy * dy + 1e-9), 0.0), 1.0)
                if part == 1:  # they are drawing apart
                    continue
                x, y = x + part * dx, y + part * dy
                if half_length_m:
                    cos, sin = math.cos(state[YAW]), math.sin(state[YAW])
                    along_m = max(abs(cos * x + sin * y - ahead_m) - half_length_m, 0)
                    x, y = along_m, max(abs(cos * y - sin * x) - half_width_m, 0)
                gap_m = math.sqrt(x * x + y * y) - rounding_m - radius_m

                # 2. A logistic curve stands in for the normal distribution's.
                contact = 1 / (1 + math.exp(1.7 * gap_m / sigma_m))
                contact *= radius_m / (radius_m + sigma_m)  # a vague forecast may miss either way
                contact *= 1 + max(-gap_m, 0) + 0.2 * abs(state[LINEAR])
                near = max(1 - gap_m / space_m, 0) ** 2 * (0.3 + abs(state[LINEAR]))
                worst = max(worst, weights[t] * (CONTACT * contact + discomfort * near))
            costs[k] += worst
    return costs


@kernel
def _intrusions_m(
    states: Floats, steps: NDArray[np.intp], points: Floats, weights: Floats, room_m: float
) -> Floats:
    """How much nearer than `room_m` each rollout's centre comes to a point, at its worst moment."""
    worst_m = np.zeros(len(states))
    for k in range(len(states)):
        for t in range(2, steps[k], 2):
            x, y, square = states[k, t - 1, X], states[k, t - 1, Y], math.inf
            for i in range(len(points)):
                square = min(square, (points[i, 0] - x) ** 2 + (points[i, 1] - y) ** 2)
            worst_m[k] = max(worst_m[k], weights[t] * (room_m - math.sqrt(square)))
    return worst_m


@kernel
def _braking(
    states: Floats, stops: Floats, discs: Floats, weights: Floats, half_width_m: float
) -> Floats:
    """How hard the guard would brake, for someone between the robot and where it could stop.

    The guard takes everyone to stand still. A rollout that counts on speed there would not get it.
    """
    costs = np.zeros(len(states))
    for k in range(len(states)):
        for t in range(stops.shape[1]):
            dx, dy = stops[k, t, X] - states[k, t, X], stops[k, t, Y] - states[k, t, Y]
            length_m = math.sqrt(dx * dx + dy * dy) + 1e-9
            for i in range(len(discs)):
                x, y = discs[i, t + 1, 0] - states[k, t, X], discs[i, t + 1, 1] - states[k, t, Y]
                ahead_m, aside_m = (x * dx + y * dy) / length_m, abs(x * dy - y * dx) / length_m
                reach_m = half_width_m + discs[i, t + 1, 2]
                if 0 < ahead_m < length_m + reach_m and aside_m < reach_m + SOFT_M:
                    inside = min((reach_m + SOFT_M - aside_m) / (2 * SOFT_M), 1)
                    depth_m = min(length_m + reach_m - ahead_m, length_m)
                    costs[k] = max(costs[k], weights[t + 1] * inside * depth_m)
    return costs


@kernel
def _on_trails(points: Floats, people: Floats) -> Mask:
    found = np.zeros(len(points), np.bool_)
    for i in range(len(people)):
        back_x, back_y, radius_m = -TRAIL_S * people[i, 2], -TRAIL_S * people[i, 3], people[i, 4]
        for j in range(len(points)):
            x, y = points[j, 0] - people[i, 0], points[j, 1] - people[i, 1]
            part = min(max((x * back_x + y * back_y) / (back_x**2 + back_y**2 + 1e-9), 0.0), 1.0)
            square = (x - part * back_x) ** 2 + (y - part * back_y) ** 2
            found[j] |= square < (radius_m + TRACK_MARGIN_M * (1 - part)) ** 2
    return found
