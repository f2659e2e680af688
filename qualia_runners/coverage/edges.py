"""The headland: one stroke along every wall, as near as the robot may go."""

import math
from collections.abc import Iterator

import numpy as np

from qualia_core.geometry.pose import Floats
from qualia_runners.coverage.floor import Floor
from qualia_runners.coverage.tool import SPACING_M, resampled, spans
from qualia_runners.navigation.costmap import Field, Mask

PIECE_M = 2.5  # a tour may leave a wall this often, to sweep the room
BRIDGED_M = 0.8  # of swept floor, between two stretches that are not
LEAST_SHARE = 0.12  # of the tool's width that a stretch must newly sweep
SMOOTHED = 9  # points over which that is averaged
STEPS = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])  # rows and columns, anticlockwise


def edge_strokes(floor: Floor, todo: Mask) -> list[Floats]:
    """Those that sweep some of `todo`, from which they are erased, but for an overlap."""
    grid, tool, strokes = floor.grid, floor.tool, []
    least = LEAST_SHARE * tool.width_m * SPACING_M / grid.resolution_m**2
    trial, wall_side = todo.copy(), todo.copy()
    narrower = tool._replace(width_m=tool.width_m - 2 * tool.overlap_m)
    for ring in contours(floor.room_m):
        points = resampled(ring * grid.resolution_m + grid.origin)
        counts = tool.erase(trial, grid, floor.walls, points)
        gains = np.convolve(np.pad(counts, SMOOTHED // 2), np.ones(SMOOTHED) / SMOOTHED, "valid")
        for start, stop in spans(gains >= least, round(BRIDGED_M / SPACING_M)):
            tool.erase(wall_side, grid, floor.walls, points[start:stop])
            narrower.erase(todo, grid, floor.walls, points[start:stop])
            count = math.ceil((stop - start) * SPACING_M / PIECE_M)
            cuts = np.linspace(start, stop - 1, count + 1).round().astype(int)
            strokes += [points[cuts[i] : cuts[i + 1] + 1] for i in range(count)]
    todo &= wall_side | (floor.room_m >= 0)
    return strokes


def contours(field: Field) -> Iterator[Floats]:
    """Marching squares: the closed curves on which a field is zero, as x and y in cells.

    The field must be negative along its border.
    """
    # 1. Find each side that a cell within shares with a cell without.
    inside, width = field >= 0, field.shape[1]
    steps = STEPS @ (width, 1)
    flat, values = inside.ravel(), field.ravel()
    found = [np.flatnonzero(flat & ~np.roll(flat, -step)) for step in steps]
    keys = np.sort(np.concatenate([4 * cells + side for side, cells in enumerate(found)]))
    cells, sides = np.divmod(keys, 4)

    # 2. The curve crosses it where the field, interpolated, is zero.
    fractions = values[cells] / (values[cells] - values[cells + steps[sides]])
    points = np.column_stack(np.divmod(cells, width)) + 0.5 + fractions[:, None] * STEPS[sides]

    # 3. From there it turns right, goes straight on, or turns left.
    ahead = cells + steps[(sides + 1) % 4]
    across = ahead + steps[sides]
    options = 4 * across + (sides - 1) % 4, 4 * ahead + sides
    following = np.select((flat[across], flat[ahead]), options, 4 * cells + (sides + 1) % 4)
    successors = np.searchsorted(keys, following).tolist()
    for first in range(len(keys)):
        ring = [first]
        while (successor := successors[ring[-1]]) >= 0:
            successors[ring[-1]] = -1
            ring.append(successor)
        if len(ring) > 1:
            yield points[ring, ::-1]
