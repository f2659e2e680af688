"""The floor that a mission has to sweep, and where the robot may drive while it sweeps."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from qualia_core.geometry.grid import UNKNOWN, Grid
from qualia_core.geometry.polygons import Region
from qualia_core.geometry.pose import Floats
from qualia_runners.coverage.contours import contours, tuck_m, tucked, turning_m
from qualia_runners.coverage.feet import pedestals
from qualia_runners.coverage.tool import Tool, resampled
from qualia_runners.navigation.costmap import (
    Costmap,
    Field,
    Mask,
    dilated,
    paint,
    squared_distances,
)
from qualia_runners.navigation.layers.pedestals import FOOT_M
from qualia_runners.navigation.window import Box

EDGE_GAP_M = 0.055  # from the body to a wall's face: the guard's margin, and a lidar's noise
AROUND_AREA_M = 2.0  # the robot may use this much floor outside an area, to get about
ONTO_FLOOR_M = 0.6  # beyond its reach: how far the robot may be from where it fits
TUCKED_M = 0.015  # a polygon that lacks more room than this cannot turn
EIGHT = np.ones((3, 3), bool)


@dataclass(frozen=True, eq=False)
class Floor:
    costmap: Costmap
    """Of the map and the zones, with nothing that only the scan shows."""
    tool: Tool
    walls: Mask
    """The costmap's lethal cells, and the unknown."""
    avoided: Mask
    """Docks, feet, and a berth round zones. A sweep keeps out, but a trip may cross them."""
    feet: Mask
    """Of the map's pedestals."""
    unreachable: Floats
    """A point in each part of the window to which the whole map has proved to have no way."""
    ways: Mask
    """Where the base's origin can get to."""
    parts: NDArray[np.int32]
    """Labels the ways that are joined within the window."""
    room_m: Field
    """How much nearer to a wall the origin may be while sweeping. Negative where it may not be."""

    @classmethod
    def survey(cls, costmap: Costmap, tool: Tool, unreachable: Floats) -> "Floor":
        request, grid = costmap.request, costmap.grid
        walls = costmap.lethal | dilated(~dilated(costmap.known))  # specks of unknown are floor
        avoided = np.zeros_like(walls)
        for zone in request.zones:
            zone.mark(avoided, grid)
        for dock in request.site.docks.values():
            Region([dock.base_pose.apply(request.footprint.outline())]).mark(avoided, grid)
            paint(avoided, grid, dock.base_pose.apply(np.reshape(dock.shape, (-1, 2))), 0, True)
        if avoided.any():
            overhang_m = max(tool.radius_m - request.footprint.half_width_m, 0)
            avoided = _within(avoided, grid, grid.resolution_m + overhang_m)
        feet = np.zeros_like(walls)
        paint(feet, grid, pedestals(costmap.lethal, grid), FOOT_M - grid.resolution_m, True)
        avoided |= feet
        room = _room(costmap, walls, avoided, unreachable)
        return cls(costmap, tool, walls, avoided, feet, unreachable, *room)

    @property
    def grid(self) -> Grid:
        return self.costmap.grid

    @cached_property
    def faces(self) -> Mask:
        """The cells on the outline of what a sweep keeps out of."""
        solid = self.walls | self.avoided
        faces: Mask = solid & dilated(~solid)
        return faces

    @cached_property
    def rings(self) -> list[Floats]:
        """The closed curves along the walls."""
        grid, depth_m = self.grid, tuck_m(self.costmap.footprint)
        rings = [
            resampled(each * grid.resolution_m + grid.origin) for each in contours(self.room_m)
        ]
        return [tucked(ring, depth_m) for ring in rings] if depth_m > TUCKED_M else rings

    def among(self, obstacles: Floats) -> "Floor":
        """With points that the map lacks."""
        if not len(obstacles):
            return self
        walls = self.walls.copy()
        paint(walls, self.grid, obstacles, 0, True)
        ways, parts, room_m = _room(self.costmap, walls, self.avoided, self.unreachable)
        return replace(self, walls=walls, ways=ways, parts=parts, room_m=room_m)

    def to_sweep(self) -> Mask:
        """The cells of the area that the tool touches from where the robot may sweep."""
        return self._touched_from(self.room_m >= 0)

    def too_tight(self) -> Mask:
        """The cells that a polygon's tool could touch only where it has no room to turn."""
        footprint = self.costmap.footprint
        spare_m = turning_m(footprint) - footprint.half_width_m
        return self._touched_from(self.room_m >= -spare_m) & ~self.to_sweep()

    def on_feet(self) -> Mask:
        """The cells of the area that are left out because a pedestal's foot may lie there."""
        area, cells = self.costmap.request.area, self.feet & ~self.walls
        return cells & area.mask(self.grid) if area else cells

    def room_at(self, points: Floats) -> Floats:
        columns, rows = ((points - self.grid.origin) / self.grid.resolution_m - 0.5).T
        room_m: Floats = ndimage.map_coordinates(self.room_m, (rows, columns), float, 1, cval=-1)
        return room_m

    def part_at(self, point: Floats) -> int:
        return _nearest_part(self.parts, self.grid, point, ONTO_FLOOR_M)

    def room_apart(self, point: Floats, other: Floats) -> Floats:
        """The cells round a point, as far as passages too narrow to sweep in.

        There are none if the other point is among them.
        """
        rooms, _ = ndimage.label(self.room_m >= 0, EIGHT)
        radius_m = self.costmap.footprint.reach_m + ONTO_FLOOR_M
        room, own = (_nearest_part(rooms, self.grid, each, radius_m) for each in (point, other))
        return self.grid.centres(*np.nonzero((rooms == room) & (room not in (0, own))))

    def _touched_from(self, origins: Mask) -> Mask:
        grid, cells = self.grid, ~self.walls & ~self.avoided
        if area := self.costmap.request.area:
            cells &= area.mask(grid)
        untouched = cells & ~origins
        rim = grid.centres(*np.nonzero(origins & dilated(~origins)))
        rings = () if self.costmap.footprint.is_disc else self.rings
        self.tool.erase(untouched, grid, self.walls, np.vstack((rim, *rings)))
        touched: Mask = cells & ~untouched
        return touched


def extent_of(grid: Grid, area: Region | None) -> Box | None:
    """Round the area, or else round the known part of the map. None if nothing is known."""
    if area:
        return Box.around(area.bounds)
    rows, columns = (np.flatnonzero(grid.cells.max(axis, initial=-1) != UNKNOWN) for axis in (1, 0))
    if not len(rows):
        return None
    return Box.around(grid.centres(rows[[0, -1]], columns[[0, -1]]))


def _room(
    costmap: Costmap, walls: Mask, avoided: Mask, unreachable: Floats
) -> tuple[Mask, NDArray[np.int32], Field]:
    grid, footprint = costmap.grid, costmap.footprint
    cell_m = grid.resolution_m
    standoff_m = turning_m(footprint) + EDGE_GAP_M + cell_m / 2
    reach = math.ceil(standoff_m / cell_m) + 3
    clearance_m = _distances_m(walls, cell_m, reach)
    parts, _ = ndimage.label(clearance_m >= costmap.needed_m - 1e-6, EIGHT)
    start = np.array(costmap.request.start[:2])
    reached = [_nearest_part(parts, grid, start, footprint.reach_m + ONTO_FLOOR_M)]
    if costmap.request.area:  # a way may lead round, outside the window
        rim = np.ones_like(walls)
        rim[reach:-reach, reach:-reach] = False
        outside = np.unique(parts[rim]).tolist()
        reached += outside if reached[0] in outside or not reached[0] else []
    shut = {_nearest_part(parts, grid, point, ONTO_FLOOR_M) for point in unreachable} - {reached[0]}
    ways = np.isin(parts, [part for part in reached if part and part not in shut])
    if avoided.any():
        clearance_m = np.minimum(clearance_m, _distances_m(avoided, cell_m, reach))
    room_m = clearance_m - np.float32(standoff_m)
    room_m[~dilated(dilated(ways))] = -standoff_m
    return ways, parts, room_m


def _nearest_part(parts: NDArray[np.int32], grid: Grid, point: Floats, radius_m: float) -> int:
    """0 if there is none within the radius."""
    corners = np.array([point - radius_m, point + radius_m])
    (bottom, top), (left, right) = np.maximum(grid.index(corners), 0)
    rows, columns = np.nonzero(parts[bottom:top, left:right])
    if not len(rows):
        return 0
    nearest = np.hypot(*(grid.centres(rows + bottom, columns + left) - point).T).argmin()
    return int(parts[rows[nearest] + bottom, columns[nearest] + left])


def _distances_m(mask: Mask, cell_m: float, reach: int) -> Field:
    return np.sqrt(squared_distances(mask, reach), dtype=np.float32) * np.float32(cell_m)


def _within(mask: Mask, grid: Grid, radius_m: float) -> Mask:
    reach = math.ceil(radius_m / grid.resolution_m) + 1
    return _distances_m(mask, grid.resolution_m, reach) <= radius_m + 1e-6
