"""What the HTML report draws: the part of the map that was driven in, and the path."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qualia_arena_recorder.audit.claims import Cause
from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import Floats

MARGIN_M, SMALLEST_M = 2.5, 8.0
MAX_SIDE_CELLS, MAX_POINTS = 1000, 3000
JUMP_M = 1.0  # between two steps: the pose was corrected, and the robot did not drive that


class Stroke(NamedTuple):
    points: Floats
    is_after_cause: bool


class Scene(NamedTuple):
    low: tuple[float, float]
    high: tuple[float, float]
    """The corners of the view."""
    grid: Grid | None
    strokes: list[Stroke]


def scene_of(
    grid: Grid | None, times_ns: NDArray[np.int64], poses: Floats, cause: Cause | None
) -> Scene | None:
    """None if there is neither a map nor a pose."""
    known = np.isfinite(poses[:, :2]).all(axis=1)
    points, times_ns = poses[known, :2], times_ns[known]
    place = [(each.x, each.y) for each in (cause.pose, cause.blocked_at) if each] if cause else []
    if not len(shown := np.vstack([points, *place])):
        if grid is None:
            return None
        shown = np.array([(0, 0), grid.cells.shape[::-1]]) * grid.resolution_m + grid.origin
    centre, size_m = (shown.min(axis=0) + shown.max(axis=0)) / 2, np.ptp(shown, axis=0)
    size_m = np.maximum(size_m + 2 * MARGIN_M, SMALLEST_M)
    size_m = np.maximum(size_m, size_m[::-1] * (1.0, 0.6))  # from square to 5 : 3
    low, high = centre - size_m / 2, centre + size_m / 2
    after = times_ns > cause.start_ns if cause else np.zeros(len(points), bool)
    cropped = _cropped(grid, low, high) if grid is not None else None
    return Scene((low[0], low[1]), (high[0], high[1]), cropped, _strokes(points, after))


def _strokes(points: Floats, after: NDArray[np.bool_]) -> list[Stroke]:
    jumps = np.flatnonzero(np.hypot(*np.diff(points, axis=0).T) > JUMP_M) + 1
    stride, strokes = max(math.ceil(len(points) / MAX_POINTS), 1), []
    for steps in np.split(np.arange(len(points)), jumps):
        before, later = steps[~after[steps]], steps[after[steps]]
        if len(later):
            later = np.concatenate([before[-1:], later])
        for part, is_after in ((before, False), (later, True)):
            if len(part):
                strokes.append(Stroke(points[np.append(part[::stride], part[-1])], is_after))
    return strokes[-MAX_POINTS:]


def _cropped(grid: Grid, low: Floats, high: Floats) -> Grid | None:
    """In larger cells if it has too many. A wall prevails in each, and then floor."""
    corners = (np.array([low, high]) - grid.origin) / grid.resolution_m + [[0], [1]]
    (left, bottom), (right, top) = np.clip(corners, 0, grid.cells.shape[::-1]).astype(int)
    if not (cells := grid.cells[bottom:top, left:right]).size:
        return None
    factor = math.ceil(max(cells.shape) / MAX_SIDE_CELLS)
    for axis in (0, 1):
        cells = np.maximum.reduceat(cells, np.arange(0, cells.shape[axis], factor), axis)
    x, y = np.array([left, bottom]) * grid.resolution_m + grid.origin
    return Grid(cells, grid.resolution_m * factor, (x, y))
