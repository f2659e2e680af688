"""Checks a request against the map, before it displaces another mission.

It uses connected components of the cells where the robot fits. The global planner could answer
too, but loading it would triple the broker's memory.
"""

import numpy as np

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.polygons import Region
from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.missions import Ending, Outcome, Waypoint
from qualia_core.state.site import Site
from qualia_runners.missions.behaviors.base import BehaviorRequest
from qualia_runners.navigation.interfaces import Failure
from qualia_runners.navigation.tolerances import (
    GOAL_TOLERANCE_M,
    MAX_BEYOND_MAP_M,
    ONTO_FLOOR_M,
    least_clearance_m,
)
from qualia_runners.navigation.window import Box, Raster, blocks_near

BORDER_M = 1.0  # beyond the robot's reach, round the map: a way may lead round the outside
MAX_AREA_M2 = 5000.0  # in a larger map, only the goal's surroundings are checked
SURROUNDINGS_M = 3.0
AREA_OFF_MAP = Outcome("failed", "none of the area is on the map", Ending.AREA_OFF_MAP)


def rule_out(
    request: BehaviorRequest,
    grid: Grid,
    site: Site,
    robot: Pose2 | None,
    footprint: Footprint,
    *,
    map_grows: bool = False,
) -> Outcome | None:
    """How the mission would fail before the robot had moved. None if it might not."""
    if (area := request.region) and not has_free_cells(area, grid):
        return AREA_OFF_MAP
    floor, outcome = None, None
    raster, whole = Raster(grid), Box.around(Box.of(grid), footprint.reach_m + BORDER_M)
    for waypoint in request.first_goals:
        if (pose := waypoint.resolve(site)) is None:
            return None
        goal, failure = np.array([pose.x, pose.y]), Failure.GOAL_OFF_MAP
        if Box.of(grid).distance_m(goal) <= MAX_BEYOND_MAP_M:
            if whole.area_m2 > MAX_AREA_M2:
                window = raster.window(Box.around(goal, SURROUNDINGS_M))
                floor = _Floor(window, site, None, footprint, map_grows)
            floor = floor or _Floor(raster.window(whole), site, robot, footprint, map_grows)
            if floor.reaches(goal):
                return None
            failure = Failure.unreachable(goal, grid, map_grows=map_grows)
        why = f"cannot reach {explain_failure(waypoint, failure, site, robot)}"
        outcome = Outcome("failed", why, failure)
    return outcome


def has_free_cells(area: Region, grid: Grid) -> bool:
    (bottom, top), (left, right) = np.maximum(grid.index(area.bounds), 0)
    x, y = np.add(grid.origin, np.array([left, bottom]) * grid.resolution_m).tolist()
    part = Grid(grid.cells[bottom : top + 1, left : right + 1], grid.resolution_m, (x, y))
    return bool((part.cells[area.mask(part)] == FREE).any())


def explain_failure(waypoint: Waypoint, failure: Failure, site: Site, robot: Pose2 | None) -> str:
    """The waypoint and the failure's sentence, or the keep-out zone that is its cause."""
    goal = waypoint.resolve(site)
    if failure in (Failure.NO_PATH, Failure.GOAL_IN_OBSTACLE, Failure.GOAL_OFF_MAP):
        for subject, pose in (("the robot", robot), ("it", goal)):
            if pose and (zone := site.zone_at(pose.x, pose.y)):
                return f"{waypoint}: {subject} is inside the keep-out zone {zone!r}"
    return f"{waypoint}: {failure.describe(goal, robot) if goal and robot else failure.value}"


class _Floor:
    """The cells that the robot can get to or, with no pose, all those on which it fits."""

    def __init__(
        self, grid: Grid, site: Site, robot: Pose2 | None, footprint: Footprint, map_grows: bool
    ) -> None:
        from scipy import ndimage  # large, and seldom needed

        self._grid, self._is_open = grid, map_grows
        solid, around = grid.cells == OCCUPIED, np.ones((3, 3), bool)
        for zone in site.zones.values():
            zone.region.mark(solid, grid)
        self._fits = np.ones(solid.shape, bool)
        if solid.any():
            clearance_m = ndimage.distance_transform_edt(~solid) * grid.resolution_m
            self._fits = clearance_m >= least_clearance_m(footprint) - 1e-6
        if not map_grows:
            self._fits &= ndimage.binary_dilation(grid.cells != UNKNOWN, around)
        if robot:
            parts, _ = ndimage.label(self._fits, around)
            start = Box.of(grid).clip(np.array(robot[:2]))
            own = parts[blocks_near(grid, start, 0)]
            if not own.any():  # the robot is too near a wall, and may leave in any direction
                own = parts[blocks_near(grid, start, ONTO_FLOOR_M + footprint.half_width_m)]
            is_own = np.isin(parts, np.unique(own))
            rim = np.ones(solid.shape, bool)
            rim[1:-1, 1:-1] = False
            self._is_open = bool((is_own & self._fits)[rim].any())
            if self._is_open:  # it can go round the outside, to any other part that is open
                is_own |= np.isin(parts, np.unique(parts[rim]))
            self._fits &= is_own

    def reaches(self, goal: Floats) -> bool:
        if Box.of(self._grid).distance_m(goal):
            return self._is_open
        return bool(self._fits[blocks_near(self._grid, goal, GOAL_TOLERANCE_M)].any())
