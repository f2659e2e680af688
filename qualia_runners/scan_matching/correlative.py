"""Correlative scan matching: an exhaustive search of a window, when ICP has no close guess."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats, Pose2, wrap
from qualia_core.jit import kernel
from qualia_runners.scan_matching.point_cloud import Cloud

CELL_M = 0.2
BLUR_M = 0.2
MAX_POINTS = 200
LAYERS = 8  # of the likelihood field, by normal: a point scores only where the normals agree
DISTINCT_M = 0.6


class Window(NamedTuple):
    """How far to search on either side of a guess."""

    x_m: float
    y_m: float
    yaw: float


def normal_weights(cloud: Cloud) -> Floats:
    """Weights that sum to 1 and favor rare normals, so a long wall cannot outweigh a door frame."""
    angles = np.arctan2(cloud[:, 3], cloud[:, 2]).astype(np.float64)
    bins = np.floor(angles % math.pi * (12 / math.pi)).astype(np.intp) % 12
    counts = np.bincount(bins, minlength=12)
    density = counts + np.roll(counts, 1) + np.roll(counts, -1)
    weights: Floats = 1 / (density[bins] + 0.1 * len(cloud))
    return weights / float(weights.sum())


def search(cloud: Cloud, surfels: Cloud, guess: Pose2, window: Window, count: int) -> list[Pose2]:
    """Up to `count` distinct poses that align `cloud` with `surfels`, the best first."""
    if not len(cloud) or not len(surfels):
        return []
    quantiles = (np.arange(MAX_POINTS) + 0.5) / MAX_POINTS
    sample = cloud[np.searchsorted(np.cumsum(normal_weights(cloud)), quantiles)]
    reach_m = max(float(np.sort(np.hypot(sample[:, 0], sample[:, 1]))[MAX_POINTS * 4 // 5]), 2)
    turns = math.ceil(min(window.yaw, math.pi) * reach_m / (1.5 * CELL_M))
    yaws = guess.yaw + np.linspace(-1, 1, 2 * turns + 1) * min(window.yaw, math.pi)
    half_x, half_y = math.ceil(window.x_m / CELL_M), math.ceil(window.y_m / CELL_M)

    margin = (np.array([2 * half_x, 2 * half_y]) + 4) * CELL_M
    corner = surfels[:, :2].min(axis=0) - margin
    columns, rows = ((surfels[:, :2].max(axis=0) + margin - corner) / CELL_M).astype(int) + 1
    likelihood = np.zeros((LAYERS, rows, columns), np.uint8)
    _fill_field(surfels, corner[0], corner[1], likelihood)
    best = np.zeros((2 * half_y + 1, 2 * half_x + 1), np.int32)
    best_yaw = np.zeros(best.shape)
    left, bottom = guess.x - half_x * CELL_M, guess.y - half_y * CELL_M
    _correlate(sample, likelihood, left - corner[0], bottom - corner[1], yaws, best, best_yaw)

    poses: list[Pose2] = []  # by non-maximum suppression
    cells = round(DISTINCT_M / CELL_M)
    min_score = best.max() // 2
    while len(poses) < count and best.max() > min_score:
        row, column = divmod(int(best.argmax()), best.shape[1])
        yaw = wrap(float(best_yaw[row, column]))
        poses.append(Pose2(left + column * CELL_M, bottom + row * CELL_M, yaw))
        best[max(row - cells, 0) : row + cells + 1, max(column - cells, 0) : column + cells + 1] = 0
    return poses


@kernel
def _fill_field(surfels: Cloud, left: float, bottom: float, likelihood: NDArray[np.uint8]) -> None:
    for index in range(len(surfels)):
        x, y = (surfels[index, 0] - left) / CELL_M, (surfels[index, 1] - bottom) / CELL_M
        below = math.floor(math.atan2(surfels[index, 3], surfels[index, 2]) / math.tau * LAYERS)
        for row in range(int(y) - 1, int(y) + 2):
            for column in range(int(x) - 1, int(x) + 2):
                gap = ((column + 0.5 - x) ** 2 + (row + 0.5 - y) ** 2) * (CELL_M / BLUR_M) ** 2
                value = int(255 * max(1 - gap / 4, 0) ** 2)
                for layer in (below % LAYERS, (below + 1) % LAYERS):
                    likelihood[layer, row, column] = max(likelihood[layer, row, column], value)


@kernel
def _correlate(
    cloud: Cloud,
    likelihood: NDArray[np.uint8],
    left: float,
    bottom: float,
    yaws: Floats,
    best: NDArray[np.int32],
    best_yaw: Floats,
) -> None:
    """For each shift from (left, bottom), keep the best score over `yaws`, and its yaw."""
    height, width = best.shape
    _, rows, columns = likelihood.shape
    angles = np.empty(len(cloud))
    for index in range(len(cloud)):
        angles[index] = math.atan2(cloud[index, 3], cloud[index, 2])
    for yaw in yaws:
        cos, sin = math.cos(yaw), math.sin(yaw)
        scores = np.full((height, width), 0, np.int32)
        for index in range(len(cloud)):
            x = math.floor((left + cos * cloud[index, 0] - sin * cloud[index, 1]) / CELL_M)
            y = math.floor((bottom + sin * cloud[index, 0] + cos * cloud[index, 1]) / CELL_M)
            if not (0 <= x <= columns - width and 0 <= y <= rows - height):
                continue
            layer = math.floor((angles[index] + yaw) / math.tau * LAYERS + 0.5) % LAYERS
            for row in range(height):
                for column in range(np.uint32(width)):  # unsigned, so that it vectorizes
                    scores[row, column] += likelihood[layer, y + row, np.uint32(x) + column]
        for row in range(height):
            for column in range(width):
                if scores[row, column] > best[row, column]:
                    best[row, column], best_yaw[row, column] = scores[row, column], yaw
