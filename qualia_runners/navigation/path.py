"""A path in the map frame."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qualia_core.geometry.pose import Floats, Pose2, wrap

FORWARD, REVERSE = 1.0, -1.0
SEARCHED_M = 1.2
TURN_M = 0.1  # the distance that a radian of heading counts as, in finding the nearest point
STILL_M = 1e-3  # a shorter step is a rotation in place
STAND_OFF_M = 0.35  # how far short of a blockage the robot stops
MAX_SPACING_M = 0.5  # progress and obstacles are checked only at a path's points


@dataclass(frozen=True, eq=False)
class Path:
    points: Floats
    """(n, 2), about 10 cm apart. The first is where the robot starts."""
    yaws: Floats
    """The robot's heading at each point. A rotation in place repeats the point."""
    directions: Floats
    """`FORWARD` or `REVERSE`: how the robot leaves each point."""

    @classmethod
    def through(
        cls, points: Floats, goal_yaw: float | None = None, direction: float = FORWARD
    ) -> "Path":
        """A path through two or more points, with headings tangent to it."""
        points = _as_points(points)
        dx, dy = np.gradient(points, axis=0).T
        yaws = np.arctan2(dy, dx) if direction == FORWARD else wrap(np.arctan2(dy, dx) + math.pi)
        if goal_yaw is not None:
            yaws[-1] = goal_yaw
        return cls(points, yaws, np.full(len(points), direction))

    def check(self) -> None:
        """Raises `ValueError` for a path that the robot could not follow."""
        if not np.shape(self.yaws) == np.shape(self.directions) == (len(_as_points(self.points)),):
            raise ValueError("a path needs one yaw and one direction for each point")
        if not (np.isfinite(self.points).all() and np.isfinite(self.yaws).all()):
            raise ValueError("a path's points and yaws must be finite")
        if (gap_m := np.diff(self.along_m).max()) > MAX_SPACING_M:
            raise ValueError(f"a path's points must be about 10 cm apart, not {gap_m:.2f} m")

    @cached_property
    def along_m(self) -> Floats:
        """The distance along the path to each point."""
        return arc_lengths_m(self.points)

    @property
    def length_m(self) -> float:
        return float(self.along_m[-1])

    @cached_property
    def arrival_index(self) -> int:
        """The first point that is at the end. Any after it only rotate."""
        return int(np.searchsorted(self.along_m, self.length_m - STILL_M))

    def advance(self, index: int, pose: Pose2) -> int:
        """The nearest of the next few points: never back, nor across a hairpin or a cusp."""
        reach = int(np.searchsorted(self.along_m, self.along_m[index] + SEARCHED_M))
        near = slice(index, min(reach, self.next_stop(index)) + 1)
        offsets_m = *(self.points[near] - pose[:2]).T, TURN_M * wrap(self.yaws[near] - pose.yaw)
        return index + int(np.linalg.norm(offsets_m, axis=0).argmin())

    def next_stop(self, index: int) -> int:
        """The index of the next cusp, where the direction changes, or else of the last point."""
        changes = np.flatnonzero(self.directions[index:] != self.directions[index])
        return index + int(changes[0]) if len(changes) else len(self.points) - 1


def _as_points(points: Floats) -> Floats:
    points = np.asarray(points, float)
    if points.shape[1:] != (2,) or len(points) < 2:
        raise ValueError(f"a path needs two or more (x, y) points, not the shape {points.shape}")
    return points


def arc_lengths_m(points: Floats) -> Floats:
    return np.append(0, np.hypot(*np.diff(points, axis=0).T).cumsum())


def no_points() -> Floats:
    return np.empty((0, 2))
