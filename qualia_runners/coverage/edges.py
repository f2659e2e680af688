"""The headland: one stroke along every wall, as near as the robot may go."""

import math
from itertools import pairwise

import numpy as np

from qualia_core.geometry.pose import Floats
from qualia_runners.coverage.floor import TUCKED_M, Floor
from qualia_runners.coverage.tool import SPACING_M, spans
from qualia_runners.navigation.costmap import Mask

PIECE_M = 2.5  # a tour may leave a wall this often, to sweep the room
BRIDGED_M = 0.8  # of swept floor, between two stretches that are not
LEAST_SHARE = 0.12  # of the tool's width that a stretch must newly sweep
TUCKED_SHARE = 0.15  # of a polygon's stretch along a wall that must be wanted, to drive it all
SMOOTHED = 9  # points over which that is averaged


def edge_strokes(floor: Floor, todo: Mask) -> list[Floats]:
    """Those that sweep some of `todo`, from which they are erased, but for an overlap."""
    grid, tool, strokes = floor.grid, floor.tool, []
    least = LEAST_SHARE * tool.width_m * SPACING_M / grid.resolution_m**2
    trial, wall_side = todo.copy(), todo.copy()
    narrower = tool._replace(width_m=tool.width_m - 2 * tool.overlap_m)
    for points in floor.rings:
        counts = tool.erase(trial, grid, floor.walls, points)
        gains = np.convolve(np.pad(counts, SMOOTHED // 2), np.ones(SMOOTHED) / SMOOTHED, "valid")
        is_wanted, is_tucked = gains >= least, floor.room_at(points) < -TUCKED_M
        for start, stop in spans(is_tucked):  # a stroke ends only where the robot can turn
            is_wanted[max(start - 1, 0) : stop + 1] |= is_wanted[start:stop].mean() > TUCKED_SHARE
            is_wanted[start:stop] = is_wanted[max(start - 1, 0)] and is_wanted[stop % len(points)]
        for start, stop in spans(is_wanted, round(BRIDGED_M / SPACING_M)):
            tool.erase(wall_side, grid, floor.walls, points[start:stop])
            narrower.erase(todo, grid, floor.walls, points[start:stop])
            strokes += _pieces(points[start:stop], is_tucked[start:stop])
    todo &= wall_side | (floor.room_m >= 0)
    return strokes


def _pieces(points: Floats, is_tucked: Mask) -> list[Floats]:
    last, free = len(points) - 1, np.flatnonzero(~is_tucked)
    even = np.linspace(0, last, math.ceil(len(points) * SPACING_M / PIECE_M) + 1)[1:-1]
    cuts = np.append(free, last)[free.searchsorted(even)]
    ends = [0, *np.unique(np.append(cuts, last)).tolist()]
    return [points[start : stop + 1] for start, stop in pairwise(ends)]
