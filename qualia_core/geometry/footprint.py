"""The robot's outline on the floor: a circle or a polygon, in the base's frame."""

import numpy as np

from qualia_core.geometry.pose import Floats
from qualia_core.settings.robot import Robot


class Footprint:
    def __init__(self, robot: Robot) -> None:
        self._corners = np.reshape(robot.footprint, (-1, 2))
        self.reach_m = self.half_width_m = robot.radius_m
        """How far it extends from the origin in any direction, and to either side."""
        if robot.footprint:
            self.reach_m = float(np.hypot(*self._corners.T).max())
            self.half_width_m = float(np.abs(self._corners[:, 1]).max())

    def outline(self) -> Floats:
        if len(self._corners):
            return self._corners
        angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
        return np.column_stack((self.reach_m * np.cos(angles), self.reach_m * np.sin(angles)))

    def gap_m(self, x: Floats, y: Floats) -> Floats:
        """The signed distance from points to the outline. Negative is inside.

        Not shapely's, which takes 7 times as long for 10,000 points and 4 corners. In a narrow
        corridor that took the guard's slowest decisions from 5 ms to 83 ms; it has 50 ms.
        """
        if not len(self._corners):
            beyond: Floats = np.hypot(x, y) - self.reach_m
            return beyond
        nearest = np.full(np.shape(x), np.inf)
        inside = np.zeros(np.shape(x), bool)
        for (ax, ay), (bx, by) in zip(self._corners, np.roll(self._corners, 1, 0), strict=True):
            ex, ey, px, py = bx - ax, by - ay, x - ax, y - ay
            if ex or ey:
                along = np.clip((px * ex + py * ey) / (ex * ex + ey * ey), 0, 1)
                nearest = np.minimum(nearest, np.hypot(px - along * ex, py - along * ey))
                inside ^= ((ay > y) != (by > y)) & ((px * ey < py * ex) == (ey > 0))
        return np.where(inside, -nearest, nearest)
