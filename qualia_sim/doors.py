"""Doors that shut as the robot approaches, in the doorways of any floor plan."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from qualia_core.geometry.grid import FREE
from qualia_core.geometry.pose import NS_PER_S, Pose2, wrap
from qualia_sim.raycast import Mask, Walls

WIDTH_M = (0.6, 1.3)
JAMB_M = 0.7  # the wall must continue this far, which excludes a gap between chair legs
TRIGGER_M = 1.5  # a door shuts when the robot is this near
MIN_VIEWS = 40  # ticks in view while open: a door that was never seen open looks like a wall
SHUT_NS = 20 * NS_PER_S


@dataclass
class Door:
    cells: tuple[NDArray[np.intp], NDArray[np.intp]]
    centre: Pose2
    half_width_m: float
    views: int = 0
    opens_ns: int | None = None


class Doors:
    """Every second doorway has a door, which shuts once."""

    def __init__(self, walls: Walls, random: np.random.Generator) -> None:
        self._walls = walls
        self.doors = _find(walls)[random.integers(2) :: 2]

    def advance(self, now_ns: int, robot: Pose2, clearance_m: Callable[[Pose2], float]) -> None:
        """`clearance_m` is the distance from a point to the nearest body: no door shuts on one."""
        for door in self.doors:
            if door.opens_ns is not None:
                self._walls.solid[door.cells] = now_ns < door.opens_ns
            elif (distance_m := door.centre.distance_m(robot)) < 2 * TRIGGER_M:
                door.views += self._in_view(door.centre, robot)
                clear = clearance_m(door.centre) > door.half_width_m + 0.3
                if distance_m < TRIGGER_M and door.views >= MIN_VIEWS and clear:
                    door.opens_ns = now_ns + SHUT_NS

    def _in_view(self, point: Pose2, robot: Pose2) -> bool:
        angle = math.atan2(point.y - robot.y, point.x - robot.x)
        (range_m,) = self._walls.cast(robot.x, robot.y, np.array([angle]), math.inf)
        return abs(wrap(angle - robot.yaw)) < 2 and bool(range_m > point.distance_m(robot) + 0.3)


def _find(walls: Walls) -> list[Door]:
    """A doorway is a short run of free cells, along a row or a column, that widens both ways."""
    cell_m = walls.plan.resolution_m
    depth = round(0.4 / cell_m)
    doors = []
    for axes in ((0, 1), (1, 0)):
        widths_m = _run_lengths(~walls.solid.transpose(axes)) * cell_m
        either_side_m = np.minimum(np.roll(widths_m, depth, 0), np.roll(widths_m, -depth, 0))
        narrow = (widths_m >= WIDTH_M[0]) & (widths_m <= WIDTH_M[1])
        labels, count = ndimage.label((narrow & (either_side_m > 2 * widths_m)).transpose(axes))
        for label in range(1, count + 1):
            rows, columns = np.nonzero(labels == label)
            points = walls.plan.centres(rows, columns)
            centre, width_m = points.mean(axis=0), np.ptp(points[:, axes[0]]) + cell_m
            beyond = np.outer(width_m / 2 + np.linspace(cell_m, JAMB_M), np.eye(2)[axes[0]])
            jambs = [(walls.plan.at(centre + side * beyond) != FREE).mean() for side in (-1, 1)]
            if max(jambs) == 1 and min(jambs) > 0.25 and np.ptp(points[:, axes[1]]) < 0.22:
                doors.append(Door((rows, columns), Pose2(*centre), width_m / 2))
    return doors


def _run_lengths(free: Mask) -> NDArray[np.intp]:
    runs, _ = ndimage.label(free, [[0, 0, 0], [1, 1, 1], [0, 0, 0]])
    lengths: NDArray[np.intp] = np.bincount(runs.ravel())[runs] * free
    return lengths
