"""A fixed grid, made ready for matching scans against it and for judging how well they agree."""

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
FITS_M = 0.05
IN_FRONT_M = 0.15  # nearer than this to a point's own surface, a wall is no obstacle to its beam
ASIDE_M = 0.06  # a beam may have slipped past anything that ends this close to it
FIT, THROUGH, SOLID, LOOSE, UNMAPPED = range(5)


@dataclass(frozen=True)
class MatchScore:
    """What the map says of the points that were seen from some pose."""

    fit: int
    through: int
    """Seen through a wall."""
    solid: int
    """On a flat surface, where the map has open floor."""
    loose: int
    """Likewise, but on something that could be a person."""
    unmapped: int

    @property
    def total(self) -> int:
        return self.fit + self.through + self.solid + self.loose + self.unmapped

    @property
    def against(self) -> float:
        """The points that people cannot account for. Doors shut more often than walls go."""
        return self.through + self.solid / 2

    @property
    def agreement(self) -> float:
        return self.fit / max(self.fit + self.against, 1)

    @property
    def misfit(self) -> float:
        return self.through + 0.7 * self.solid + 0.4 * (self.loose + self.unmapped)


class ReferenceMap:
    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self._faces = _faces(grid)
        self._clearance = clearance_of(grid.cells != OCCUPIED)
        self._block = lru_cache(maxsize=16)(self._surfels_of_block)

    def surfels(self, near: Pose2) -> Surfels:
        """Every surface that a lidar could see from around a place."""
        (left, bottom), size = self.grid.origin, BLOCK_M
        return self._block((near.x - left) // size, (near.y - bottom) // size)

    def tally(self, seen: AggregatedCloud, pose: Pose2) -> MatchScore:
        (left, bottom), counts = self.grid.origin, np.zeros(5, np.int64)
        place = float(pose.x - left), float(pose.y - bottom), float(pose.yaw)
        terrain = self.grid.cells, self._clearance, float(self.grid.resolution_m)
        _tally(*terrain, seen.cloud, seen.lidars, seen.flat, place, counts)
        return MatchScore(*counts.tolist())

    def _surfels_of_block(self, column: float, row: float) -> Surfels:
        left, bottom = self.grid.origin
        centre = Pose2(left + (column + 0.5) * BLOCK_M, bottom + (row + 0.5) * BLOCK_M)
        return Surfels(self._faces, centre)


def clearance_of(open_cells: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """How many king's moves each cell is from the nearest one that is not open, up to 255."""
    moves: NDArray[np.int32] = ndimage.distance_transform_cdt(open_cells)
    return np.minimum(moves.view(np.uint32), 255).astype(np.uint8)  # -1 if all are open


def _faces(grid: Grid) -> Cloud:
    """The sides of occupied cells that look onto the floor, with the smoothed wall's normal."""
    cell_m = grid.resolution_m
    sigma = max(SMOOTHING_M / cell_m, 1.0)
    pad = math.ceil(2.5 * sigma) + 1
    solid, free = (np.pad(grid.cells == value, pad) for value in (OCCUPIED, FREE))
    offsets = np.arange(1 - pad, pad)
    pieces = math.ceil(cell_m / SURFEL_M)
    faces = []
    for up, right in ((0, 1), (0, -1), (1, 0), (-1, 0)):
        # Some mappers leave an unknown cell between the floor and the wall.
        floor = free | np.roll(free, (-up, -right), (0, 1))
        rows, columns = np.nonzero(np.roll(solid, (up, right), (0, 1)) & floor & ~solid)
        normals = np.tile([1e-3 * right, 1e-3 * up], (len(rows), 1))
        for dy in offsets:
            for dx in offsets:
                push = -np.array([dx, dy]) * math.exp(-(dx * dx + dy * dy) / (2 * sigma**2))
                normals += np.outer(solid[rows + dy, columns + dx], push)
        normals /= np.hypot(*normals.T)[:, None]
        for along in (np.arange(pieces) + 0.5) / pieces - 0.5:
            shift = np.array([along * up - right / 2, along * right - up / 2]) * cell_m
            faces.append(np.hstack((grid.centres(rows - pad, columns - pad) + shift, normals)))
    return np.concatenate(faces).astype(np.float32)


@kernel
def _tally(
    cells: NDArray[np.int8],
    clearance: NDArray[np.uint8],
    cell_m: float,
    cloud: Cloud,
    lidars: NDArray[np.float32],
    flat: NDArray[np.bool_],
    pose: tuple[float, float, float],
    counts: NDArray[np.int64],
) -> None:
    cos, sin = math.cos(pose[2]), math.sin(pose[2])
    in_front, aside = IN_FRONT_M / cell_m + 0.5, ASIDE_M / cell_m
    for index in range(len(cloud)):
        x = (pose[0] + cos * cloud[index, 0] - sin * cloud[index, 1]) / cell_m
        y = (pose[1] + sin * cloud[index, 0] + cos * cloud[index, 1]) / cell_m
        from_x = (pose[0] + cos * lidars[index, 0] - sin * lidars[index, 1]) / cell_m
        from_y = (pose[1] + sin * lidars[index, 0] + cos * lidars[index, 1]) / cell_m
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
            counts[THROUGH] += 1
        elif clearance[inner_row, inner_column] + outside <= max(FITS_M / cell_m + 0.5, 1):
            counts[FIT] += 1
        elif outside or cells[row, column] != FREE:
            counts[UNMAPPED] += 1
        else:
            counts[SOLID if flat[index] else LOOSE] += 1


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
