"""Regions of the floor, as closed rings. A point is inside if an odd number of rings enclose it.

shapely is imported on first use, since most nodes never test a point against a region.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import Floats

RIM_SPACING_M = 0.025
SIMPLIFY_CELLS = 0.75
Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Region:
    rings: Sequence[Floats]

    @cached_property
    def rim(self) -> Floats:
        """Points along the outline, closer together than any robot is wide."""
        starts, ends = self.edges
        counts = np.ceil(np.hypot(*(ends - starts).T) / RIM_SPACING_M).astype(int)
        edges = zip(starts, ends, counts, strict=True)
        return np.vstack([np.linspace(a, b, count, endpoint=False) for a, b, count in edges])

    @cached_property
    def bounds(self) -> Floats:
        """The lowest and the highest corner of its bounding box."""
        return np.array([self.edges[0].min(axis=0), self.edges[0].max(axis=0)])

    @cached_property
    def edges(self) -> tuple[Floats, Floats]:
        """Their starts and their ends."""
        return np.vstack(self.rings), np.vstack([np.roll(ring, -1, axis=0) for ring in self.rings])

    @cached_property
    def _polygons(self) -> NDArray[np.object_]:
        """One for each ring: rings may cross, and would then make no valid polygon with holes."""
        import shapely

        polygons = np.array([shapely.Polygon(ring) for ring in self.rings])
        shapely.prepare(polygons)
        return polygons

    def rings_around(self, x: float, y: float) -> Mask:
        """For each ring, whether it encloses the point or passes through it."""
        import shapely

        return shapely.intersects_xy(self._polygons, x, y)

    def contains(self, x: float, y: float) -> bool:
        return bool(np.count_nonzero(self.rings_around(x, y)) % 2)

    def mask(self, grid: Grid) -> Mask:
        """The cells whose centre is inside, and those on the outline."""
        mask = np.zeros(grid.cells.shape, bool)
        self.mark(mask, grid)
        return mask

    def mark(self, mask: Mask, grid: Grid) -> None:
        """Set those cells in a mask over a grid. It fills scan lines, within the bounding box."""
        height, width = mask.shape
        cell_m = grid.resolution_m
        (bottom, top), (left, right) = np.array(grid.index(np.array(self.bounds))).tolist()
        left, bottom = max(left, 0), max(bottom, 0)
        right, top = min(right + 1, width), min(top + 1, height)
        if right <= left or top <= bottom:
            return
        # 1. Find where each edge crosses each row of cell centres.
        (ax, ay), (bx, by) = (((ends - grid.origin) / cell_m - 0.5).T for ends in self.edges)
        first, last = np.ceil(np.sort((ay, by), axis=0)).clip(bottom, top).astype(np.intp)
        counts = last - first
        edge = np.repeat(np.arange(len(counts)), counts)
        rows = first[edge] + np.arange(len(edge)) - (counts.cumsum() - counts)[edge]
        x = ax[edge] + (rows - ay[edge]) * (bx - ax)[edge] / (by - ay)[edge]
        # 2. A cell is inside after an odd number of crossings.
        odd = np.zeros((top - bottom, right - left + 1), bool)
        columns = np.ceil(x).clip(left, right).astype(np.intp)
        np.logical_xor.at(odd, (rows - bottom, columns - left), True)
        mask[bottom:top, left:right] |= np.logical_xor.accumulate(odd, axis=1, out=odd)[:, :-1]
        # 3. Add the outline.
        rows, columns = grid.index(self.rim)
        on_grid = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        mask[rows[on_grid], columns[on_grid]] = True


def outline_of(mask: Mask, grid: Grid) -> Region:
    """Trace the marked cells of a grid, and simplify (Douglas-Peucker) by less than a cell."""
    import shapely

    rows, columns = np.nonzero(np.diff(mask, axis=1, prepend=False, append=False))
    runs = shapely.box(columns[::2], rows[::2], columns[1::2], rows[::2] + 1)
    rings = []
    for ring in shapely.get_rings(shapely.get_parts(shapely.union_all(runs))):
        line = shapely.LineString(ring)  # simplifying a LinearRing can exceed the tolerance
        simple = line.simplify(SIMPLIFY_CELLS, preserve_topology=False)
        if len(simple.coords) < 5:  # a thin ring keeps all its corners
            simple = line.simplify(0)
        rings.append(shapely.get_coordinates(simple)[:-1] * grid.resolution_m + grid.origin)
    return Region(rings)
