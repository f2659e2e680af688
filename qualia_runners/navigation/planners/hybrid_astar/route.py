"""A chain of poses: the form in which a path is searched for, smoothed and checked."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats, wrap
from qualia_runners.navigation.path import FORWARD, Path

SPACING_M, SPACING_RAD = 0.1, 0.3
SMALL_FIRST, SMALL_BETWEEN, SMALL_LAST = 1.0, 1.8, 0.3  # rotations, in radians
SHORT_M = 0.06


@dataclass(frozen=True, eq=False)
class Route:
    poses: Floats
    """(n, 3). The yaw is not wrapped."""
    directions: NDArray[np.intp]
    """Of each of the n - 1 steps: 1 forward, -1 reverse, 0 a rotation in place."""

    @property
    def lengths_m(self) -> Floats:
        lengths_m: Floats = np.hypot(*np.diff(self.poses[:, :2], axis=0).T)
        return lengths_m

    @property
    def turns(self) -> Floats:
        return np.diff(self.poses[:, 2])

    def moved(self, offset: Floats) -> "Route":
        return Route(self.poses + np.append(offset, 0), self.directions)

    def then(self, other: "Route") -> "Route":
        """Followed by a route that starts where this one ends."""
        laps = round((self.poses[-1, 2] - other.poses[0, 2]) / math.tau)
        poses = np.vstack((self.poses, other.poses[1:] + np.array([0, 0, laps * math.tau])))
        return Route(poses, np.append(self.directions, other.directions))

    def split(self, length_m: float, turn: float) -> "Route":
        """With steps divided evenly, until none is longer or turns further."""
        parts = np.ceil(np.maximum(self.lengths_m / length_m, abs(self.turns) / turn))
        parts = np.maximum(parts, 1).astype(np.intp)
        steps = np.arange(len(parts) + 1)
        return Route(self._poses_at(_divided(steps, parts)), self.directions.repeat(parts))

    def halves(self) -> tuple["Route", "Route"]:
        middle = len(self.directions) // 2
        first = Route(self.poses[: middle + 1], self.directions[:middle])
        return first, Route(self.poses[middle:], self.directions[middle:])

    @property
    def stops(self) -> list[int]:
        """The first and last poses, and those where the direction changes."""
        return [0, *np.flatnonzero(np.diff(self.directions)) + 1, len(self.directions)]

    def evenly_spaced(self, spacing_m: float, reach_m: float) -> "Route":
        """With the same stops, and steps between them in which a corner moves equally far."""
        along_m = np.append(0, (self.lengths_m + reach_m * abs(self.turns) + 1e-9).cumsum())
        stops = self.stops
        parts = np.ceil(np.diff(along_m[stops]) / spacing_m).astype(np.intp)
        steps = np.interp(_divided(along_m[stops], parts), along_m, np.arange(len(along_m)))
        return Route(self._poses_at(steps), self.directions[stops[:-1]].repeat(parts))

    def without_short_drives(self) -> "Route | None":
        """Each becomes part of a rotation, to be smoothed away. None if there are none."""
        directions, lengths_m = self.directions.copy(), self.lengths_m
        for first, last in pairwise(self.stops):
            if lengths_m[first:last].sum() < SHORT_M:
                directions[first:last] = 0
        return self._with(directions) if directions.any() else None

    def without_small_rotations(self) -> "Route | None":
        """Each becomes part of a drive, to be smoothed into a curve. None if there are none."""
        directions, count = self.directions.copy(), len(self.directions)
        for first, last in pairwise(self.stops):
            most = SMALL_LAST if last == count else SMALL_FIRST if first == 0 else SMALL_BETWEEN
            if not directions[first] and abs(self.poses[last, 2] - self.poses[first, 2]) < most:
                directions[first:last] = directions[last if last < count else first - 1]
        return self._with(directions)

    def rest_from(self, pose: Floats, within_m: float) -> "Route | None":
        """What remains for a robot that is following this route, starting at its pose."""
        turned = wrap(pose[2] - self.poses[:-1, 2])
        off_m = np.hypot(np.hypot(*(self.poses[:-1, :2] - pose[:2]).T), 0.3 * turned)
        if off_m[at := int(off_m.argmin())] > within_m:
            return None
        poses = self.poses[at:].copy()
        poses[:, 2] += math.tau * round((pose[2] - poses[0, 2]) / math.tau)
        poses[0] = pose
        return Route(poses, self.directions[at:])

    def as_path(self) -> Path:
        """A rotation takes the direction in which the robot next drives, or else last drove."""
        route = self.split(SPACING_M, SPACING_RAD)
        driven = np.flatnonzero(route.directions)
        directions = np.full(len(route.poses), FORWARD)
        if len(driven):
            following = np.searchsorted(driven, np.arange(len(directions)))
            directions[:] = route.directions[driven.take(following, mode="clip")]
        return Path(route.poses[:, :2].copy(), wrap(route.poses[:, 2]), directions)

    def _with(self, directions: NDArray[np.intp]) -> "Route | None":
        return Route(self.poses, directions) if (directions != self.directions).any() else None

    def _poses_at(self, steps: Floats) -> Floats:
        """After fractional numbers of steps. Each step is an arc."""
        index = np.minimum(steps.astype(np.intp), len(self.directions) - 1)
        part, before = steps - index, self.poses[index]
        dx, dy, turn = (self.poses[index + 1] - before).T
        bulge = part * (1 - part) * turn / 2
        moves = part * dx + bulge * dy, part * dy - bulge * dx, part * turn
        poses: Floats = before + np.column_stack(moves)
        return poses


def _divided(knots: NDArray[Any], parts: NDArray[np.intp]) -> Floats:
    """The knots, with each interval between them divided into equal parts."""
    values: Floats = np.interp(np.arange(parts.sum() + 1), np.append(0, parts.cumsum()), knots)
    return values
