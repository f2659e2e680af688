"""The gap between the footprint and the centres of lethal cells, at any pose, to about 2 mm.

Throughout this package, poses are (x, y, yaw) rows, in metres from the costmap's origin.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Floats
from qualia_core.jit import kernel
from qualia_core.settings.robot import Robot
from qualia_runners.navigation.costmap import Costmap, Mask
from qualia_runners.navigation.gap_table import gap_table, gap_to

MARGIN_M = 0.04  # the guard's. No more, since a cell's centre may stand in front of its surface
TURN_MARGIN_M = 0.09  # where a corner swings out: also scan noise, and a centre being behind
LEAVING_SLACK_M = 0.015  # a robot alongside a wall cannot steer away without its tail nearing it
FAR_M = 0.22  # a wider gap is as good as any
PENALTY, PENALTY_FALL_M = 16.0, 0.03  # per metre at the margin, and the gap that divides it by e
UNDER_ROBOT_M = 0.03
BAND = 4  # rows of cells


class Body(NamedTuple):
    """The footprint's `gap_table`."""

    gaps_m: Floats
    step_m: float
    reach_m: float


class Obstacles(NamedTuple):
    """The lethal cells that have an open side, sorted by band of rows and then by column."""

    points: Floats
    starts: NDArray[np.int32]
    cell_m: float


@lru_cache(maxsize=4)
def body_of(robot: Robot) -> Body:
    footprint = Footprint(robot)
    step_m = max((footprint.reach_m + FAR_M) / 160, 0.007)
    return Body(gap_table(footprint, FAR_M, step_m), step_m, footprint.reach_m)


def obstacles_of(costmap: Costmap, body: Body, start: Floats) -> Obstacles:
    """Cells that are well under the robot are left out: they cannot be real."""
    cell_m = costmap.grid.resolution_m
    return Obstacles(*_index(costmap.lethal, cell_m, body, start), cell_m)


def penalty(gap_m: Floats) -> Floats:
    """What a narrow gap adds to the cost of a metre."""
    return PENALTY * np.exp((MARGIN_M - np.maximum(gap_m, 0)) / PENALTY_FALL_M)


@kernel
def gaps_at(poses: Floats, body: Body, obstacles: Obstacles) -> Floats:
    """The least gap at each pose, up to `FAR_M`."""
    gaps_m, near = np.empty(len(poses)), np.empty((len(obstacles.points) + 1, 2))
    for i in range(len(poses)):
        count = gather(obstacles, poses[i, 0], poses[i, 1], poses[i, 2], body.reach_m + FAR_M, near)
        least_m = FAR_M
        for k in range(count):
            least_m = min(least_m, gap_to(body.gaps_m, body.step_m, near[k, 0], near[k, 1]))
        gaps_m[i] = least_m
    return gaps_m


@kernel
def gather(
    obstacles: Obstacles, x: float, y: float, yaw: float, radius_m: float, near: Floats
) -> int:
    """Write the obstacles within a radius of a pose to `near`, in its frame, and count them."""
    points, starts, cell_m = obstacles
    bands, last = starts.shape[0], starts.shape[1] - 1
    left = min(max(int((x - radius_m) / cell_m), 0), last)
    right = min(max(int((x + radius_m) / cell_m) + 1, 0), last)
    bottom, top = int((y - radius_m) / cell_m / BAND), int((y + radius_m) / cell_m / BAND)
    cos, sin, count = math.cos(yaw), math.sin(yaw), 0
    for band in range(max(bottom, 0), min(top + 1, bands)):
        for k in range(starts[band, left], starts[band, right]):
            dx, dy = points[k, 0] - x, points[k, 1] - y
            near[count, 0], near[count, 1] = cos * dx + sin * dy, cos * dy - sin * dx
            count += dx * dx + dy * dy < radius_m * radius_m
    return count


@kernel
def _index(
    lethal: Mask, cell_m: float, body: Body, start: Floats
) -> tuple[Floats, NDArray[np.int32]]:
    height, width = lethal.shape
    starts = np.empty(((height + BAND - 1) // BAND, width + 1), np.int32)
    points = np.empty((lethal.size, 2))  # only the pages that are written take memory
    cos, sin, count = math.cos(start[2]), math.sin(start[2]), 0
    for band in range(len(starts)):
        for column in range(width):
            starts[band, column] = count
            for row in range(band * BAND, min(band * BAND + BAND, height)):
                if not lethal[row, column] or (
                    lethal[max(row - 1, 0), column]
                    & lethal[min(row + 1, height - 1), column]
                    & lethal[row, max(column - 1, 0)]
                    & lethal[row, min(column + 1, width - 1)]
                ):
                    continue
                x, y = (column + 0.5) * cell_m, (row + 0.5) * cell_m
                dx, dy = x - start[0], y - start[1]
                gap_m = gap_to(body.gaps_m, body.step_m, cos * dx + sin * dy, cos * dy - sin * dx)
                points[count, 0], points[count, 1] = x, y
                count += gap_m > -UNDER_ROBOT_M
        starts[band, width] = count
    return points[:count], starts
