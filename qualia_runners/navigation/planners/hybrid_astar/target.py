"""Where a route must end: at the goal, or as near to it as the body fits."""

import math
from typing import NamedTuple

import numpy as np

from qualia_core.geometry.pose import Floats, wrap
from qualia_core.state.site import MapPose
from qualia_runners.navigation.planners.hybrid_astar.gaps import MARGIN_M, TURN_MARGIN_M
from qualia_runners.navigation.planners.hybrid_astar.primitives import HEADING_RAD, HEADINGS
from qualia_runners.navigation.planners.hybrid_astar.scene import Scene
from qualia_runners.navigation.tolerances import GOAL_TOLERANCE_M

FITS_M = MARGIN_M + 0.01
TRIED_EVERY_M = 0.025
TRIED_YAWS = 32


class Target(NamedTuple):
    x: float
    y: float
    yaw: float
    """NaN if any will do."""
    from_left: float
    from_right: float
    """How far the robot has room to rotate to that yaw, clockwise and anticlockwise."""


def choose_target(scene: Scene, goal: MapPose) -> Target | None:
    """The position comes first: the yaw is dropped if the body fits there only another way."""
    point = np.subtract((goal.x, goal.y), scene.origin)
    wanted = [] if goal.yaw is None else [np.array([goal.yaw])]
    choices = [*wanted, np.arange(TRIED_YAWS) * math.tau / TRIED_YAWS]
    for within_m, needed_m in (0.0, FITS_M), (GOAL_TOLERANCE_M, TURN_MARGIN_M):
        for yaws in choices:
            if (found := _nearest_fit(scene, point, yaws, within_m, needed_m)) is not None:
                return target_at(scene, found[0], found[1], yaws[0] if len(yaws) == 1 else math.nan)
    return None


def _nearest_fit(
    scene: Scene, point: Floats, yaws: Floats, within_m: float, needed_m: float
) -> Floats | None:
    for radius_m in np.linspace(0, within_m, 1 + round(within_m / TRIED_EVERY_M)):
        bearings = np.linspace(0, math.tau, 1 + int(4 * radius_m / TRIED_EVERY_M), endpoint=False)
        ring = point + radius_m * np.column_stack((np.cos(bearings), np.sin(bearings)))
        ring = ring[scene.cell_costs(ring) < np.inf]
        poses = np.column_stack((ring.repeat(len(yaws), axis=0), np.tile(yaws, len(ring))))
        if (gaps_m := scene.gaps_m(poses)).max(initial=0) >= needed_m:
            nearest: Floats = poses[gaps_m.argmax(), :2]
            return nearest
    return None


def target_at(scene: Scene, x: float, y: float, yaw: float) -> Target:
    x, y = float(x), float(y)
    if math.isnan(yaw):
        return Target(x, y, yaw, 0.0, 0.0)
    yaws = yaw + np.arange(HEADINGS + 1) * HEADING_RAD
    blocked = scene.gaps_m(np.column_stack(np.broadcast_arrays(x, y, yaws))) < TURN_MARGIN_M
    left, right = (
        max(int(side.argmax()) - 1, 0) * HEADING_RAD if side.any() else math.pi
        for side in (blocked, blocked[::-1])
    )
    return Target(x, y, float(wrap(yaw)), left, right)
