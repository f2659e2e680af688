"""Whether the map rules an order out, asked before the order displaces another mission.

It labels the connected floor on which the robot fits. The planner would answer too, but loading it
would triple the broker's memory.
"""

import numpy as np

from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.missions import MissionRequest, Waypoint
from qualia_core.state.site import Site

MARGIN_M, GOAL_TOLERANCE_M, ONTO_FLOOR_M = 0.07, 0.3, 0.4  # as the planner has them
SLACK_M = 0.04  # the planner's lattice steps over a pinch this much too tight
SPECK_M = 0.1  # and over this much of the unknown
MAX_CELLS = 2_000_000  # in a larger map, only the goal's surroundings are looked at


def rule_out(
    order: MissionRequest, grid: Grid, site: Site, robot: Pose2 | None, half_width_m: float
) -> str:
    """Why the order would fail before the robot had moved. Empty if it might not."""
    if area := order.region:
        is_mapped = (grid.cells[area.mask(grid)] == FREE).any()
        return "" if is_mapped else "none of the area is on the map"
    needed = order.route if order.on_blocked == "skip" else order.route[:1]
    floor, why = None, ""
    for waypoint in needed:
        if (goal := _point_of(waypoint, site)) is None:
            return ""
        if grid.cells.size > MAX_CELLS:
            floor = _Floor(_around(grid, goal), site, None, half_width_m)
        floor = floor or _Floor(grid, site, robot, half_width_m)
        if floor.reaches(goal):
            return ""
        reasons = {FREE: "no way to it is wide enough", OCCUPIED: "it is inside an obstacle"}
        reason = reasons.get(int(grid.at(goal[None])[0]), "it is not on the map")
        if robot and (zone := site.zone_at(robot.x, robot.y)):
            reason = f"the robot is inside the keep-out zone {zone!r}"
        why = f"cannot reach {waypoint}: {reason}"
    return why


class _Floor:
    """The cells that the robot can get to or, with no pose, all those on which it fits."""

    def __init__(self, grid: Grid, site: Site, robot: Pose2 | None, half_width_m: float) -> None:
        from scipy import ndimage  # only a broker that is asked pays for it

        self._grid = grid
        solid, known = grid.cells == OCCUPIED, grid.cells != UNKNOWN
        for zone in site.zones.values():
            solid |= zone.region.mask(grid)
        clearance_m = np.full(solid.shape, np.inf)
        if solid.any():
            clearance_m = ndimage.distance_transform_edt(~solid) * grid.resolution_m
        self._fits = known & (clearance_m >= half_width_m + MARGIN_M)
        if robot:
            steps = max(round(SPECK_M / grid.resolution_m), 1)
            passable = ndimage.binary_dilation(known, np.ones((3, 3), bool), steps)
            passable &= clearance_m >= half_width_m + MARGIN_M - SLACK_M
            parts, _ = ndimage.label(passable, np.ones((3, 3), bool))
            start = np.array(robot[:2])
            own = parts[_square(grid, start, 0)]
            if not own.any():  # it stands too near a wall, and may leave any way
                own = parts[_square(grid, start, ONTO_FLOOR_M + half_width_m)]
            self._fits &= np.isin(parts, np.unique(own))

    def reaches(self, goal: Floats) -> bool:
        return bool(self._fits[_square(self._grid, goal, GOAL_TOLERANCE_M)].any())


def _point_of(waypoint: Waypoint, site: Site) -> Floats | None:
    mark = waypoint.on(site)
    return np.array([mark.x, mark.y]) if mark else None


def _square(grid: Grid, centre: Floats, radius_m: float) -> tuple[slice, slice]:
    (bottom, top), (left, right) = grid.index(np.array([centre - radius_m, centre + radius_m]))
    return slice(max(bottom, 0), max(top + 1, 0)), slice(max(left, 0), max(right + 1, 0))


def _around(grid: Grid, centre: Floats) -> Grid:
    rows, columns = _square(grid, centre, 3.0)
    x, y = np.add(grid.origin, np.array([columns.start, rows.start]) * grid.resolution_m)
    return Grid(grid.cells[rows, columns], grid.resolution_m, (float(x), float(y)))
