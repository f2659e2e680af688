"""A fixed occupancy grid, prepared for scan matching and for scoring a pose by ray casting."""

import math
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.jit import inline, kernel
from qualia_runners.localization.scan_window import AggregatedCloud
from qualia_runners.scan_matching.icp import SURFEL_M, Surfels
from qualia_runners.scan_matching.point_cloud import MAX_RANGE_M, Cloud

BLOCK_M = 32.0
SMOOTHING_M = 0.05
INLIER_M = 0.05
IN_FRONT_M = 0.15  # a wall this near to a point's own surface does not block its beam
ASIDE_M = 0.06  # a beam is blocked only if rays this far to each side are blocked too
INLIER, THROUGH_WALL, NEW_SURFACE, DYNAMIC, UNMAPPED = range(5)


@dataclass(frozen=True)
class MatchScore:
    """Counts of a cloud's points at some pose, classified against the map."""

    in_shadow: float
    """How far `through_wall` overstates the surface that is missing.

    A box near the lidar hides a wide stretch of wall. If the box has gone, the beams end on that
    wall, and should count only for the box's own width.
    """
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
    def missing(self) -> float:
        """The mapped surface that the beams pass through."""
        return self.through_wall - self.in_shadow

    @property
    def cost(self) -> float:
        return self.missing + 0.7 * self.new_surface + 0.4 * (self.dynamic + self.unmapped)


class ReferenceMap:
    """It prepares only the part around each block that is asked for, so any map opens at once."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.block_cells = math.ceil(BLOCK_M / grid.resolution_m)
        self._margin = math.ceil(MAX_RANGE_M / grid.resolution_m)
        self._span = self.block_cells + 2 * self._margin
        self._part_from = lru_cache(maxsize=3)(partial(_Part, grid, self._span))

    def surfels(self, near: Pose2) -> Surfels:
        """The surfels within lidar range of a pose."""
        return self._part(near).surfels

    def score(self, points: AggregatedCloud, pose: Pose2) -> MatchScore:
        part, counts = self._part(pose), np.zeros(5, np.int64)
        place = float(pose.x - part.origin[0]), float(pose.y - part.origin[1]), float(pose.yaw)
        cell_data = part.cells, part.clearance, float(self.grid.resolution_m)
        point_data = points.cloud, points.origins, points.flat
        in_shadow = _classify_points(*cell_data, *point_data, place, counts)
        return MatchScore(in_shadow, *counts.tolist())

    def part_at(self, near: Pose2) -> tuple[int, int]:
        """Which part serves a pose. Only the last few are kept ready."""
        grid, side = self.grid, self.block_cells
        offsets_m = near.y - grid.origin[1], near.x - grid.origin[0]
        row, column = (
            max(min(int(at_m / grid.resolution_m // side) * side - self._margin, last), 0)
            for at_m, last in zip(
                offsets_m, (n - self._span for n in grid.cells.shape), strict=True
            )
        )
        return row, column

    def _part(self, near: Pose2) -> "_Part":
        return self._part_from(*self.part_at(near))


class _Part:
    """A square of the map, from its first row and column."""

    def __init__(self, grid: Grid, span: int, row: int, column: int) -> None:
        cell_m = float(grid.resolution_m)
        self.cells = np.array(grid.cells[row : row + span, column : column + span], order="C")
        self.origin = grid.origin[0] + column * cell_m, grid.origin[1] + row * cell_m
        self.clearance = distance_transform(self.cells != OCCUPIED)
        centre = np.array(self.cells.shape[::-1]) * cell_m / 2 + self.origin
        points = _wall_points(self.cells, cell_m, float(self.origin[0]), float(self.origin[1]))
        self.surfels = Surfels(points, Pose2(*centre))


@kernel
def distance_transform(open_cells: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """Each cell's chessboard distance to the nearest cell that is not open, up to 255.

    SciPy's needs several 4-byte copies of the grid.
    """
    rows, columns = open_cells.shape
    moves = np.empty((rows, columns), np.uint8)
    for row in range(rows):
        for column in range(columns):
            moves[row, column] = 255 * open_cells[row, column]
    for row in range(rows):
        _sweep(moves[row], moves[max(row - 1, 0)])
    for row in range(rows - 2, -1, -1):
        _sweep(moves[row], moves[row + 1])
    return moves


@inline
def _sweep(moves: NDArray[np.uint8], beside: NDArray[np.uint8]) -> None:
    """Shorten a row's distances by way of the row beside it, and then along itself."""
    last, least = len(moves) - 1, 255
    for at in range(last + 1):
        across = min(beside[max(at - 1, 0)], beside[at], beside[min(at + 1, last)])
        moves[at] = least = min(int(moves[at]), int(across) + 1, least + 1)
    for at in range(last, -1, -1):
        moves[at] = least = min(int(moves[at]), least + 1)


@kernel
def _wall_points(cells: NDArray[np.int8], cell_m: float, left: float, bottom: float) -> Cloud:
    """Points on the edges between occupied and free cells, with the smoothed wall's normal."""
    sigma, pieces = max(SMOOTHING_M / cell_m, 1.0), math.ceil(cell_m / SURFEL_M)
    reach = math.ceil(2.5 * sigma)
    weights = np.empty(2 * reach + 1)
    for offset in range(-reach, reach + 1):
        weights[offset + reach] = math.exp(-offset * offset / (2 * sigma**2))
    points, count = np.empty((0, 4), np.float32), 0
    for is_counted in (False, True):
        points, count = np.empty((count, 4), np.float32), 0
        for wall_row in range(cells.shape[0]):
            for wall_column in range(cells.shape[1]):
                if cells[wall_row, wall_column] != OCCUPIED:
                    continue
                for up, right in ((0, 1), (0, -1), (1, 0), (-1, 0)):
                    row, column = wall_row + up, wall_column + right
                    if not _faces_floor(cells, row, column, up, right):
                        continue
                    count += pieces
                    if not is_counted:
                        continue
                    x, y = _away_from_walls(cells, row, column, weights)
                    x, y = x + 1e-3 * right, y + 1e-3 * up
                    for piece in range(pieces):
                        along, point = (piece + 0.5) / pieces - 0.5, points[count - pieces + piece]
                        point[0] = left + (column + 0.5 + along * up - right / 2) * cell_m
                        point[1] = bottom + (row + 0.5 + along * right - up / 2) * cell_m
                        point[2], point[3] = x / math.hypot(x, y), y / math.hypot(x, y)
    return points


@inline
def _cell(cells: NDArray[np.int8], row: int, column: int) -> int:
    is_inside = 0 <= row < cells.shape[0] and 0 <= column < cells.shape[1]
    return int(cells[row, column]) if is_inside else UNKNOWN


@inline
def _faces_floor(cells: NDArray[np.int8], row: int, column: int, up: int, right: int) -> bool:
    """Some mappers leave an unknown cell between the floor and the wall."""
    beside = _cell(cells, row, column)
    return beside == FREE or (beside != OCCUPIED and _cell(cells, row + up, column + right) == FREE)


@inline
def _away_from_walls(
    cells: NDArray[np.int8], row: int, column: int, weights: Floats
) -> tuple[float, float]:
    reach, x, y = len(weights) // 2, 0.0, 0.0
    for dy in range(-reach, reach + 1):
        for dx in range(-reach, reach + 1):
            if _cell(cells, row + dy, column + dx) == OCCUPIED:
                weight = weights[dy + reach] * weights[dx + reach]
                x, y = x - dx * weight, y - dy * weight
    return x, y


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
) -> float:
    """Fills `counts`, and returns `MatchScore.in_shadow`."""
    in_shadow = 0.0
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
        blocked_at = 0.0
        for side in (0.0, -aside, aside):
            if blocked_at < math.inf:
                start_x, start_y = from_x - side * dy, from_y + side * dx
                blocked_at = max(
                    blocked_at, _first_wall(clearance, start_x, start_y, dx, dy, length)
                )
        row, column = math.floor(y - normal_y / 2), math.floor(x - normal_x / 2)
        inner_row = min(max(row, 0), cells.shape[0] - 1)
        inner_column = min(max(column, 0), cells.shape[1] - 1)
        outside = max(abs(row - inner_row), abs(column - inner_column))
        on_wall = clearance[inner_row, inner_column] + outside <= max(INLIER_M / cell_m + 0.5, 1)
        if blocked_at < math.inf:
            counts[THROUGH_WALL] += 1
            in_shadow += on_wall * (1 - blocked_at / length)
        elif on_wall:
            counts[INLIER] += 1
        elif outside or cells[row, column] != FREE:
            counts[UNMAPPED] += 1
        else:
            counts[NEW_SURFACE if flat[index] else DYNAMIC] += 1
    return in_shadow


@kernel
def _first_wall(
    clearance: NDArray[np.uint8], x: float, y: float, dx: float, dy: float, length: float
) -> float:
    """How far along a ray the first occupied cell is. Infinite if there is none."""
    along = 0.0
    while along < length:
        row, column = y + along * dy, x + along * dx
        if not (0 <= row < clearance.shape[0] and 0 <= column < clearance.shape[1]):
            return math.inf
        room = clearance[int(row), int(column)]
        if room == 0:
            return along
        along += max(room - 1.0, 0.4)
    return math.inf
