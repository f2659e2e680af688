"""The robot's outline on the floor: a circle or a polygon, in the base's frame."""

import numpy as np

from qualia_core.geometry.pose import Floats
from qualia_core.settings.robot import Robot


class Footprint:
    def __init__(self, robot: Robot) -> None:
        self._corners = np.reshape(robot.footprint, (-1, 2))
        self.is_disc = not robot.footprint
        self.reach_m = self.half_width_m = robot.radius_m
        """How far it extends from the origin in any direction, and to either side."""
        if robot.footprint:
            self.reach_m = float(np.hypot(*self._corners.T).max())
            self.half_width_m = float(np.abs(self._corners[:, 1]).max())
        self.width_m = float(np.ptp(self._corners[:, 1])) if robot.footprint else 2 * robot.radius_m
        """From side to side. Less than twice `half_width_m` if one side sticks out further."""
        following = np.roll(self._corners, -1, 0)
        self._edges = [
            (*start, *end)
            for start, end in zip(self._corners.tolist(), following.tolist(), strict=True)
            if start != end
        ]
        self._box = _box(self._edges)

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
        if self._box:
            centre_x, centre_y, half_x, half_y = self._box
            x, y = np.abs(x - centre_x) - half_x, np.abs(y - centre_y) - half_y
            depth = np.minimum(np.maximum(x, y), 0)
            x, y = np.maximum(x, 0), np.maximum(y, 0)
            gaps: Floats = np.sqrt(x * x + y * y) + depth
            return gaps
        squared = np.full(np.shape(x), np.inf)
        inside = np.zeros(np.shape(x), bool)
        for ax, ay, bx, by in self._edges:
            ex, ey, px, py = bx - ax, by - ay, x - ax, y - ay
            along = np.minimum(np.maximum((px * ex + py * ey) / (ex * ex + ey * ey), 0), 1)
            squared = np.minimum(squared, (px - along * ex) ** 2 + (py - along * ey) ** 2)
            if ey:
                inside ^= ((ay > y) != (by > y)) & ((px * ey < py * ex) == (ey > 0))
        signed: Floats = np.sqrt(squared) * np.where(inside, -1.0, 1.0)
        return signed


def _box(edges: list[tuple[float, ...]]) -> tuple[float, float, float, float] | None:
    """The centre and the half-sides of an outline that is a rectangle along the base's axes."""
    corners = {edge[:2] for edge in edges}
    xs, ys = sorted({x for x, _ in corners}), sorted({y for _, y in corners})
    along_axes = all(ax == bx or ay == by for ax, ay, bx, by in edges)
    if not (along_axes and len(edges) == len(corners) == 4 and len(xs) == len(ys) == 2):
        return None
    return sum(xs) / 2, sum(ys) / 2, (xs[1] - xs[0]) / 2, (ys[1] - ys[0]) / 2
