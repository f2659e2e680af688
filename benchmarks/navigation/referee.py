"""An exact, swept collision check on the true geometry. It imports nothing from Qualia.

A pose is (x, y, yaw). Between two poses the robot drives an arc, as a differential drive does.
"""

import cmath
import math

import numpy as np
import shapely

RESOLUTION_M = 1e-4


class Referee:
    """`corners` is the robot's outline, or empty for a disc of `radius_m`."""

    def __init__(self, corners, radius_m, walls, posts=(), post_radius_m=0.0):
        self.walls, self.posts, self.post_radius_m = (
            walls,
            np.reshape(posts, (-1, 2)),
            post_radius_m,
        )
        self._centres = shapely.multipoints(self.posts) if len(self.posts) else None
        self._corners = np.reshape(corners, (-1, 2)) @ (1, 1j)
        self._radius_m = 0.0 if len(self._corners) else radius_m
        self._reach_m = np.abs(self._corners).max(initial=0)
        self.least_gap_m = math.inf

    @property
    def touched(self):
        return self.least_gap_m <= 0

    def outline(self, pose):
        return self._core(pose).buffer(self._radius_m)

    def gap_m(self, pose):
        """From the robot to the nearest wall or post. Zero or less is contact."""
        core = self._core(pose)
        gap_m = core.distance(self.walls)
        if self._centres is not None:
            gap_m = min(gap_m, core.distance(self._centres) - self.post_radius_m)
        return gap_m - self._radius_m

    def drive(self, start, end):
        """Check one move, by halving it until the gaps at its ends prove that it is clear."""
        moves = [(start, self.gap_m(start), end, self.gap_m(end))]
        while moves:
            start, start_gap_m, end, end_gap_m = moves.pop()
            self.least_gap_m = min(self.least_gap_m, start_gap_m, end_gap_m)
            chord = complex(end[0] - start[0], end[1] - start[1])
            turn = math.remainder(end[2] - start[2], math.tau)
            travel_m = abs(chord) / math.cos(turn / 4) ** 2 + abs(turn) * self._reach_m  # at most
            if not self.touched and travel_m > max(start_gap_m + end_gap_m, RESOLUTION_M):
                half = chord / (1 + cmath.exp(0.5j * turn))
                middle = start[0] + half.real, start[1] + half.imag, start[2] + turn / 2
                gap_m = self.gap_m(middle)
                moves += [(start, start_gap_m, middle, gap_m), (middle, gap_m, end, end_gap_m)]

    def _core(self, pose):
        if not len(self._corners):
            return shapely.Point(pose[:2])
        corners = complex(*pose[:2]) + self._corners * cmath.exp(1j * pose[2])
        return shapely.polygons(np.column_stack((corners.real, corners.imag)))


def least_distance_m(before, after):
    """How near the origin a point comes, as it moves straight between two complex positions."""
    step = after - before
    along = -(before * step.conjugate()).real / abs(step) ** 2 if step else 0.0
    return abs(before + min(max(along, 0), 1) * step)
