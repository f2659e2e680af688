"""Finds the doors that shut during an exploration, and that the map has drawn as walls."""

import math

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from qualia_core.geometry.grid import FREE, UNKNOWN, Grid
from qualia_core.geometry.pose import Floats, Pose2
from qualia_runners.navigation.costmap import Costmap, dilated
from qualia_runners.navigation.window import blocks_near

MIN_TRAIL_POINTS = 3  # a loop closure may leave a stray one beyond a wall
DOOR_M, MIN_DOOR_POINTS = 0.8, 8
BEHIND_M, MIN_POCKET_M2, MAX_POCKET_M = 0.25, 0.025, 3.0


def cut_off_starts(costmap: Costmap, trail: Floats) -> list[Pose2]:
    """A pose in each part of the floor where the robot has driven, and now cannot.

    What a zone cuts off does not count: the operator meant that.
    """
    grid, start = costmap.grid, np.array(costmap.request.start[:2])
    zoned = np.zeros_like(costmap.passable)
    for zone in costmap.request.zones:
        zone.mark(zoned, grid)
    zoned = ndimage.maximum_filter(zoned, 2 * math.ceil(costmap.needed_m / grid.resolution_m) + 1)
    parts, _ = ndimage.label(costmap.passable | zoned, np.ones((3, 3), bool))
    trail = trail[grid.at(trail) == FREE]
    trail = trail[costmap.passable[grid.index(trail)]]
    labels, first, counts = np.unique(
        parts[grid.index(trail)], return_index=True, return_counts=True
    )
    own = parts[blocks_near(grid, start, costmap.needed_m)]
    chosen = first[(counts >= MIN_TRAIL_POINTS) & ~np.isin(labels, own)]
    return [Pose2(*point) for point in trail[chosen].tolist()]


def likely_doors(grid: Grid, new_walls: Floats) -> list[Floats]:
    """The middle of each new wall that has sealed off a pocket of floor beside the unknown.

    Neither sign is enough alone: dark walls appear late, and furniture leaves pockets.
    """
    counts = KDTree(new_walls).query_ball_point(new_walls, DOOR_M / 2, return_length=True)
    points = new_walls[np.argsort(-counts, kind="stable")][: np.sum(counts >= MIN_DOOR_POINTS)]
    middles = []
    while len(points):
        middles.append(points[0])
        points = points[np.hypot(*(points - points[0]).T) > DOOR_M]
    return [middle for middle in middles if _has_pocket(grid, middle)]


def in_front_of(door: Floats, trail: Floats) -> Floats:
    """A point near a door, on the side from which the robot saw it."""
    distances_m = np.hypot(*(trail - door).T)
    fraction = DOOR_M / max(distances_m.min(), DOOR_M)
    point: Floats = door + fraction * (trail[distances_m.argmin()] - door)
    return point


def _has_pocket(grid: Grid, point: Floats) -> bool:
    cell_m = grid.resolution_m
    reach = math.ceil(MAX_POCKET_M / cell_m)
    offsets_m = np.moveaxis(np.mgrid[-reach : reach + 1, -reach : reach + 1], 0, -1) * cell_m
    cells = grid.at(point + offsets_m.reshape(-1, 2)).reshape(offsets_m.shape[:2])
    parts, _ = ndimage.label(cells == FREE)
    behind = parts[np.linalg.norm(offsets_m, axis=-1) <= BEHIND_M]
    unsealed = np.r_[0, parts[0], parts[-1], parts[:, 0], parts[:, -1]]
    pockets = np.setdiff1d(np.intersect1d(behind, parts[dilated(cells == UNKNOWN)]), unsealed)
    return bool(np.isin(parts, pockets).sum() * cell_m**2 >= MIN_POCKET_M2)
