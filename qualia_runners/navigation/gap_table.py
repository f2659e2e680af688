"""The signed distance to the footprint's outline, as a table that kernels can read."""

import math

import numpy as np

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Floats
from qualia_core.jit import kernel
from qualia_runners.navigation.bilinear import bilinear


def gap_table(footprint: Footprint, range_m: float, step_m: float) -> Floats:
    """A square of points centred on the base's origin. It holds every gap up to `range_m`."""
    span = math.ceil((footprint.reach_m + range_m) / step_m)
    axis = np.arange(-span, span + 1) * step_m
    return footprint.gap_m(*np.meshgrid(axis, axis))


@kernel
def gap_to(table: Floats, step_m: float, x: float, y: float) -> float:
    """To a point in the base's frame. Off the table, it is some gap wider than the range."""
    middle, scale = len(table) // 2, 1 / step_m  # the compiler moves this out of a loop
    x, y = x * scale + middle, y * scale + middle
    if not (0 <= x < 2 * middle and 0 <= y < 2 * middle):
        return float(table[0, 0])
    return bilinear(table, x, y)
