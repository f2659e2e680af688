"""The search's motion primitives, and how near each one sweeps the footprint to any point."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats
from qualia_core.jit import kernel
from qualia_core.settings.robot import Robot
from qualia_runners.navigation.gap_table import gap_to
from qualia_runners.navigation.planners.hybrid_astar.gaps import (
    FAR_M,
    TURN_MARGIN_M,
    Body,
    body_of,
)

HEADINGS = 96  # counted from the robot's own
HEADING_RAD = math.tau / HEADINGS
STEP_M = 0.15
TIGHT_RADIUS_M = 0.5  # a tighter turn needs `TURN_MARGIN_M`

# Arcs forwards, the same in reverse, and rotation in place.
DIRECTIONS = np.array([1] * 7 + [-1] * 7 + [0, 0])
TURNS = np.array([0, 1, -1, 3, -3, 6, -6] * 2 + [3, -3])

# Costs, in metres of driving where the robot is.
ROTATION_M = 0.4  # per radian
STOP_M = 0.4  # between driving and rotating. Changing direction costs two
BENDING_M2 = 0.25  # times half the squared curvature, per metre


class Sweeps(NamedTuple):
    """`gaps[row, column, primitive]` is the least gap to that point during the primitive.

    It is in millimetres above `LOWEST_M`, and 0 where a tight turn would break its margin. So one
    lookup for each obstacle checks every primitive along its whole length.
    """

    gaps: NDArray[np.uint8]
    step_m: float
    radius_m: float


LOWEST_M = FAR_M - 0.255


@lru_cache(maxsize=4)
def sweeps_of(robot: Robot) -> Sweeps:
    body = body_of(robot)
    radius_m = body.reach_m + FAR_M + STEP_M
    step_m = max(radius_m / 120, 0.007)
    return Sweeps(_sweep(body, step_m, math.ceil(radius_m / step_m)), step_m, radius_m)


@kernel
def along_arc(x: float, y: float, yaw: float, length_m: float, turn: float) -> tuple[float, float]:
    """Where an arc ends. Its length is negative in reverse."""
    chord_m = length_m * math.sin(turn / 2) / (turn / 2) if turn else length_m
    return x + chord_m * math.cos(yaw + turn / 2), y + chord_m * math.sin(yaw + turn / 2)


@kernel
def sweep_gaps(sweeps: Sweeps, points: Floats, gaps: NDArray[np.uint8]) -> None:
    """Lower each primitive's gap to that which it leaves to some points in the base's frame."""
    table, middle = sweeps.gaps, len(sweeps.gaps) // 2 + 0.5
    for k in range(len(points)):
        row = int(points[k, 1] / sweeps.step_m + middle)
        column = int(points[k, 0] / sweeps.step_m + middle)
        for primitive in range(len(TURNS)):
            gaps[primitive] = min(gaps[primitive], table[row, column, primitive])


@kernel
def _sweep(body: Body, step_m: float, middle: int) -> NDArray[np.uint8]:
    size = 2 * middle + 1
    gaps = np.full((size, size, len(TURNS)), 255, np.uint8)
    for primitive in range(len(TURNS)):
        length_m, turn = DIRECTIONS[primitive] * STEP_M, TURNS[primitive] * HEADING_RAD
        is_tight = abs(length_m) < TIGHT_RADIUS_M * abs(turn)
        parts = math.ceil((abs(length_m) + abs(turn) * body.reach_m) / 0.03)
        for part in range(1, parts + 1):
            x, y = along_arc(0.0, 0.0, 0.0, length_m * part / parts, turn * part / parts)
            cos, sin = math.cos(turn * part / parts), math.sin(turn * part / parts)
            for row in range(size):
                for column in range(size):
                    px, py = (column - middle) * step_m, (row - middle) * step_m
                    ahead, left = cos * (px - x) + sin * (py - y), cos * (py - y) - sin * (px - x)
                    gap_m = gap_to(body.gaps_m, body.step_m, ahead, left)
                    if is_tight and gap_m < TURN_MARGIN_M:
                        nearer = gap_m < gap_to(body.gaps_m, body.step_m, px, py) - 0.002
                        gap_m = LOWEST_M if nearer else gap_m
                    level = max(int((gap_m - LOWEST_M) * 1000), 0)
                    gaps[row, column, primitive] = min(gaps[row, column, primitive], level)
    return gaps
