"""Point-to-line ICP of a cloud against surfels: points with normals, averaged per cell."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.jit import kernel
from qualia_runners.scan_matching.point_cloud import MAX_RANGE_M, Cloud

SURFEL_M = 0.1
MAX_PAIR_M = 0.3  # the maximum correspondence distance
MIN_PAIR_COS = math.cos(math.radians(45))
POINT_SIGMA_M = 0.03
MAX_KERNEL_M = 0.2
INLIER_M = 0.08
MIN_SUPPORT = 1.5  # with less support, a direction is degenerate and the prior decides it
STRONG_SUPPORT = 12.0  # more than a person can give
MAX_ITERATIONS = 20

Index = tuple[Cloud, NDArray[np.int32], float, float, int, int]
"""Surfels sorted into square buckets: surfels, each bucket's start, left, bottom, columns, rows."""

NO_PRIOR = 1e-4


@dataclass(frozen=True, eq=False)
class Match:
    pose: Pose2
    information: Floats
    """Of (x, y, yaw) in the matched cloud's own frame. Zero along a featureless corridor."""
    inliers: NDArray[np.bool_]
    """Which points lie on a surfel."""
    fitness: float
    """The fraction of the points that are inliers."""
    support: float
    """How many points constrain the weakest direction. Zero if that direction is degenerate."""


class Surfels:
    """The ICP target: the points around `centre`, downsampled and indexed."""

    def __init__(self, points: Cloud, centre: Pose2) -> None:
        self._index = _build_index(_voxel_downsample(points, float(centre.x), float(centre.y)))
        self.cloud = self._index[0]

    def match(
        self,
        cloud: Cloud,
        guess: Pose2,
        prior: float = NO_PRIOR,
        *,
        min_support: float = MIN_SUPPORT,
    ) -> Match:
        """Align `cloud`, from `guess`. The prior on `guess` has the weight of `prior` points."""
        information, inliers = np.empty((3, 3)), np.empty(len(cloud), np.bool_)
        start = float(guess.x), float(guess.y), float(guess.yaw)
        x, y, yaw, fitness, support = _align(
            cloud, self._index, start, prior / POINT_SIGMA_M**2, min_support, information, inliers
        )
        return Match(Pose2(x, y, yaw), information, inliers, fitness, support)


@kernel
def _voxel_downsample(points: Cloud, centre_x: float, centre_y: float) -> Cloud:
    """Average the points in a cell that have similar normals, so a thin wall keeps both sides."""
    size = 16
    while size < 2 * len(points):
        size *= 2
    table = np.full(size, -1, np.int32)
    keys = np.empty(len(points), np.int64)
    sums = np.empty((len(points), 5))
    count = 0
    for index in range(len(points)):
        x, y = points[index, 0], points[index, 1]
        normal_x, normal_y = points[index, 2], points[index, 3]
        if max(abs(x - centre_x), abs(y - centre_y)) > 2 * MAX_RANGE_M:
            continue
        key = math.floor(x / SURFEL_M) * 1_000_003 + math.floor(y / SURFEL_M)
        slot = (key * 2654435761 >> 12) & (size - 1)
        found = table[slot]
        while found >= 0:
            dot = sums[found, 2] * normal_x + sums[found, 3] * normal_y
            if keys[found] == key and dot > MIN_PAIR_COS * sums[found, 4]:
                break
            slot = (slot + 1) & (size - 1)
            found = table[slot]
        if found < 0:
            found = count
            table[slot] = found
            keys[found] = key
            for column in range(5):
                sums[found, column] = 0
            count += 1
        sums[found, 0] += x
        sums[found, 1] += y
        sums[found, 2] += normal_x
        sums[found, 3] += normal_y
        sums[found, 4] += 1

    surfels = np.empty((count, 4), np.float32)
    for index in range(count):
        length = math.sqrt(sums[index, 2] ** 2 + sums[index, 3] ** 2)
        for axis in range(2):
            surfels[index, axis] = sums[index, axis] / sums[index, 4]
            surfels[index, 2 + axis] = sums[index, 2 + axis] / length
    return surfels


@kernel
def _build_index(surfels: Cloud) -> Index:
    left = bottom = right = top = 0.0
    for index in range(len(surfels)):
        x, y = surfels[index, 0], surfels[index, 1]
        if index == 0:
            left, bottom, right, top = x, y, x, y
        left, bottom, right, top = min(left, x), min(bottom, y), max(right, x), max(top, y)
    left, bottom = left - 2.5 * MAX_PAIR_M, bottom - 2.5 * MAX_PAIR_M
    columns, rows = int((right - left) / MAX_PAIR_M) + 3, int((top - bottom) / MAX_PAIR_M) + 3

    buckets = np.empty(len(surfels), np.int32)
    starts = np.full(columns * rows + 1, 0, np.int32)
    for index in range(len(surfels)):
        row = int((surfels[index, 1] - bottom) / MAX_PAIR_M)
        buckets[index] = row * columns + int((surfels[index, 0] - left) / MAX_PAIR_M)
        starts[buckets[index]] += 1
    total = 0
    for bucket in range(len(starts)):
        total += starts[bucket]
        starts[bucket] = total
    ordered = np.empty((len(surfels), 4), np.float32)
    for index in range(len(surfels)):
        starts[buckets[index]] -= 1
        for column in range(4):
            ordered[starts[buckets[index]], column] = surfels[index, column]
    return ordered, starts, left, bottom, columns, rows


@kernel
def _associate(cloud: Cloud, index: Index, x: float, y: float, yaw: float, pairs: Cloud) -> None:
    """Data association: each point's nearest surfel with a similar normal, or NaN."""
    surfels, starts, left, bottom, columns, rows = index
    cos, sin = math.cos(yaw), math.sin(yaw)
    for point in range(len(cloud)):
        at_x = x + cos * cloud[point, 0] - sin * cloud[point, 1]
        at_y = y + sin * cloud[point, 0] + cos * cloud[point, 1]
        normal_x = cos * cloud[point, 2] - sin * cloud[point, 3]
        normal_y = sin * cloud[point, 2] + cos * cloud[point, 3]
        column, row = (at_x - left) / MAX_PAIR_M, (at_y - bottom) / MAX_PAIR_M
        nearest, best = np.int32(-1), MAX_PAIR_M**2
        if 1 <= column < columns - 1 and 1 <= row < rows - 1:
            for step in range(-1, 2):
                bucket = (int(row) + step) * columns + int(column)
                # Unsigned, so that numba leaves out its check for negative indices.
                for other in range(np.uint32(starts[bucket - 1]), np.uint32(starts[bucket + 2])):
                    gap = (surfels[other, 0] - at_x) ** 2 + (surfels[other, 1] - at_y) ** 2
                    dot = surfels[other, 2] * normal_x + surfels[other, 3] * normal_y
                    gap = gap if dot > MIN_PAIR_COS else best
                    nearest, best = (np.int32(other), gap) if gap < best else (nearest, best)
        for value in range(4):
            pairs[point, value] = surfels[nearest, value] if nearest >= 0 else np.nan


@kernel
def _linearize(
    cloud: Cloud,
    pairs: Cloud,
    pose: tuple[float, float, float],
    kernel_m: float,
    min_support: float,
    hessian: Floats,
    inliers: NDArray[np.bool_],
) -> tuple[float, float, float, float]:
    """Fill in the Hessian for a step in the cloud's frame. Return the gradient and the support."""
    x, y, yaw = pose
    cos, sin = math.cos(yaw), math.sin(yaw)
    xx = xy = yy = xt = yt = tt = gx = gy = gt = cross_xx = cross_xy = cross_yy = 0.0
    for point in range(len(cloud)):
        inliers[point] = False
        if math.isnan(pairs[point, 0]):
            continue
        nx = cos * pairs[point, 2] + sin * pairs[point, 3]
        ny = cos * pairs[point, 3] - sin * pairs[point, 2]
        error = nx * cloud[point, 0] + ny * cloud[point, 1]
        error += pairs[point, 2] * (x - pairs[point, 0]) + pairs[point, 3] * (y - pairs[point, 1])
        inliers[point] = abs(error) < INLIER_M
        weight = 1 / (1 + (error / kernel_m) ** 2)
        lever = cloud[point, 0] * ny - cloud[point, 1] * nx
        wx, wy, wt = weight * nx, weight * ny, weight * lever
        xx, xy, yy = xx + wx * nx, xy + wx * ny, yy + wy * ny
        xt, yt, tt = xt + wx * lever, yt + wy * lever, tt + wt * lever
        gx, gy, gt = gx + wx * error, gy + wy * error, gt + wt * error
        cross_xx += wx * cloud[point, 2]
        cross_xy += (wx * cloud[point, 3] + wy * cloud[point, 2]) / 2
        cross_yy += wy * cloud[point, 3]

    # Support is the smaller eigenvalue of the sum of point normal × surfel normal. Their noise is
    # independent, so noisy normals add no false support along a featureless corridor.
    spread = math.sqrt((cross_xx - cross_yy) ** 2 + 4 * cross_xy**2)
    support = (cross_xx + cross_yy - spread) / 2
    if support < min_support:
        support = 0.0
        across = 0.5 * math.atan2(2 * xy, xx - yy)
        ux, uy = math.cos(across), math.sin(across)
        uu = ux * ux * xx + 2 * ux * uy * xy + uy * uy * yy
        ut, gu = ux * xt + uy * yt, ux * gx + uy * gy
        xx, xy, yy = uu * ux * ux, uu * ux * uy, uu * uy * uy
        xt, yt, gx, gy = ut * ux, ut * uy, gu * ux, gu * uy
    scale = 1 / POINT_SIGMA_M**2
    for entry, value in enumerate((xx, xy, xt, xy, yy, yt, xt, yt, tt)):
        hessian[entry // 3, entry % 3] = value * scale
    return gx * scale, gy * scale, gt * scale, support


@kernel
def _align(
    cloud: Cloud,
    index: Index,
    guess: tuple[float, float, float],
    prior: float,
    min_support: float,
    hessian: Floats,
    inliers: NDArray[np.bool_],
) -> tuple[float, float, float, float, float]:
    """Gauss-Newton with a Cauchy kernel, which narrows at each iteration."""
    x, y, yaw = guess
    pairs = np.empty((len(cloud), 4), np.float32)
    kernel_m, unpaired_m = MAX_KERNEL_M, math.inf
    for _ in range(MAX_ITERATIONS):
        if unpaired_m > 0.01:  # association is most of the cost, and a small step changes none
            _associate(cloud, index, x, y, yaw, pairs)
            unpaired_m = 0.0
        gx, gy, gt, support = _linearize(
            cloud, pairs, (x, y, yaw), kernel_m, min_support, hessian, inliers
        )
        cos, sin = math.cos(yaw), math.sin(yaw)
        gx += prior * (cos * (x - guess[0]) + sin * (y - guess[1]))
        gy += prior * (cos * (y - guess[1]) - sin * (x - guess[0]))
        gt += prior * (yaw - guess[2])

        xx, yy, tt = hessian[0, 0] + prior, hessian[1, 1] + prior, hessian[2, 2] + prior
        xy, xt, yt = hessian[0, 1], hessian[0, 2], hessian[1, 2]
        yy, yt, gy = yy - xy * xy / xx, yt - xy * xt / xx, gy - xy * gx / xx
        turn = -(gt - xt * gx / xx - yt * gy / yy) / (tt - xt * xt / xx - yt * yt / yy)
        left = -(gy + yt * turn) / yy
        ahead = -(gx + xy * left + xt * turn) / xx
        x, y, yaw = x + cos * ahead - sin * left, y + sin * ahead + cos * left, yaw + turn

        moved_m = abs(ahead) + abs(left) + 4 * abs(turn)
        unpaired_m += moved_m
        if kernel_m == POINT_SIGMA_M and moved_m < 5e-4:
            break
        kernel_m = max(POINT_SIGMA_M, kernel_m * 0.6)
    count = 0
    for point in range(len(cloud)):
        count += inliers[point]
    return x, y, (yaw + math.pi) % math.tau - math.pi, count / max(len(cloud), 1), support
