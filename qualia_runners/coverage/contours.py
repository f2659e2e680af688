"""The curves that run along the walls."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import shapely

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Floats
from qualia_runners.navigation.costmap import Field

STEPS = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])  # rows and columns, anticlockwise
STRAIGHT_M = 0.04  # a wall is straight if it is within this of a line
OVERSHOOT_M = 0.03  # a polygon that stops this much too near a wall can still turn
SLOPE = 0.12  # at which a polygon comes up to a wall, and leaves it
CORNER_M = 0.1  # of a straight stretch, at each end, in which it still has room to turn


def turning_m(footprint: Footprint) -> float:
    """The radius of the disc that a sweep takes the robot to be, wherever it turns."""
    return footprint.reach_m + (0.0 if footprint.is_disc else OVERSHOOT_M)


def tuck_m(footprint: Footprint) -> float:
    """How much nearer to a straight wall a polygon may drive than it may turn."""
    swing_m = SLOPE * float(np.abs(footprint.outline()[:, 0]).max())
    return max(turning_m(footprint) - footprint.half_width_m - swing_m, 0.0)


def tucked(ring: Floats, depth_m: float) -> Floats:
    """A curve with walls to its right, whose straight stretches are moved towards them."""
    points = ring @ (1, 1j)
    numbered = shapely.LineString(np.column_stack((ring, np.arange(len(ring)))))
    simple = shapely.get_coordinates(numbered.simplify(STRAIGHT_M), include_z=True)
    for first, last in pairwise(simple[:, 2].astype(int).tolist()):
        chord = points[last] - points[first]
        if (length_m := abs(chord)) > 2 * CORNER_M + depth_m / SLOPE:
            local = (points[first:last] - points[first]) * length_m / chord
            ramp_m = SLOPE * (np.minimum(local.real, length_m - local.real) - CORNER_M).clip(min=0)
            left_m = np.maximum(local.imag - ramp_m, local.imag.max() - depth_m)
            local = local.real + 1j * np.minimum(left_m, local.imag)
            points[first:last] = points[first] + local * chord / length_m
    return np.column_stack((points.real, points.imag))


def contours(field: Field) -> Iterator[Floats]:
    """Marching squares: the closed curves on which a field is zero, as x and y in cells.

    Each has the negative side to its right. The field must be negative along its border.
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
