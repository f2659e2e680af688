"""A path in the map frame."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qualia_core.geometry.pose import Floats, wrap

FORWARD, REVERSE = 1.0, -1.0


@dataclass(frozen=True, eq=False)
class Path:
    points: Floats
    """(n, 2), about 10 cm apart. The first is where the robot starts."""
    yaws: Floats
    """The robot's heading at each point."""
    directions: Floats
    """`FORWARD` or `REVERSE`: how the robot leaves each point."""

    @classmethod
    def through(
        cls, points: Floats, goal_yaw: float | None = None, direction: float = FORWARD
    ) -> "Path":
        """A path through two or more points, with headings tangent to it."""
        dx, dy = np.gradient(points, axis=0).T
        yaws = np.arctan2(dy, dx) if direction == FORWARD else wrap(np.arctan2(dy, dx) + math.pi)
        if goal_yaw is not None:
            yaws[-1] = goal_yaw
        return cls(points, yaws, np.full(len(points), direction))

    @cached_property
    def along_m(self) -> Floats:
        """The distance along the path to each point."""
        return arc_lengths_m(self.points)

    @property
    def length_m(self) -> float:
        return float(self.along_m[-1])

    def next_stop(self, index: int) -> int:
        """The index of the next cusp, where the direction changes, or else of the last point."""
        changes = np.flatnonzero(self.directions[index:] != self.directions[index])
        return index + int(changes[0]) if len(changes) else len(self.points) - 1


def arc_lengths_m(points: Floats) -> Floats:
    return np.append(0, np.hypot(*np.diff(points, axis=0).T).cumsum())


def no_points() -> Floats:
    return np.empty((0, 2))
