"""Parallel lanes over the floor that the edge strokes leave, each room at its own angle."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from qualia_core.geometry.pose import Floats, Pose2
from qualia_runners.coverage.floor import Floor
from qualia_runners.coverage.tool import resampled, spans
from qualia_runners.navigation.costmap import Mask

BIN_M = 0.05  # along a lane
BRIDGED_M = 0.6  # of swept floor, which a lane crosses rather than end
END_SHARE = 0.05  # of the tool's width: how far a lane stops short of its last cell
TURN_M = 0.5  # what one more lane costs, beyond its length
LEAST_SHARE, LEAST_M = 0.1, 0.04  # a lane must newly sweep this share of its width, or this much
LEAST_M2 = 0.012
LONG_M = 3.0, 1.5, 0.0  # what shorter lanes would sweep gets another choice of angle
ANGLES, OUTLINE_POINTS = 4, 1500
SLACK_M = 0.02  # how far the follower can be trusted to bend a stroke away from a wall


class _Layout(NamedTuple):
    cost_m: float
    ends: list[Floats]
    """Of each lane."""


def lane_strokes(floor: Floor, todo: Mask) -> list[Floats]:
    """They are erased from `todo`."""
    grid, strokes = floor.grid, []
    for long_m in LONG_M:
        for points, outline in _patches(floor, todo):
            layouts = (_lay(floor, points, angle) for angle in _angles(outline, grid.resolution_m))
            ends = min(layouts, key=lambda layout: layout.cost_m).ends
            for lane in _long_ones(ends, long_m):
                lane = resampled(lane)
                for start, stop in spans(floor.room_at(lane) >= -SLACK_M):
                    cells = floor.tool.erase(todo, grid, floor.walls, lane[start:stop]).sum()
                    if cells * grid.resolution_m**2 >= LEAST_M2:
                        strokes.append(lane[start:stop])
    return strokes


def _long_ones(ends: list[Floats], long_m: float) -> list[Floats]:
    """All of them, if none is long."""
    return [lane for lane in ends if math.dist(*lane) >= long_m] or ends


def _patches(floor: Floor, todo: Mask) -> Iterator[tuple[Floats, Floats]]:
    """The centres of each connected patch's cells, and of those on its outline."""
    grid, (labels, _) = floor.grid, ndimage.label(todo)
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        patch = labels[box] == label
        if patch.sum() * grid.resolution_m**2 >= LEAST_M2:
            corner = np.array([box[1].start, box[0].start]) * grid.resolution_m
            outline = patch & ~ndimage.binary_erosion(patch)
            yield tuple(grid.centres(*np.nonzero(each)) + corner for each in (patch, outline))


def _angles(outline: Floats, cell_m: float) -> list[float]:
    """The directions of the outline's straight sides, by a Hough transform."""
    points = outline[:: math.ceil(len(outline) / OUTLINE_POINTS)] - outline[0]
    size = np.hypot(*np.ptp(points, axis=0)) / cell_m + 1
    count = 4 * math.ceil(min(size, 360) / 2)
    angles = np.arange(count) * math.pi / count
    across = np.column_stack((-np.sin(angles), np.cos(angles))) @ points.T / cell_m
    bins = (across - across.min(axis=1, keepdims=True) + 0.5).astype(np.intp)
    scores = np.array([np.square(np.bincount(row)).sum() for row in bins])
    chosen: list[float] = []
    for angle in angles[np.argsort(-scores, kind="stable")].tolist():
        if all(abs(math.sin(angle - other)) > 0.15 for other in chosen):
            chosen.append(angle)
            if len(chosen) == ANGLES:
                break
    return chosen


def _lay(floor: Floor, points: Floats, angle: float) -> _Layout:
    """Dynamic programming across the patch chooses the strips that cost least."""
    # 1. Bin the cells, along the lanes and across them. Each is halved, against aliasing.
    cell_m, width_m = floor.grid.resolution_m, floor.tool.width_m
    pitch_m = width_m - floor.tool.overlap_m
    depth = max(int(2 * pitch_m / cell_m + 1e-6), 1)  # rows in a strip
    row_m, turned = pitch_m / depth, Pose2(yaw=-angle).apply(points - points[0])
    low = turned.min(axis=0) - (BIN_M / 2, cell_m / 2)
    along, across = (turned - low).T
    columns = np.tile(along / BIN_M, 2).astype(np.intp)
    rows = (np.append(across - cell_m / 4, across + cell_m / 4) / row_m).astype(np.intp)
    height, length = rows.max() + 1, columns.max() + 1
    counts = np.bincount(rows * length + columns, minlength=(height + depth) * length)
    counts = counts.reshape(-1, length)

    # 2. Price the strip that begins at each row, and the loss of that row.
    below = np.vstack((np.zeros(length, np.int32), counts.cumsum(axis=0, dtype=np.int32)))
    filled = below[depth : depth + height] > below[:height]
    filled[:, 1:-1] |= filled[:, :-2] & filled[:, 2:]
    starts = np.diff(filled, axis=1, prepend=False) & filled
    strips_m = (BIN_M * filled.sum(axis=1) + TURN_M * starts.sum(axis=1)).tolist()
    losses_m = (counts.sum(axis=1) * cell_m**2 / 2 / min(LEAST_SHARE * width_m, LEAST_M)).tolist()

    # 3. From the far side, find the least cost of everything beyond each row.
    costs_m = [0.0] * (height + depth)
    for row in reversed(range(height)):
        costs_m[row] = min(losses_m[row] + costs_m[row + 1], strips_m[row] + costs_m[row + depth])

    # 4. Run a lane down the middle of each stretch of the chosen strips.
    ends, row, map_from_bins = [], 0, Pose2(*points[0])._replace(yaw=angle) @ Pose2(*low)
    while row < height:
        if costs_m[row] == losses_m[row] + costs_m[row + 1]:
            row += 1
            continue
        for start, stop in spans(filled[row], round(BRIDGED_M / BIN_M)):
            used = np.flatnonzero(counts[row : row + depth, start:stop].any(axis=1))
            middle_m = (row + (used[0] + used[-1] + 1) / 2) * row_m
            short_m = min(END_SHARE * width_m, (stop - start - 0.5) * BIN_M / 2)
            lane = (start * BIN_M + short_m, middle_m), (stop * BIN_M - short_m, middle_m)
            ends.append(map_from_bins.apply(np.array(lane)))
        row += depth
    return _Layout(costs_m[0], ends)
