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
from qualia_runners.navigation.bilinear import sample
from qualia_runners.navigation.costmap import Field
from qualia_runners.navigation.gap_table import gap_to
from qualia_runners.navigation.planners.hybrid_astar.gaps import (
    FAR_M,
    MARGIN_M,
    PENALTY,
    PENALTY_FALL_M,
    Body,
    Obstacles,
    gather,
)
from qualia_runners.navigation.planners.hybrid_astar.primitives import BENDING_M2
from qualia_runners.navigation.planners.hybrid_astar.route import Route
from qualia_runners.navigation.planners.hybrid_astar.scene import Cells, Scene

ITERATIONS = 8
SPACING_M = 0.1
SETTLED_M = 0.004
SHORTEST_PART = 8  # steps
DAMPING = 0.02
GRIP = 3000.0  # against sliding, where the tension is 1
TORQUE_M = 0.1  # that shortens a rotation
PROBE_M = 0.07  # to either side, for the slope of the costmap
MAX_SLIDE_M = 0.004  # in a step

Row = tuple[float, float, float, float, float, float]


def smooth(route: Route, scene: Scene, *, keep_yaw: bool) -> tuple[Route, float]:
    """The smoothed route and its cost, which is +inf if it cannot be made to keep the margins."""
    best = _relax(route, scene, keep_yaw)
    for with_fewer_stops in Route.without_short_drives, Route.without_small_rotations:
        if other := with_fewer_stops(best[0]):
            best = min(best, _relax(other, scene, keep_yaw), key=lambda result: result[1])
    return best


def smooth_in_parts(route: Route, scene: Scene) -> Route:
    """For a route that cannot be smoothed whole: all but the parts that stand in the way."""
    if len(route.directions) < SHORTEST_PART:
        return route
    results = [_relax(half, scene, keep_yaw=True) for half in route.halves()]
    first, second = (
        half if cost_m < math.inf else smooth_in_parts(half, scene) for half, cost_m in results
    )
    return first.then(second)


def _relax(route: Route, scene: Scene, keep_yaw: bool) -> tuple[Route, float]:
    for candidate in list(_iterates(route, scene, keep_yaw))[::-3]:
        if _rolls(candidate) and (cost_m := scene.cost_m(candidate)) < math.inf:
            return candidate, cost_m
    return route, math.inf


def _iterates(route: Route, scene: Scene, keep_yaw: bool) -> Iterator[Route]:
    reach_m, world = scene.body.reach_m, (scene.cells, scene.body, scene.obstacles)
    for _ in range(ITERATIONS):
        route = route.evenly_spaced(SPACING_M, reach_m)
        poses, directions = route.poses, route.directions
        band, force, trust_m = _linearise(poses, directions, *world)
        free = np.ones_like(poses, bool)
        free[0], free[-1] = False, (False, False, not keep_yaw)
        band[0] += np.where(free, DAMPING / trust_m[:, None], 1e12).ravel()
        step = solveh_banded(band, force, lower=True, check_finite=False).reshape(-1, 3) * free
        moved_m = np.hypot(step[:, 0], step[:, 1]) + reach_m * abs(step[:, 2])
        poses += step / max((moved_m / trust_m).max(), 1)
        # The poses of a rotation share the position of its first, or else of the route's last.
        places = np.maximum.accumulate(np.arange(len(poses)) * np.append(True, directions != 0))
        poses[:, :2] = poses[np.where(places == places[-1], -1, places), :2]
        yield route
        if moved_m.max() < SETTLED_M:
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
) -> tuple[Floats, Floats, Floats]:
    """The normal equations, as lower bands and forces; and how far each pose may move on them."""
    trust_m = np.full(len(poses), FAR_M)
    band, force = np.zeros((6, poses.size + 3)), np.zeros(poses.size + 3)
    near, nearest = np.empty((len(obstacles.points) + 1, 2)), np.empty((4, 3))
    table, step_m, cost, cell_m = body.gaps_m, body.step_m, cells.cost, cells.size_m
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
            tension -= 200 * max(0.02 - directions[i] * ahead, 0.0)  # no step vanishes
            firm = 200.0 if directions[i] * ahead < 0.03 else 3 / length_m
            _add(band, force, i, rolling, firm, tension * directions[i])
            _add(band, force, i, (sin, -cos, 0.0, -sin, cos, 0.0), 1 / length_m, 0.0)
            bending = BENDING_M2 / length_m
        else:
            _add(band, force, i, rolling, grip, grip * ahead)
            length_m, bending = abs(turn) * body.reach_m, TORQUE_M / max(abs(turn), 0.02)
        _add(band, force, i, turning, bending, bending * turn)

        # 2. The costmap pushes it sideways, down the slope of the cost's logarithm.
        cos, sin = math.cos(yaw), math.sin(yaw)
        here = _log_cost(cost, cell_m, x, y)
        left = _log_cost(cost, cell_m, x - sin * PROBE_M, y + cos * PROBE_M)
        right = _log_cost(cost, cell_m, x + sin * PROBE_M, y - cos * PROBE_M)
        slope, curve = (
            (left - right) / (2 * PROBE_M),
            max(left + right - 2 * here, 0.0) / PROBE_M**2,
        )
        stiffness = length_m * (curve + abs(slope) / PROBE_M)
        _add(band, force, i, (-sin, cos, 0.0, 0.0, 0.0, 0.0), stiffness, length_m * slope)
        for out_m in -FAR_M, -FAR_M / 2, FAR_M / 2, FAR_M:  # it must not jump a costly strip
            if _log_cost(cost, cell_m, x - sin * out_m, y + cos * out_m) > here + 1.5:
                trust_m[i] = PROBE_M

        # 3. The nearest obstacle in each quadrant pushes on the footprint.
        nearest[:] = FAR_M
        for k in range(gather(obstacles, x, y, yaw, body.reach_m + FAR_M, near)):
            px, py = near[k, 0], near[k, 1]
            gap_m, quadrant = gap_to(table, step_m, px, py), 2 * (px > 0) + (py > 0)
            if gap_m < nearest[quadrant, 0]:
                nearest[quadrant, 0], nearest[quadrant, 1], nearest[quadrant, 2] = gap_m, px, py
        swing = body.reach_m**2 * turn
        swept_m, total = math.sqrt(ahead * ahead + swing * turn) + 1e-6, 0.0
        for quadrant in range(4):
            gap_m, px, py = nearest[quadrant, 0], nearest[quadrant, 1], nearest[quadrant, 2]
            trust_m[i] = min(trust_m[i], max(gap_m - MARGIN_M, MARGIN_M))
            if gap_m < FAR_M - 0.01:
                nx = (gap_to(table, step_m, px + 1e-3, py) - gap_m) * 1e3
                ny = (gap_to(table, step_m, px, py + 1e-3) - gap_m) * 1e3
                opening = sin * ny - cos * nx, -sin * nx - cos * ny, nx * py - ny * px
                penalty = PENALTY * math.exp((MARGIN_M - max(gap_m, 0.0)) / PENALTY_FALL_M)
                push, total = swept_m * penalty / PENALTY_FALL_M, total + penalty
                _add(band, force, i, (*opening, 0.0, 0.0, 0.0), push / PENALTY_FALL_M, -push)
        _add(band, force, i, rolling, total / swept_m, total * ahead / swept_m)
        _add(band, force, i, turning, total * body.reach_m**2 / swept_m, total * swing / swept_m)
    return band[:, :-3], force[:-3], trust_m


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
