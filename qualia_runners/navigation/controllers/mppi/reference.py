"""The stretch of path to follow now, in the base's frame, with a speed profile."""

import math
from typing import NamedTuple

import numpy as np

from qualia_core.geometry.pose import Floats, wrap
from qualia_core.settings.robot import Robot
from qualia_runners.navigation.controllers.mppi.clearance import RANGE_M, ClearanceField
from qualia_runners.navigation.costmap import Mask
from qualia_runners.navigation.interfaces import ControlRequest
from qualia_runners.navigation.path import STAND_OFF_M, STILL_M, arc_lengths_m
from qualia_runners.safety.collision_checker import MARGIN_M

CREEP_MPS = 0.12
BRAKING = 0.65  # the fraction of the acceleration limit that the profile uses
SPEED_PER_GAP = 8.0  # m/s for each metre of gap, beyond the least
FULL_SPEED_GAP_M = 0.25
MIN_GAP_M = MARGIN_M + 0.002
CENTRING_M, MIN_COMFORT_M = 0.06, 0.12
TIGHT_M = 0.085
OFFSETS_M, BEND_M = 0.24 * np.linspace(-1, 1, 21) * np.abs(np.linspace(-1, 1, 21)), 0.8
ARRIVING_M = 0.5
MAX_LAST_TURN_RAD = 0.35


class Reference(NamedTuple):
    """It ends at a cusp, at the goal, short of a blockage, or beyond the horizon."""

    poses: Floats
    """(n, 3), with the yaw unwrapped."""
    along_m: Floats
    speeds_mps: Floats
    comfort_m: Floats
    """A smaller gap costs. It is small where the path is tight, so no cost can shut a door."""
    direction: float


def reference_for(
    request: ControlRequest, field: ClearanceField, robot: Robot, top_mps: float, length_m: float
) -> Reference:
    # 1. Cut the path.
    path, first = request.path, request.index
    stop = min(path.next_stop(first), path.arrival_index)
    free_m = path.along_m[first] + request.clear_m - STAND_OFF_M
    stop = max(min(stop, int(np.searchsorted(path.along_m, free_m)) - 1), first)
    last = min(stop, int(np.searchsorted(path.along_m, path.along_m[first] + length_m)))
    before = first - 1 if first and path.directions[first - 1] == path.directions[first] else first
    indices = np.arange(before, last + 1) if last > before else np.array([first, first])
    points = request.pose.inverse().apply(path.points[indices])
    turns = wrap(np.diff(path.yaws[indices], prepend=request.pose.yaw))
    if last == path.arrival_index and abs(turns[-1]) > MAX_LAST_TURN_RAD:
        turns[-1] = 0.0  # the goal's heading, to which the navigator turns after arriving
    poses, along_m = np.column_stack((points, turns.cumsum())), arc_lengths_m(points)

    # 2. Bend it away from what the scan shows to be nearer than the planner knew.
    gaps_m, steps_m = field.gaps_m(poses), np.diff(along_m)
    if (gaps_m < TIGHT_M).any():
        stops_m = np.append(along_m[1:][steps_m <= STILL_M], along_m[-1] if last == stop else [])
        poses = _bent(poses, along_m, gaps_m < TIGHT_M, stops_m, field)
        gaps_m = field.gaps_m(poses)

    # 3. Limit the speed by clearance and by curvature, and brake in time for each limit.
    bends = np.abs(turns[1:]) / np.maximum(steps_m, STILL_M)
    speeds_mps = np.minimum(speed_at_gap(gaps_m, robot, request), top_mps)
    speeds_mps[:-1] = np.minimum(speeds_mps[:-1], robot.max_turn_radps / (bends + 1e-6))
    if last == stop:
        speeds_mps[-1] = 0.0
    braking = 2 * BRAKING * robot.max_accel_mps2 * along_m
    squares = np.minimum.accumulate((speeds_mps**2 + braking)[::-1])[::-1] - braking
    speeds_mps = np.sqrt(squares.clip(min=min(CREEP_MPS, top_mps) ** 2))

    # 4. Want a little more room than the path has, except on the way into the goal.
    to_end_m = along_m[-1] - along_m if last == path.arrival_index else math.inf
    more_m = np.maximum(CENTRING_M, MIN_COMFORT_M - gaps_m) * np.minimum(to_end_m / ARRIVING_M, 1)
    comfort_m = (gaps_m + more_m).clip(MIN_GAP_M, RANGE_M)
    return Reference(poses, along_m, speeds_mps, comfort_m, float(path.directions[first]))


def _bent(
    poses: Floats, along_m: Floats, tight: Mask, stops_m: Floats, field: ClearanceField
) -> Floats:
    """Shift the tight poses sideways to where they have room, and their neighbours with them."""
    left = np.column_stack((-np.sin(poses[:, 2]), np.cos(poses[:, 2]), np.zeros(len(poses))))
    gaps_m = field.gaps_m(poses[tight, None] + OFFSETS_M[:, None] * left[tight, None])
    gains_m = np.minimum(gaps_m, MIN_COMFORT_M) - 0.2 * np.abs(OFFSETS_M)
    wanted_m = OFFSETS_M[gains_m.argmax(axis=1)]
    pulls_m = wanted_m * (1.1 - np.abs(along_m[:, None] - along_m[tight]) / BEND_M).clip(0, 1)
    shifts_m = pulls_m.max(axis=1, initial=0) + pulls_m.min(axis=1, initial=0)
    shifts_m *= np.abs(along_m[:, None] - stops_m).min(axis=1, initial=ARRIVING_M) / ARRIVING_M
    bent: Floats = poses + shifts_m[:, None] * left
    return bent


def speed_at_gap(gaps_m: Floats, robot: Robot, request: ControlRequest) -> Floats:
    """The speed at which to pass an obstacle."""
    caution = 1 + request.belief_risk.uncertainty_weight / 2
    slope = min(SPEED_PER_GAP, robot.max_speed_mps / (FULL_SPEED_GAP_M - MIN_GAP_M)) / caution
    speeds_mps = CREEP_MPS + slope * (gaps_m - MIN_GAP_M).clip(min=0)
    return np.where(gaps_m < RANGE_M, speeds_mps, robot.max_speed_mps)
