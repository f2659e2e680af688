"""Tracks how far along a path the robot is, and whether the next stretch is clear."""

import math

import numpy as np

from qualia_core.geometry.pose import Floats, Pose2, Velocity
from qualia_runners.navigation.costmap import Costmap
from qualia_runners.navigation.interfaces import ControlRequest
from qualia_runners.navigation.path import Path

CHECKED_POINTS = 25
BLOCKED_MARGIN_M = 0.03


class PathTracker:
    def __init__(self, path: Path, costmap: Costmap) -> None:
        self.path, self.costmap = path, costmap
        self._index = 0

    @property
    def remaining_m(self) -> float:
        return float(self.path.along_m[-1] - self.path.along_m[self._index])

    def update(self, pose: Pose2) -> None:
        self._index = self.path.advance(self._index, pose)

    def clear_for_m(self, obstacles: Floats) -> float:
        """How far along the path the robot fits; +inf if as far as is checked."""
        index, along_m = self._index, self.path.along_m
        x, y = self.path.points[index : index + CHECKED_POINTS].T[:, :, None]
        squares = (x - obstacles[:, 0]) ** 2 + (y - obstacles[:, 1]) ** 2
        clearances_m = np.sqrt(squares.min(axis=1, initial=np.inf))
        needed_m = self.costmap.footprint.half_width_m + BLOCKED_MARGIN_M
        blocked = clearances_m < min(needed_m, clearances_m[0] - 0.02)
        if not blocked.any():
            return math.inf
        return float(along_m[index + blocked.argmax()] - along_m[index])

    def control_request(self, pose: Pose2, velocity: Velocity, obstacles: Floats) -> ControlRequest:
        return ControlRequest(self.path, self._index, pose, velocity, self.costmap, obstacles)
