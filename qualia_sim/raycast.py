"""Ray casting, clearance and visibility on a ground-truth floor plan."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from qualia_core.errors import QualiaError
from qualia_core.geometry.grid import FREE, Grid
from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.jit import kernel

Mask = NDArray[np.bool_]


class Walls:
    """A plan in which unknown cells, and everything beyond the image, are solid."""

    def __init__(self, plan: Grid) -> None:
        self.plan = plan
        self.solid: Mask = plan.cells != FREE

    def cast(self, x: float | Floats, y: float | Floats, angles: Floats, range_m: float) -> Floats:
        """The ranges of beams from one origin, or one origin each; +inf for no hit."""
        (left, bottom), cell_m = self.plan.origin, self.plan.resolution_m
        columns = (np.full(len(angles), x, float) - left) / cell_m
        rows = (np.full(len(angles), y, float) - bottom) / cell_m
        return _cast(self.solid, columns, rows, angles, range_m / cell_m) * cell_m

    def clearance_m(self, x: float, y: float, limit_m: float) -> float:
        """The exact distance from a point to the nearest wall, up to a limit."""
        (left, bottom), cell_m = self.plan.origin, self.plan.resolution_m
        column, row = (x - left) / cell_m, (y - bottom) / cell_m
        return _clearance(self.solid, column, row, limit_m / cell_m) * cell_m

    def polygon_clearance_m(self, corners: Floats, limit_m: float) -> float:
        """The exact distance from a filled polygon to the nearest wall, up to a limit."""
        cell_m = self.plan.resolution_m
        in_cells = (corners - self.plan.origin) / cell_m
        return _polygon_clearance(self.solid, in_cells, limit_m / cell_m) * cell_m

    def faces(self) -> Mask:
        """The solid cells that border on free ones."""
        faces: Mask = self.solid & ndimage.binary_dilation(~self.solid)
        return faces

    def wall_distance_m(self) -> Floats:
        """Euclidean distance transform: from each cell's centre to a wall, to within a cell."""
        between_centres: Floats = ndimage.distance_transform_edt(np.pad(~self.solid, 1))
        return (between_centres[1:-1, 1:-1] - 0.5) * self.plan.resolution_m

    def visible_from(self, region: Mask, range_m: float) -> Mask:
        """The free cells that a beam from anywhere in a region can cross."""
        # A beam from inside leaves through the region's edge, so casting from there is enough.
        rows, columns = np.nonzero(region & ~ndimage.binary_erosion(region))
        return _visible(self.solid, region, rows, columns, range_m / self.plan.resolution_m)


def cast_at_discs(discs: Floats, x: float | Floats, y: float | Floats, angles: Floats) -> Floats:
    """Each beam's range to the nearest disc. `discs` has rows of x, y and radius."""
    xs, ys = np.full(len(angles), x, float), np.full(len(angles), y, float)
    return _cast_at_discs(discs, xs, ys, np.cos(angles), np.sin(angles))


def cast_at_polygons(
    polygons: list[Floats], x: float | Floats, y: float | Floats, angles: Floats
) -> Floats:
    """Each beam's range to the nearest edge of some polygons."""
    edges = np.vstack([np.hstack((each, np.roll(each, -1, 0))) for each in polygons])
    xs, ys = np.full(len(angles), x, float), np.full(len(angles), y, float)
    return _cast_at_edges(edges, xs, ys, np.cos(angles), np.sin(angles))


def largest_region(mask: Mask) -> Mask:
    labels, count = ndimage.label(mask)
    if not count:
        raise QualiaError("the plan has no free space wide enough for the robot")
    region: Mask = labels == 1 + np.bincount(labels[mask])[1:].argmax()
    return region


def random_pose(plan: Grid, region: Mask, random: np.random.Generator) -> Pose2:
    rows, columns = np.nonzero(region)
    pick = random.integers(len(rows), size=1)
    x, y = plan.centres(rows[pick], columns[pick])[0]
    return Pose2(float(x), float(y), random.uniform(-math.pi, math.pi))


@kernel
def _trace(
    solid: Mask, x: float, y: float, angle: float, limit: float, stop: Mask, seen: Mask
) -> float:
    """Amanatides-Woo grid traversal. If `seen` is not empty, mark cells in it until `stop`."""
    height, width = solid.shape
    dx, dy = math.cos(angle), math.sin(angle)
    column, row = math.floor(x), math.floor(y)
    per_column, per_row = abs(1 / dx), abs(1 / dy)
    next_column = (column + 1 - x if dx >= 0 else x - column) * per_column
    next_row = (row + 1 - y if dy >= 0 else y - row) * per_row
    while True:
        if next_column < next_row:
            length = next_column
            next_column += per_column
            column += 1 if dx >= 0 else -1
        else:
            length = next_row
            next_row += per_row
            row += 1 if dy >= 0 else -1
        if length > limit:
            return math.inf
        if not (0 <= row < height and 0 <= column < width) or solid[row, column]:
            return length
        if seen.size:
            if stop[row, column]:
                return length
            seen[row, column] = True


@kernel
def _cast(solid: Mask, x: Floats, y: Floats, angles: Floats, limit: float) -> Floats:
    lengths = np.empty(len(angles))
    unused = np.empty((0, 0), np.bool_)
    for beam in range(len(angles)):
        lengths[beam] = _trace(solid, x[beam], y[beam], angles[beam], limit, unused, unused)
    return lengths


@kernel
def _cast_at_discs(discs: Floats, x: Floats, y: Floats, cos: Floats, sin: Floats) -> Floats:
    ranges = np.full(len(x), math.inf)
    for disc in range(len(discs)):
        disc_x, disc_y, radius = discs[disc, 0], discs[disc, 1], discs[disc, 2]
        for beam in range(len(x)):
            dx, dy = disc_x - x[beam], disc_y - y[beam]
            along, aside = dx * cos[beam] + dy * sin[beam], dx * sin[beam] - dy * cos[beam]
            if abs(aside) < radius and along > 0:
                ranges[beam] = min(ranges[beam], along - math.sqrt(radius**2 - aside**2))
    return ranges


@kernel
def _cast_at_edges(edges: Floats, x: Floats, y: Floats, cos: Floats, sin: Floats) -> Floats:
    ranges = np.full(len(x), math.inf)
    for edge in edges:
        ex, ey = edge[2] - edge[0], edge[3] - edge[1]
        for beam in range(len(x)):
            dx, dy, cross = edge[0] - x[beam], edge[1] - y[beam], cos[beam] * ey - sin[beam] * ex
            if cross and 0 <= (dx * sin[beam] - dy * cos[beam]) / cross <= 1:
                along = (dx * ey - dy * ex) / cross
                if along > 0:
                    ranges[beam] = min(ranges[beam], along)
    return ranges


@kernel
def _visible(
    solid: Mask, region: Mask, rows: NDArray[np.intp], columns: NDArray[np.intp], limit: float
) -> Mask:
    seen = region.copy()
    for i in range(len(rows)):
        for degree in range(360):
            angle = math.radians(degree + 0.618 * i % 1)
            _trace(solid, columns[i] + 0.5, rows[i] + 0.5, angle, limit, region, seen)
    return seen


@kernel
def _clearance(solid: Mask, x: float, y: float, limit: float) -> float:
    height, width = solid.shape
    nearest = limit * limit
    for row in range(math.floor(y - limit), math.floor(y + limit) + 1):
        for column in range(math.floor(x - limit), math.floor(x + limit) + 1):
            if not (0 <= row < height and 0 <= column < width) or solid[row, column]:
                dx = max(abs(column + 0.5 - x) - 0.5, 0.0)
                dy = max(abs(row + 0.5 - y) - 0.5, 0.0)
                nearest = min(nearest, dx * dx + dy * dy)
    return math.sqrt(nearest)


@kernel
def _polygon_clearance(solid: Mask, corners: Floats, limit: float) -> float:
    """Two polygons are nearest at a corner of one of them."""
    height, width = solid.shape
    nearest = limit
    for corner in corners:
        nearest = _clearance(solid, corner[0], corner[1], nearest)
    left, right = corners[:, 0].min() - nearest, corners[:, 0].max() + nearest
    bottom, top = corners[:, 1].min() - nearest, corners[:, 1].max() + nearest
    for y in range(max(math.ceil(bottom), 0), min(math.floor(top), height) + 1):
        for x in range(max(math.ceil(left), 0), min(math.floor(right), width) + 1):
            for row in range(max(y - 1, 0), min(y + 1, height)):
                if solid[row, max(x - 1, 0)] or solid[row, min(x, width - 1)]:
                    nearest = min(nearest, _distance_to_polygon(corners, x, y))
                    break
    return nearest


@kernel
def polygon_gaps_to_discs(corners: Floats, discs: Floats) -> Floats:
    """From a filled polygon to each disc. Zero or less is contact."""
    gaps = np.empty(len(discs))
    for i in range(len(discs)):
        gaps[i] = _distance_to_polygon(corners, discs[i, 0], discs[i, 1]) - discs[i, 2]
    return gaps


@kernel
def _distance_to_polygon(corners: Floats, x: float, y: float) -> float:
    nearest, inside = math.inf, False
    for i in range(len(corners)):
        ax, ay, bx, by = corners[i - 1, 0], corners[i - 1, 1], corners[i, 0], corners[i, 1]
        ex, ey, px, py = bx - ax, by - ay, x - ax, y - ay
        along = min(max((px * ex + py * ey) / (ex * ex + ey * ey + 1e-18), 0.0), 1.0)
        nearest = min(nearest, (px - along * ex) ** 2 + (py - along * ey) ** 2)
        inside ^= (ay > y) != (by > y) and (px * ey < py * ex) == (ey > 0)
    return 0.0 if inside else math.sqrt(nearest)
