"""Checks a request against the map, before it displaces another mission.

It uses connected components of the cells where the robot fits. The global planner could answer
too, but loading it would triple the broker's memory.
"""

import numpy as np

from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.polygons import Region
from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.missions import Waypoint
from qualia_core.state.site import Site
from qualia_runners.missions.behaviors.base import BehaviorRequest
from qualia_runners.navigation.interfaces import Failure

MARGIN_M, GOAL_TOLERANCE_M, ONTO_FLOOR_M = 0.07, 0.3, 0.4  # as the planner has them
SLACK_M = 0.04  # the planner's lattice can cross a gap that is this much too narrow
UNKNOWN_GAP_M = 0.1  # and this much of the unknown
MAX_CELLS = 2_000_000  # in a larger map, only the goal's surroundings are checked
AREA_OFF_MAP = "none of the area is on the map"


def rule_out(
    request: BehaviorRequest, grid: Grid, site: Site, robot: Pose2 | None, half_width_m: float
) -> str:
    """Why the mission would fail before the robot had moved. Empty if it might not."""
    if (area := request.region) and not has_free_cells(area, grid):
        return AREA_OFF_MAP
    floor, why = None, ""
    for waypoint in request.first_goals:
        if (pose := waypoint.resolve(site)) is None:
            return ""
        goal = np.array([pose.x, pose.y])
        if grid.cells.size > MAX_CELLS:
            floor = _Floor(_around(grid, goal), site, None, half_width_m)
        floor = floor or _Floor(grid, site, robot, half_width_m)
        if floor.reaches(goal):
            return ""
        failure = Failure.unreachable(goal, grid)
        why = f"cannot reach {explain_failure(waypoint, failure, site, robot)}"
    return why


def has_free_cells(area: Region, grid: Grid) -> bool:
    return bool((grid.cells[area.mask(grid)] == FREE).any())


def explain_failure(waypoint: Waypoint, failure: Failure, site: Site, robot: Pose2 | None) -> str:
    """The waypoint and the failure's sentence, or the keep-out zone that is its cause."""
    if failure in (Failure.NO_PATH, Failure.GOAL_IN_OBSTACLE, Failure.GOAL_OFF_MAP):
        for subject, pose in (("the robot", robot), ("it", waypoint.resolve(site))):
            if pose and (zone := site.zone_at(pose.x, pose.y)):
                return f"{waypoint}: {subject} is inside the keep-out zone {zone!r}"
    return f"{waypoint}: {failure.value}"


class _Floor:
    """The cells that the robot can get to or, with no pose, all those on which it fits."""

    def __init__(self, grid: Grid, site: Site, robot: Pose2 | None, half_width_m: float) -> None:
        from scipy import ndimage  # large, and seldom needed

        self._grid = grid
        solid, known = grid.cells == OCCUPIED, grid.cells != UNKNOWN
        for zone in site.zones.values():
            solid |= zone.region.mask(grid)
        clearance_m = np.full(solid.shape, np.inf)
        if solid.any():
            clearance_m = ndimage.distance_transform_edt(~solid) * grid.resolution_m
        self._fits = known & (clearance_m >= half_width_m + MARGIN_M)
        if robot:
            steps = max(round(UNKNOWN_GAP_M / grid.resolution_m), 1)
            passable = ndimage.binary_dilation(known, np.ones((3, 3), bool), steps)
            passable &= clearance_m >= half_width_m + MARGIN_M - SLACK_M
            parts, _ = ndimage.label(passable, np.ones((3, 3), bool))
            start = np.array(robot[:2])
            own = parts[_square(grid, start, 0)]
            if not own.any():  # the robot is too near a wall, and may leave in any direction
                own = parts[_square(grid, start, ONTO_FLOOR_M + half_width_m)]
            self._fits &= np.isin(parts, np.unique(own))

    def reaches(self, goal: Floats) -> bool:
        return bool(self._fits[_square(self._grid, goal, GOAL_TOLERANCE_M)].any())


def _square(grid: Grid, centre: Floats, radius_m: float) -> tuple[slice, slice]:
    (bottom, top), (left, right) = grid.index(np.array([centre - radius_m, centre + radius_m]))
    return slice(max(bottom, 0), max(top + 1, 0)), slice(max(left, 0), max(right + 1, 0))


def _around(grid: Grid, centre: Floats) -> Grid:
    rows, columns = _square(grid, centre, 3.0)
    x, y = np.add(grid.origin, np.array([columns.start, rows.start]) * grid.resolution_m)
    return Grid(grid.cells[rows, columns], grid.resolution_m, (float(x), float(y)))
