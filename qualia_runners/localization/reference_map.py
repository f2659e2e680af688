"""A fixed occupancy grid, prepared for scan matching and for scoring a pose by ray casting."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.geometry.pose import Pose2
from qualia_core.jit import kernel
from qualia_runners.localization.scan_window import AggregatedCloud
from qualia_runners.scan_matching.icp import SURFEL_M, Surfels
from qualia_runners.scan_matching.point_cloud import Cloud

BLOCK_M = 32.0
SMOOTHING_M = 0.05
INLIER_M = 0.05
IN_FRONT_M = 0.15  # a wall this near to a point's own surface does not block its beam
ASIDE_M = 0.06  # a beam is blocked only if rays this far to each side are blocked too
INLIER, THROUGH_WALL, NEW_SURFACE, DYNAMIC, UNMAPPED = range(5)


@dataclass(frozen=True)
class MatchScore:
    """Counts of a cloud's points at some pose, classified against the map."""

    inliers: int
    through_wall: int
    """The beam crosses an occupied cell."""
    new_surface: int
    """On a flat surface, where the map is free."""
    dynamic: int
    """On a curved surface, which could be a person, where the map is free."""
    unmapped: int

    @property
    def total(self) -> int:
        return self.inliers + self.through_wall + self.new_surface + self.dynamic + self.unmapped

    @property
    def outliers(self) -> float:
        """The points that cannot be people. A closed door is more likely than a removed wall."""
        return self.through_wall + self.new_surface / 2

    @property
    def inlier_ratio(self) -> float:
        return self.inliers / max(self.inliers + self.outliers, 1)

    @property
    def cost(self) -> float:
        return self.through_wall + 0.7 * self.new_surface + 0.4 * (self.dynamic + self.unmapped)


class ReferenceMap:
    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self._wall_points = _wall_points(grid)
        self._clearance = distance_transform(grid.cells != OCCUPIED)
        self._block = lru_cache(maxsize=16)(self._surfels_of_block)

    def surfels(self, near: Pose2) -> Surfels:
        """The surfels within lidar range of a pose."""
        (left, bottom), size = self.grid.origin, BLOCK_M
        return self._block((near.x - left) // size, (near.y - bottom) // size)

    def score(self, points: AggregatedCloud, pose: Pose2) -> MatchScore:
        (left, bottom), counts = self.grid.origin, np.zeros(5, np.int64)
        place = float(pose.x - left), float(pose.y - bottom), float(pose.yaw)
        cell_data = self.grid.cells, self._clearance, float(self.grid.resolution_m)
        _classify_points(*cell_data, points.cloud, points.origins, points.flat, place, counts)
        return MatchScore(*counts.tolist())

    def _surfels_of_block(self, column: float, row: float) -> Surfels:
        left, bottom = self.grid.origin
        centre = Pose2(left + (column + 0.5) * BLOCK_M, bottom + (row + 0.5) * BLOCK_M)
        return Surfels(self._wall_points, centre)


def distance_transform(open_cells: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """Each cell's chessboard distance to the nearest cell that is not open, up to 255."""
    moves: NDArray[np.int32] = ndimage.distance_transform_cdt(open_cells)
    return np.minimum(moves.view(np.uint32), 255).astype(np.uint8)  # -1 if all are open


def _wall_points(grid: Grid) -> Cloud:
    """Points on the edges between occupied and free cells, with the smoothed wall's normal."""
    cell_m = grid.resolution_m
    sigma = max(SMOOTHING_M / cell_m, 1.0)
    pad = math.ceil(2.5 * sigma) + 1
    occupied, free = (np.pad(grid.cells == value, pad) for value in (OCCUPIED, FREE))
    offsets = np.arange(1 - pad, pad)
    pieces = math.ceil(cell_m / SURFEL_M)
    points = []
    for up, right in ((0, 1), (0, -1), (1, 0), (-1, 0)):
        # Some mappers leave an unknown cell between the floor and the wall.
        floor = free | np.roll(free, (-up, -right), (0, 1))
        rows, columns = np.nonzero(np.roll(occupied, (up, right), (0, 1)) & floor & ~occupied)
        normals = np.tile([1e-3 * right, 1e-3 * up], (len(rows), 1))
        for dy in offsets:
            for dx in offsets:
                gradient = -np.array([dx, dy]) * math.exp(-(dx * dx + dy * dy) / (2 * sigma**2))
                normals += np.outer(occupied[rows + dy, columns + dx], gradient)
        normals /= np.hypot(*normals.T)[:, None]
        for along in (np.arange(pieces) + 0.5) / pieces - 0.5:
            shift = np.array([along * up - right / 2, along * right - up / 2]) * cell_m
            points.append(np.hstack((grid.centres(rows - pad, columns - pad) + shift, normals)))
    return np.concatenate(points).astype(np.float32)


@kernel
def _classify_points(
    cells: NDArray[np.int8],
    clearance: NDArray[np.uint8],
    cell_m: float,
    cloud: Cloud,
    origins: NDArray[np.float32],
    flat: NDArray[np.bool_],
    pose: tuple[float, float, float],
    counts: NDArray[np.int64],
) -> None:
    cos, sin = math.cos(pose[2]), math.sin(pose[2])
    in_front, aside = IN_FRONT_M / cell_m + 0.5, ASIDE_M / cell_m
    for index in range(len(cloud)):
        x = (pose[0] + cos * cloud[index, 0] - sin * cloud[index, 1]) / cell_m
        y = (pose[1] + sin * cloud[index, 0] + cos * cloud[index, 1]) / cell_m
        from_x = (pose[0] + cos * origins[index, 0] - sin * origins[index, 1]) / cell_m
        from_y = (pose[1] + sin * origins[index, 0] + cos * origins[index, 1]) / cell_m
        normal_x = cos * cloud[index, 2] - sin * cloud[index, 3]
        normal_y = sin * cloud[index, 2] + cos * cloud[index, 3]
        length = math.hypot(x - from_x, y - from_y)
        dx, dy = (x - from_x) / length, (y - from_y) / length
        length -= in_front / max(-dx * normal_x - dy * normal_y, 1e-3)
        through = True
        for side in (0.0, -aside, aside):
            through = through and _blocked(
                clearance, from_x - side * dy, from_y + side * dx, dx, dy, length
            )
        row, column = math.floor(y - normal_y / 2), math.floor(x - normal_x / 2)
        inner_row = min(max(row, 0), cells.shape[0] - 1)
        inner_column = min(max(column, 0), cells.shape[1] - 1)
        outside = max(abs(row - inner_row), abs(column - inner_column))
        if through:
            counts[THROUGH_WALL] += 1
        elif clearance[inner_row, inner_column] + outside <= max(INLIER_M / cell_m + 0.5, 1):
            counts[INLIER] += 1
        elif outside or cells[row, column] != FREE:
            counts[UNMAPPED] += 1
        else:
            counts[NEW_SURFACE if flat[index] else DYNAMIC] += 1


@kernel
def _blocked(
    clearance: NDArray[np.uint8], x: float, y: float, dx: float, dy: float, length: float
) -> bool:
    along = 0.0
    while along < length:
        row, column = y + along * dy, x + along * dx
        if not (0 <= row < clearance.shape[0] and 0 <= column < clearance.shape[1]):
            return False
        room = clearance[int(row), int(column)]
        if room == 0:
            return True
        along += max(room - 1.0, 0.4)
    return False
