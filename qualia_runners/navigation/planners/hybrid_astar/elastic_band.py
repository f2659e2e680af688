"""Smooths a route as an elastic band of poses, by damped Gauss-Newton steps.

Tension and stiffness straighten it, obstacles push on the footprint, and the wheels do not slide.
Rotations and cusps remain, but move to where there is most room.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solveh_banded

from qualia_core.geometry.pose import Floats
from qualia_core.jit import kernel
from qualia_runners.navigation.costmap import Field
from qualia_runners.navigation.planners.hybrid_astar.gaps import (
    FAR_M,
    MARGIN_M,
    PENALTY,
    PENALTY_FALL_M,
    Body,
    Obstacles,
    gap_to,
    gather,
)
from qualia_runners.navigation.planners.hybrid_astar.primitives import BENDING_M2
from qualia_runners.navigation.planners.hybrid_astar.route import Route
from qualia_runners.navigation.planners.hybrid_astar.scene import Cells, Scene
from qualia_runners.navigation.planners.smoother import sample

ITERATIONS = 12
MAX_STEP = 0.1  # metres or radians
GRIP = 3000.0  # against sliding, where the tension is 1
TORQUE_M = 0.1  # that shortens a rotation
PUSH = 0.3  # of the gap's penalty, since floor near obstacles costs some 3
PROBE_M = 0.07  # to either side, for the slope of the costmap
MAX_SLIDE_M = 0.004  # in a step

Row = tuple[float, float, float, float, float, float]


def smooth(route: Route, scene: Scene, *, keep_yaw: bool) -> tuple[Route, float]:
    """The last iterate that can be driven and keeps the margins, and its cost; or +inf."""
    for poses in list(_iterates(route, scene, keep_yaw))[::-3]:
        candidate = Route(poses, route.directions)
        if _rolls(candidate) and (cost_m := scene.cost_m(candidate)) < math.inf:
            return candidate, cost_m
    return route, math.inf


def _iterates(route: Route, scene: Scene, keep_yaw: bool) -> Iterator[Floats]:
    poses, directions = route.poses, route.directions
    free = np.ones_like(poses, bool)
    free[0], free[-1] = False, (False, False, not keep_yaw)
    # The poses of one rotation share the position of its first, or of the route's last.
    places = np.maximum.accumulate(np.arange(len(poses)) * np.append(True, directions != 0))
    places[places == places[-1]] = len(poses) - 1
    for _ in range(ITERATIONS):
        band, force = _linearise(poses, directions, scene.cells, scene.body, scene.obstacles)
        band[0] += np.where(free, 1e-2, 1e12).ravel()
        step = solveh_banded(band, force, lower=True, check_finite=False).reshape(-1, 3) * free
        largest = abs(step).max()
        poses = poses + step * (MAX_STEP / max(largest, MAX_STEP))
        poses[:, :2] = poses[places, :2]
        yield poses
        if largest < 0.002:
            return


def _rolls(route: Route) -> bool:
    """Whether each step goes the way that the wheels point."""
    dx, dy, turns = np.diff(route.poses, axis=0).T
    cos, sin = np.cos(route.poses[:-1, 2] + turns / 2), np.sin(route.poses[:-1, 2] + turns / 2)
    backwards_m = -route.directions * (cos * dx + sin * dy)
    return bool(np.maximum(abs(cos * dy - sin * dx), backwards_m).max() < MAX_SLIDE_M)


@kernel
def _linearise(
    poses: Floats, directions: NDArray[np.intp], cells: Cells, body: Body, obstacles: Obstacles
) -> tuple[Floats, Floats]:
    """The normal equations: the matrix's lower bands, and the force on each coordinate."""
    band, force = np.zeros((6, poses.size + 3)), np.zeros(poses.size + 3)
    near, nearest = np.empty((len(obstacles.points) + 1, 2)), np.empty((4, 3))
    table, step_m = body.gaps_m, body.step_m
    for i in range(len(directions)):
        # 1. Between this pose and the next: no sliding, tension, and stiffness.
        x, y, yaw = poses[i, 0], poses[i, 1], poses[i, 2]
        dx, dy, turn = poses[i + 1, 0] - x, poses[i + 1, 1] - y, poses[i + 1, 2] - yaw
        cos, sin = math.cos(yaw + turn / 2), math.sin(yaw + turn / 2)
        ahead, aside = cos * dx + sin * dy, cos * dy - sin * dx
        length_m = max(abs(ahead), 0.02)
        sliding = sin, -cos, -ahead / 2, -sin, cos, -ahead / 2
        rolling, turning = (-cos, -sin, 0.0, cos, sin, 0.0), (0.0, 0.0, -1.0, 0.0, 0.0, 1.0)
        grip = GRIP / length_m
        _add(band, force, i, sliding, grip, grip * aside)
        if directions[i]:
            tension = max(1 - BENDING_M2 / 2 * (turn / length_m) ** 2, -1.0)
            tension -= 100 * max(0.02 - directions[i] * ahead, 0.0)  # no step vanishes
            firm = 100.0 if directions[i] * ahead < 0.03 else 3 / length_m
            _add(band, force, i, rolling, firm, tension * directions[i])
            _add(band, force, i, (sin, -cos, 0.0, -sin, cos, 0.0), 1 / length_m, 0.0)
            bending = BENDING_M2 / length_m
        else:
            _add(band, force, i, rolling, grip, grip * ahead)
            length_m, bending = abs(turn) * body.reach_m, TORQUE_M / max(abs(turn), 0.02)
        _add(band, force, i, turning, bending, bending * turn)

        # 2. The costmap pushes it sideways, down the slope of the cost's logarithm.
        cos, sin = math.cos(yaw), math.sin(yaw)
        left = _log_cost(cells.cost, cells.size_m, x - sin * PROBE_M, y + cos * PROBE_M)
        right = _log_cost(cells.cost, cells.size_m, x + sin * PROBE_M, y - cos * PROBE_M)
        slope = (left - right) / (2 * PROBE_M)
        curve = max(left + right - 2 * _log_cost(cells.cost, cells.size_m, x, y), 0.0) / PROBE_M**2
        stiffness = length_m * (curve + abs(slope) / PROBE_M)
        _add(band, force, i, (-sin, cos, 0.0, 0.0, 0.0, 0.0), stiffness, length_m * slope)

        # 3. The nearest obstacle in each quadrant pushes on the footprint.
        nearest[:] = FAR_M
        for k in range(gather(obstacles, x, y, yaw, body.reach_m + FAR_M, near)):
            px, py = near[k, 0], near[k, 1]
            gap_m, quadrant = gap_to(table, step_m, px, py), 2 * (px > 0) + (py > 0)
            if gap_m < nearest[quadrant, 0]:
                nearest[quadrant, 0], nearest[quadrant, 1], nearest[quadrant, 2] = gap_m, px, py
        passing = i > 0 and directions[i] == directions[i - 1] != 0
        for quadrant in range(4):
            gap_m, px, py = nearest[quadrant, 0], nearest[quadrant, 1], nearest[quadrant, 2]
            if gap_m < FAR_M - 0.01:
                nx = (gap_to(table, step_m, px + 1e-3, py) - gap_m) * 1e3
                ny = (gap_to(table, step_m, px, py + 1e-3) - gap_m) * 1e3
                along = 0.0 if passing else nx  # or poses would slide out of a narrow place
                row = (
                    sin * ny - cos * along,
                    -sin * along - cos * ny,
                    nx * py - ny * px,
                    0.0,
                    0.0,
                    0.0,
                )
                push = math.exp((MARGIN_M - max(gap_m, 0.0)) / PENALTY_FALL_M)
                push *= length_m * PUSH * PENALTY / PENALTY_FALL_M
                _add(band, force, i, row, push / PENALTY_FALL_M, -push)
    return band[:, :-3], force[:-3]


@kernel
def _add(band: Floats, force: Floats, pose: int, row: Row, stiffness: float, slope: float) -> None:
    """Add a term of the cost, given its derivatives along a row of two poses' coordinates."""
    for a in range(6):
        force[3 * pose + a] -= slope * row[a]
        for b in range(a, 6):
            band[b - a, 3 * pose + a] += stiffness * row[a] * row[b]


@kernel
def _log_cost(cost: Field, cell_m: float, x: float, y: float) -> float:
    return math.log(sample(cost, x / cell_m, y / cell_m))
