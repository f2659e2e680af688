"""The costmap's lethal cells round the robot, as points."""

import numpy as np

from qualia_core.geometry.grid import OCCUPIED, Grid
from qualia_core.geometry.pose import Floats, Pose2
from qualia_runners.navigation.costmap import Costmap, paint
from qualia_runners.navigation.path import no_points

SPARE_M = 1.0  # the robot may go this far before they are gathered again


class LethalCells:
    """Only the edges of lethal areas, and not what was painted from a scan that is now old."""

    def __init__(self, radius_m: float) -> None:
        self._radius_m = radius_m + SPARE_M
        self._costmap: Costmap | None = None
        self._centre, self._points = Pose2(), no_points()

    def near(self, costmap: Costmap, pose: Pose2) -> Floats:
        if costmap is not self._costmap or pose.distance_m(self._centre) > SPARE_M:
            self._costmap, self._centre = costmap, pose
            self._points = self._gather(costmap, np.array(pose[:2]))
        return self._points

    def _gather(self, costmap: Costmap, centre: Floats) -> Floats:
        whole, corners = costmap.grid, np.array([centre - self._radius_m, centre + self._radius_m])
        (bottom, top), (left, right) = np.maximum(whole.index(corners), 0)
        x, y = np.array([left, bottom]) * whole.resolution_m + whole.origin
        grid = Grid(whole.cells[bottom:top, left:right], whole.resolution_m, (x, y))
        lethal = costmap.lethal[bottom:top, left:right].copy()
        scanned = np.zeros_like(lethal)
        paint(scanned, grid, costmap.request.obstacles, 0, True)
        lethal &= ~scanned | (grid.cells == OCCUPIED)
        lethal[1:-1, 1:-1] &= ~(
            lethal[:-2, 1:-1] & lethal[2:, 1:-1] & lethal[1:-1, :-2] & lethal[1:-1, 2:]
        )
        return grid.centres(*np.nonzero(lethal))
