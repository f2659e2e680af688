"""The analytic expansion that ends a search: one arc to the target, and a rotation to its yaw."""

import math

import numpy as np

from qualia_core.jit import kernel
from qualia_runners.navigation.planners.hybrid_astar.gaps import (
    MARGIN_M,
    TURN_MARGIN_M,
    Body,
    Obstacles,
    gaps_at,
)
from qualia_runners.navigation.planners.hybrid_astar.primitives import (
    BENDING_M2,
    ROTATION_M,
    STOP_M,
    TIGHT_RADIUS_M,
    along_arc,
)
from qualia_runners.navigation.planners.hybrid_astar.route import Route
from qualia_runners.navigation.planners.hybrid_astar.target import Target

SHOT_M = 0.45
MIN_RADIUS_M = 0.3
THERE_M = 0.03  # a robot that starts no further to one side of the target does not manoeuvre
ALIGNED_RAD = 0.06  # so small a difference from the target's yaw is left to the smoother
AT_START = 2  # in place of a direction

Shot = tuple[float, float, float]
"""The arc's length, which is negative in reverse, and its turn; and the rotation after it."""
NO_SHOT = math.nan, 0.0, 0.0


@kernel
def shoot(
    pose: tuple[float, float, float],
    came: int,
    target: Target,
    prices: tuple[float, float],
    body: Body,
    obstacles: Obstacles,
) -> tuple[float, Shot]:
    """A shot and its cost in metres, which is +inf if it misses."""
    x, y, yaw = pose
    miss = math.inf, NO_SHOT
    ahead = math.cos(yaw) * (target.x - x) + math.sin(yaw) * (target.y - y)
    left = math.cos(yaw) * (target.y - y) - math.sin(yaw) * (target.x - x)
    length_m, turn = ahead, 0.0
    if came == AT_START and abs(left) < THERE_M and abs(ahead) < 0.15:
        length_m = abs(ahead) if ahead > -THERE_M else ahead
    elif left:
        turn = 2 * math.atan(left / ahead)
        length_m = ahead * turn / math.sin(turn)
    if not abs(turn) <= min(abs(length_m) / MIN_RADIUS_M, 1.5):
        return miss
    direction = -1 if length_m < 0 else 1
    cost_m = abs(length_m) + BENDING_M2 / 2 * turn * turn / max(abs(length_m), 1e-3)
    cost_m *= prices[1 if direction < 0 else 0]
    cost_m += 0.0 if came == AT_START else STOP_M * abs(direction - came)

    rotation = 0.0
    if not math.isnan(target.yaw):
        leftwards = (target.yaw - yaw - turn) % math.tau
        can_left = leftwards <= max(target.from_right, ALIGNED_RAD)
        if not (can_left or math.tau - leftwards <= max(target.from_left, ALIGNED_RAD)):
            return miss
        rotation = leftwards if can_left else leftwards - math.tau
        cost_m += ROTATION_M * abs(rotation) + (STOP_M if abs(rotation) > ALIGNED_RAD else 0.0)

    parts = int((abs(length_m) + abs(turn) * body.reach_m) / 0.04) + 1
    poses = np.empty((parts, 3))
    for i in range(parts):
        part = (i + 1) / parts
        poses[i, 0], poses[i, 1] = along_arc(x, y, yaw, length_m * part, turn * part)
        poses[i, 2] = yaw + turn * part
    needed_m = TURN_MARGIN_M if abs(length_m) < TIGHT_RADIUS_M * abs(turn) else MARGIN_M
    for gap_m in gaps_at(poses, body, obstacles):
        if gap_m < needed_m:
            return miss
    return cost_m, (length_m, turn, rotation)


def finish(route: Route, target: Target, length_m: float, turn: float, rotation: float) -> Route:
    """A route with a shot added, which ends exactly on the target."""
    x, y, yaw = route.poses[-1]
    parts = np.linspace(0, 1, 2 + int(abs(length_m) / 0.1))[1:]
    poses = [(*along_arc(x, y, yaw, length_m * p, turn * p), yaw + turn * p) for p in parts[:-1]]
    directions = [-1 if length_m < 0 else 1] * len(parts)
    if abs(rotation) > ALIGNED_RAD:
        poses.append((target.x, target.y, yaw + turn))
        directions.append(0)
    poses.append((target.x, target.y, yaw + turn + rotation))
    return Route(np.vstack((route.poses, poses)), np.append(route.directions, directions))
