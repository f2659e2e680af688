"""Smooths a path that someone else planned, without changing its route or losing clearance."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from qualia_core.geometry.pose import Floats, Pose2, wrap
from qualia_runners.navigation.costmap import Costmap, Mask
from qualia_runners.navigation.path import REVERSE, STILL_M, Path
from qualia_runners.navigation.polyline import Polyline

HAIRPIN_RAD = 2.3  # a sharper corner is kept
WINDOW, OVERLAP = 150, 30  # points
ITERATIONS = 30
FIDELITY = 0.2  # the pull back to the given path, against 2 towards the neighbours
NEIGHBOURS = 5  # a point keeps the least clearance that this many had, round it


class Smoothed(NamedTuple):
    poses: Floats
    in_collision: bool
    """Whether the footprint touches a lethal cell anywhere along it."""


def smooth_path(poses: Floats, costmap_around: Callable[[Floats], Costmap]) -> Smoothed:
    """Raises `ValueError` if the poses are no path."""
    # 1. Sample it evenly. The ends, cusps and rotations in place stay where they are.
    line = Polyline.from_poses(poses)
    if len(line.points) == 1:
        return Smoothed(poses[-1:], _collides(poses[-1:], costmap_around(line.points)))
    start_yaw = poses[0, 2] if 0 in line.turns else None
    end_yaw = poses[-1, 2] if len(line.points) - 1 in line.turns else None
    path = line.sampled(start_yaw, end_yaw, HAIRPIN_RAD)
    is_free = _are_free(path)

    # 2. Relax it, a window at a time. Leave a window as it was if the footprint would then collide.
    given = np.column_stack((path.points, path.yaws))
    smoothed, in_collision = given.copy(), False
    for part in _windows(len(given)):
        costmap = costmap_around(path.points[part])
        relaxed = _relaxed(smoothed[part], given[part, :2], is_free[part], costmap)
        relaxed[:, 2] = _yaws(relaxed, path.directions[part], is_free[part])
        if not _collides(relaxed, costmap):
            smoothed[part] = relaxed
        elif _collides(smoothed[part], costmap):
            smoothed[part], in_collision = relaxed, True
    smoothed[[0, -1]] = poses[[0, -1]]
    return Smoothed(smoothed, in_collision or _collides(smoothed[-1:], costmap))


def _are_free(path: Path) -> Mask:
    is_moving = np.diff(path.along_m) > STILL_M
    is_free: Mask = np.pad(is_moving[1:] & is_moving[:-1] & (np.diff(path.directions[:-1]) == 0), 1)
    return is_free


def _windows(count: int) -> Iterator[slice]:
    for first in range(0, max(count - OVERLAP, 1), WINDOW - OVERLAP):
        yield slice(first, first + WINDOW)


def _relaxed(poses: Floats, given: Floats, is_free: Mask, costmap: Costmap) -> Floats:
    """Red-black Gauss-Seidel, on the distance to the neighbours and to the given points."""
    poses, movable = poses.copy(), 1 + np.flatnonzero(is_free[1:-1])
    points = poses[:, :2]
    least_m = ndimage.minimum_filter1d(_clearances_m(given, costmap), NEIGHBOURS)
    for i in (movable[movable % 2 == 0], movable[movable % 2 == 1]) * ITERATIONS:
        moved = (points[i - 1] + points[i + 1] + FIDELITY * given[i]) / (2 + FIDELITY)
        has_room = _clearances_m(moved, costmap) >= least_m[i] - 1e-4
        points[i[has_room]] = moved[has_room]
    return poses


def _yaws(poses: Floats, directions: Floats, is_free: Mask) -> Floats:
    dx, dy = np.gradient(poses[:, :2], axis=0).T
    return np.where(
        is_free, wrap(np.arctan2(dy, dx) + np.pi * (directions == REVERSE)), poses[:, 2]
    )


def _clearances_m(points: Floats, costmap: Costmap) -> Floats:
    cells = (points - costmap.grid.origin) / costmap.grid.resolution_m - 0.5
    clearances_m: Floats = ndimage.map_coordinates(
        costmap.clearance_m, cells.T[::-1], float, order=1
    )
    return clearances_m


def _collides(poses: Floats, costmap: Costmap) -> bool:
    footprint, grid = costmap.footprint, costmap.grid
    near = poses[_clearances_m(poses[:, :2], costmap) < footprint.reach_m + grid.resolution_m]
    if not len(near):
        return False
    may_touch = costmap.lethal & ~ndimage.binary_erosion(costmap.lethal)
    edges = grid.centres(*np.nonzero(may_touch))
    gaps_m = (footprint.gap_m(*Pose2(*pose).inverse().apply(edges).T) for pose in near)
    return bool(costmap.lethal[grid.index(near[:, :2])].any()) or any(
        (each < 0).any() for each in gaps_m
    )
