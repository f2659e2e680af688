"""The gap between the true footprint and the nearest obstacle, for thousands of poses at once.

A grid holds the obstacle point nearest to each cell. Probes round the outline look those up, and a
table in the base's frame gives each one's distance from the outline. So the result is as exact as
the points, although the cells are coarse.
"""

import math

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Floats
from qualia_core.jit import kernel
from qualia_runners.navigation.gap_table import gap_table, gap_to

RANGE_M = 0.3  # a wider gap is reported as this
CELL_M, TABLE_CELL_M = 0.05, 0.02
PROBE_SPACING_M = 0.16

Nearest = NDArray[np.int32]


class Outline:
    def __init__(self, footprint: Footprint) -> None:
        self.reach_m, self.is_disc = footprint.reach_m, footprint.is_disc
        self.table = gap_table(footprint, RANGE_M, TABLE_CELL_M)
        self.probes = _probes(footprint.outline())


class ClearanceField:
    """`points` is (n, 3), in the base's frame: x, y, and a slack that is added to its gap."""

    def __init__(self, outline: Outline, points: Floats, radius_m: float) -> None:
        self._outline, self._points = outline, points
        span = math.ceil((radius_m + outline.reach_m) / CELL_M)
        self._nearest = _nearest_points(points, span)

    def gaps_m(self, poses: Floats) -> Floats:
        """For (..., 3 or more) poses. Negative where a point is inside the outline."""
        outline, flat = self._outline, poses.reshape(-1, poses.shape[-1])
        gaps_m = _gaps_m(
            flat, outline.is_disc, outline.probes, outline.table, self._nearest, self._points
        )
        return gaps_m.reshape(poses.shape[:-1])


def _probes(corners: Floats) -> Floats:
    """Points along an outline, at most `PROBE_SPACING_M` apart."""
    probes = [corners[0]]
    for a, b in zip(corners, np.roll(corners, -1, axis=0), strict=True):
        if math.dist(a, probes[-1]) > PROBE_SPACING_M * 0.7:
            probes.append(a)
        parts = math.ceil(math.dist(a, b) / PROBE_SPACING_M)
        probes += [a + (b - a) * part / parts for part in range(1, parts)]
    return np.array(probes)


@kernel
def _nearest_points(points: Floats, span: int) -> Nearest:
    size, reach = 2 * span, RANGE_M / CELL_M + 1.5
    nearest = np.full((size, size), -1, np.int32)
    squares = np.full((size, size), reach * reach)
    for i in range(len(points)):
        x, y = points[i, 0] / CELL_M + span - 0.5, points[i, 1] / CELL_M + span - 0.5
        handicap = (points[i, 2] / CELL_M + 1) ** 2 - 1
        for row in range(max(int(y - reach) + 1, 0), min(int(y + reach) + 1, size)):
            for column in range(max(int(x - reach) + 1, 0), min(int(x + reach) + 1, size)):
                square = (column - x) ** 2 + (row - y) ** 2 + handicap
                if square < squares[row, column]:
                    squares[row, column], nearest[row, column] = square, i
    return nearest


@kernel
def _gaps_m(
    poses: Floats, is_disc: bool, probes: Floats, table: Floats, nearest: Nearest, points: Floats
) -> Floats:
    gaps_m = np.empty(len(poses))
    size = len(nearest)
    for k in range(len(poses)):
        x, y = poses[k, 0], poses[k, 1]
        cos, sin = (1.0, 0.0) if is_disc else (math.cos(poses[k, 2]), math.sin(poses[k, 2]))
        gap_m = RANGE_M
        for p in range(len(probes)):
            column = (x + cos * probes[p, 0] - sin * probes[p, 1]) * (1 / CELL_M) + size // 2
            row = (y + sin * probes[p, 0] + cos * probes[p, 1]) * (1 / CELL_M) + size // 2
            if not (0 <= row < size and 0 <= column < size):
                continue
            i = nearest[int(row), int(column)]
            if i < 0:
                continue
            dx, dy = points[i, 0] - x, points[i, 1] - y
            ahead, left = cos * dx + sin * dy, cos * dy - sin * dx
            gap_m = min(gap_m, gap_to(table, TABLE_CELL_M, ahead, left) + points[i, 2])
        gaps_m[k] = gap_m
    return gaps_m
