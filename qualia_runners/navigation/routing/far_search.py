"""Costmaps in which to look for something to explore: round the robot, then further and further."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from qualia_core.geometry.grid import OCCUPIED, Grid
from qualia_core.geometry.pose import Floats, Pose2
from qualia_runners.navigation.costmap import Costmap, Mask
from qualia_runners.navigation.interfaces import CostmapLayer, PlanRequest
from qualia_runners.navigation.routing.router import Router
from qualia_runners.navigation.window import Box, Raster, blocks_near

WHOLE_MAP_M2 = 2500.0  # a larger map is searched in windows
RADIUS_M = 20.0
COVERED_M = 14.0  # nearer to a window's edge, a view may be cut short


class FarSearch:
    def __init__(self, layers: Sequence[CostmapLayer], router: Router) -> None:
        self._layers, self._router = layers, router
        self._last: Floats | None = None

    def around(self, request: PlanRequest) -> Costmap:
        """The whole of a small map. Otherwise a window, walled so that no view goes beyond it."""
        if _is_small(request.grid):
            return Costmap(request, self._layers)
        window = Raster(request.grid).window(Box.around(request.start[:2], RADIUS_M))
        window.cells[[0, -1]] = window.cells[:, [0, -1]] = OCCUPIED
        return Costmap(request, self._layers, window)

    def costmaps(self, request: PlanRequest) -> Iterator[Costmap]:
        """After the first, each starts from a far point that the robot can reach."""
        yield (costmap := self.around(request))
        if _is_small(request.grid):
            return
        points = self._router.near_frontiers(request)
        if self._last is not None:  # the caller stopped there last time, and is on its way
            points = points[np.argsort((points != self._last).any(axis=1), kind="stable")]
        while len(points := points[~_is_covered(points, costmap)]):
            self._last, points = points[0], points[1:]
            yield (costmap := self.around(replace(request, start=Pose2(*self._last.tolist()))))


def are_in_window(grid: Grid, start: Pose2, points: Floats) -> bool:
    """Whether the first costmap of a search from this start would show all there is at them."""
    return _is_small(grid) or bool((np.abs(points - start[:2]) < COVERED_M).all())


def _is_small(grid: Grid) -> bool:
    return Box.of(grid).area_m2 <= WHOLE_MAP_M2


def _is_covered(points: Floats, costmap: Costmap) -> Mask:
    """The points that are well inside a window, and joined to its start within it."""
    start, grid = np.array(costmap.request.start[:2]), costmap.grid
    covered: Mask = np.abs(points - start).max(axis=1) < COVERED_M
    parts, _ = ndimage.label(costmap.passable, np.ones((3, 3), bool))
    own = parts[blocks_near(grid, start, costmap.needed_m)]
    covered[covered] = np.isin(parts[grid.index(points[covered])], [0, *np.unique(own)])
    return covered
