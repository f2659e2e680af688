"""Smooths a lattice path by shortcutting and relaxation, with no more cost or less clearance."""

import math

import numpy as np

from qualia_core.geometry.pose import Floats
from qualia_core.jit import kernel
from qualia_runners.navigation.bilinear import sample
from qualia_runners.navigation.costmap import Costmap, Field
from qualia_runners.navigation.path import arc_lengths_m

SPACING_M = 0.1
MAX_SHORTCUT = 80  # lattice nodes
RELAXATIONS = 40


def smooth(path: Floats, costmap: Costmap) -> Floats:
    """Take every shortcut that costs less, space the points evenly, then relax them."""
    grid, fields = costmap.grid, (costmap.cost, costmap.clearance_m, costmap.needed_m)
    corners = _shortcut((path - grid.origin) / grid.resolution_m, *fields)
    along_m = arc_lengths_m(corners) * grid.resolution_m
    even_m = np.linspace(0, along_m[-1], 2 + int(along_m[-1] / SPACING_M))
    points = np.column_stack([np.interp(even_m, along_m, axis) for axis in corners.T])
    _relax(points, *fields)
    smoothed: Floats = points * grid.resolution_m + grid.origin
    return smoothed


def line_costs_m(costmap: Costmap, start: Floats, ends: Floats, needed_m: float) -> Floats:
    """The cost of a straight line to each end; +inf if it has less clearance than is needed."""
    grid = costmap.grid
    start, ends = ((each - grid.origin) / grid.resolution_m for each in (start, ends))
    return _line_costs(start, ends, costmap.cost, costmap.clearance_m, needed_m) * grid.resolution_m


@kernel
def _line_cost(a: Floats, b: Floats, cost: Field, clearance_m: Field, needed_m: float) -> float:
    length = math.hypot(b[0] - a[0], b[1] - a[1])
    steps = int(length) + 1
    total = 0.0
    for step in range(steps):
        fraction = (step + 0.5) / steps
        x, y = a[0] + fraction * (b[0] - a[0]), a[1] + fraction * (b[1] - a[1])
        if sample(clearance_m, x, y) < needed_m:
            return math.inf
        total += sample(cost, x, y)
    return total * length / steps


@kernel
def _line_costs(
    a: Floats, ends: Floats, cost: Field, clearance_m: Field, needed_m: float
) -> Floats:
    costs = np.empty(len(ends))
    for i in range(len(ends)):
        costs[i] = _line_cost(a, ends[i], cost, clearance_m, needed_m)
    return costs


@kernel
def _shortcut(points: Floats, cost: Field, clearance_m: Field, needed_m: float) -> Floats:
    corners = points.copy()
    count, anchor = 1, 0
    while anchor < len(points) - 1:
        along, best = 0.0, anchor + 1
        for end in range(anchor + 1, min(anchor + MAX_SHORTCUT, len(points))):
            along += _line_cost(points[end - 1], points[end], cost, clearance_m, 0.0)
            if _line_cost(points[anchor], points[end], cost, clearance_m, needed_m) < along + 1e-3:
                best = end
            elif end > best + 8:
                break
        corners[count, 0], corners[count, 1] = points[best, 0], points[best, 1]
        count, anchor = count + 1, best
    return corners[:count]


@kernel
def _relax(points: Floats, cost: Field, clearance_m: Field, needed_m: float) -> None:
    """Move each point towards the cheapest curve, whose curvature is the gradient of log cost."""
    for _ in range(RELAXATIONS):
        for i in range(1, len(points) - 1):
            x, y = points[i, 0], points[i, 1]
            dx, dy = points[i + 1, 0] - points[i - 1, 0], points[i + 1, 1] - points[i - 1, 1]
            chord = math.hypot(dx, dy) + 1e-9
            across_x, across_y = -dy / chord, dx / chord
            left = sample(cost, x + across_x, y + across_y)
            right = sample(cost, x - across_x, y - across_y)
            push = chord * chord / 8 * (right - left) / (right + left)
            to_x = (x + points[i - 1, 0] + dx / 2 + push * across_x) / 2
            to_y = (y + points[i - 1, 1] + dy / 2 + push * across_y) / 2
            if sample(clearance_m, to_x, to_y) >= min(needed_m, sample(clearance_m, x, y)):
                points[i, 0], points[i, 1] = to_x, to_y
