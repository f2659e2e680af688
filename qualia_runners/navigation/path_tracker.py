"""Tracks how far along a plan the robot is, and whether the next stretch is clear."""

import math

import numpy as np

from qualia_core.geometry.pose import Floats, Pose2
from qualia_runners.navigation.costmap import Costmap
from qualia_runners.navigation.plan import Plan

CHECKED_M = 2.5
BLOCKED_GAP_M = 0.02
EDGE = 20  # cells. A costmap is a window, with a lethal border


class PathTracker:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.path = plan, plan.path
        self.index = 0

    @property
    def along_m(self) -> float:
        return float(self.path.along_m[self.index])

    @property
    def remaining_m(self) -> float:
        return self.path.length_m - self.along_m

    def update(self, pose: Pose2) -> float:
        """Returns how far the robot has advanced."""
        before_m, self.index = self.along_m, self.path.advance(self.index, pose)
        return self.along_m - before_m

    def clear_for_m(self, obstacles: Floats, left_m: float = 0.0) -> float:
        """How far the footprint fits along the path, or `left_m` beside it; +inf if all the way."""
        path, footprint = self.path, self.plan.costmap.footprint
        last = min(int(path.along_m.searchsorted(self.along_m + CHECKED_M)), path.arrival_index)
        steps = np.arange(self.index, max(last, self.index) + 1)
        offsets = obstacles @ (1, 1j) - (path.points[steps] @ (1, 1j))[:, None]
        which, near = np.nonzero(np.abs(offsets) < footprint.reach_m + abs(left_m) + BLOCKED_GAP_M)
        if not len(which):
            return math.inf
        yaws = path.yaws[np.minimum(steps[which], len(path.yaws) - 2)]  # the last is the goal's
        local = offsets[which, near] * np.exp(-1j * yaws)
        gaps_m = footprint.gap_m(local.real, local.imag - left_m)
        # A robot that is already too near something may follow a path that gets no nearer.
        here_m = gaps_m[(which == 0) & (not left_m)].min(initial=2 * BLOCKED_GAP_M)
        blocked = which[gaps_m < here_m - BLOCKED_GAP_M]
        return float(path.along_m[steps[blocked[0]]]) - self.along_m if len(blocked) else math.inf

    def cost_on(self, costmap: Costmap) -> float:
        """What the rest of the path costs on a newer costmap; +inf if that shuts it."""
        path = self.path
        end = int(np.searchsorted(path.along_m, self.plan.valid_m))
        points = path.points[self.index + 1 : end]
        rows, columns = costmap.grid.index(points)
        height, width = costmap.cost.shape
        inside = (
            (rows > EDGE) & (rows < height - EDGE) & (columns > EDGE) & (columns < width - EDGE)
        )
        cells = rows[inside], columns[inside]
        if (costmap.clearance_m[cells] < costmap.footprint.half_width_m).any():
            return math.inf
        steps_m = np.diff(path.along_m[self.index : end])
        return self.remaining_m + float((costmap.cost[cells] - 1) @ steps_m[inside])
