"""Decides whether a narrow gap fits, by measuring it on the scan, and keeps to that decision.

A map's cells are too coarse for it: the same gap is drawn up to 10 cm wider or narrower.
"""

import math
from collections import deque

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.jit import kernel
from qualia_runners.navigation.obstacle_tracker import ObstacleTracker
from qualia_runners.navigation.path import no_points
from qualia_runners.navigation.speckle_filter import are_near
from qualia_runners.safety.collision_checker import MARGIN_M

# What a gap has to spare beyond the robot's width, between the scan's nearest hits.
NARROW_M = 0.25  # a wider one is open on any map
TIGHT_M = 0.12  # a narrower one is to blame if the robot gets stuck at it
NEEDED_M = 2 * MARGIN_M
NEEDED_AGAIN_M = 0.03  # one that was driven is refused only if it has really changed

AHEAD_POINTS = 15
SCANS = 5
OPPOSITE = math.cos(math.radians(120))
SPACING_M, AT_GAP_M = 0.05, 0.3
THROUGH_M, ON_TRAIL_M = 0.15, 0.1  # a gap was driven if the trail is near a point beyond it
CAPACITY = 2000


class Passages:
    """A gap is two points on fixed obstacles: one to the left of the path, and one to the right."""

    def __init__(self, footprint: Footprint) -> None:
        self.accepted = no_points()
        """The middles of narrow gaps that fit. The costmap keeps them open."""
        self.barriers = no_points()
        """Points across the gaps that do not fit."""
        self._footprint = footprint
        self._trail = no_points()  # only at narrow gaps
        self._refused = self._ahead = np.empty((0, 2, 2))
        self._too_narrow: deque[bool] = deque(maxlen=SCANS)

    def update(self, pose: Pose2, path: Floats, hits: Floats, obstacles: ObstacleTracker) -> None:
        """Call for each scan, with the rest of the path."""
        # 1. Note where the robot has come through.
        here = np.array([pose[:2]])
        if are_near(here, self.accepted, AT_GAP_M)[0]:
            self._trail = _with(self._trail, here)

        # 2. A refusal lapses if a side has gone, as when a chair is moved or a loop is closed.
        if len(refused := self._refused):
            holds = _are_fixed(refused, obstacles) & ~self._were_driven(refused, ON_TRAIL_M / 2)
            if not holds.all():
                self._set_refused(refused[holds])

        # 3. Measure the narrow gaps along the next stretch.
        gaps = _gaps(path[:AHEAD_POINTS], hits, self._footprint.half_width_m + NARROW_M)
        self._ahead = gaps = gaps[(self._spare_m(gaps) < NARROW_M) & _are_fixed(gaps, obstacles)]
        if not len(gaps):
            self._too_narrow.append(False)
            return

        # 4. Accept those that fit. Refuse the first that does not, if the last scans agree.
        middles, driven = gaps.mean(axis=1), self._were_driven(gaps, ON_TRAIL_M)
        fits = self._spare_m(gaps) >= np.where(driven, NEEDED_AGAIN_M, NEEDED_M)
        self.accepted = _with(self.accepted, middles[fits])
        too_narrow = gaps[~fits & ~are_near(middles, here, self._footprint.reach_m + SPACING_M)]
        self._too_narrow.append(bool(len(too_narrow)))
        if len(too_narrow) and sum(self._too_narrow) >= SCANS - 1:
            self._refuse(too_narrow[0])

    def on_stuck(self, pose: Pose2) -> None:
        """Refuse the tight gap at which the robot is stuck, unless it has been through it."""
        gaps, here = self._ahead, np.array([pose[:2]])
        gaps = gaps[are_near(gaps.mean(axis=1), here, self._footprint.reach_m + AT_GAP_M)]
        gaps = gaps[(self._spare_m(gaps) < TIGHT_M) & ~self._were_driven(gaps, ON_TRAIL_M)]
        if len(gaps):
            self._refuse(gaps[self._spare_m(gaps).argmin()])

    def forget_refusals(self) -> None:
        """For a new mission, before which someone may have opened a door a little wider."""
        self._set_refused(self._refused[:0])

    def _spare_m(self, gaps: Floats) -> Floats:
        widths_m: Floats = np.hypot(*(gaps[:, 0] - gaps[:, 1]).T)
        return widths_m - self._footprint.width_m

    def _were_driven(self, gaps: Floats, within_m: float) -> NDArray[np.bool_]:
        x, y = (gaps[:, 0] - gaps[:, 1]).T
        onward = np.column_stack((y, -x)) / np.hypot(x, y)[:, None]
        return are_near(gaps.mean(axis=1) + THROUGH_M * onward, self._trail, within_m)

    def _refuse(self, gap: Floats) -> None:
        if not are_near(gap.mean(axis=0)[None], self.barriers, AT_GAP_M / 2)[0]:
            self._set_refused(np.concatenate((self._refused, gap[None])))

    def _set_refused(self, gaps: Floats) -> None:
        count = math.ceil((2 * self._footprint.half_width_m + NARROW_M) / SPACING_M)
        self._refused = gaps
        self.barriers = np.linspace(gaps[:, 0], gaps[:, 1], count).reshape(-1, 2)


def _are_fixed(gaps: Floats, obstacles: ObstacleTracker) -> NDArray[np.bool_]:
    fixed = obstacles.are_fixed(gaps.reshape(-1, 2))
    return fixed[::2] & fixed[1::2]


def _with(points: Floats, more: Floats) -> Floats:
    new = more[~are_near(more, points, SPACING_M)]
    return np.vstack((points, new))[-CAPACITY:] if len(new) else points


@kernel
def _gaps(path: Floats, hits: Floats, reach_m: float) -> Floats:
    """Each path point's nearest hits to the left and right, if in reach and about opposite."""
    gaps = np.zeros((len(path), 2, 2))
    nearest_m = np.empty(2)
    count = 0
    for i in range(len(path) - 1):
        x, y, gap = path[i, 0], path[i, 1], gaps[count]
        nearest_m[0] = nearest_m[1] = reach_m
        for j in range(len(hits)):
            dx, dy = hits[j, 0] - x, hits[j, 1] - y
            side = int((path[i + 1, 0] - x) * dy < (path[i + 1, 1] - y) * dx)
            if dx * dx + dy * dy < nearest_m[side] ** 2:
                nearest_m[side] = math.sqrt(dx * dx + dy * dy)
                gap[side, 0], gap[side, 1] = hits[j, 0], hits[j, 1]
        dot = (gap[0, 0] - x) * (gap[1, 0] - x) + (gap[0, 1] - y) * (gap[1, 1] - y)
        in_reach = max(nearest_m[0], nearest_m[1]) < reach_m
        count += in_reach and dot < OPPOSITE * nearest_m[0] * nearest_m[1]
    return gaps[:count]
