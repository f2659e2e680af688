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
        starts = np.vstack(self.rings)
        ends = np.vstack([np.roll(ring, -1, axis=0) for ring in self.rings])
        counts = np.ceil(np.hypot(*(ends - starts).T) / RIM_SPACING_M).astype(int)
        edges = zip(starts, ends, counts, strict=True)
        return np.vstack([np.linspace(a, b, count, endpoint=False) for a, b, count in edges])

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
        import shapely

        height, width = grid.cells.shape
        mask = np.zeros((height, width), bool)
        for ring, polygon in zip(self.rings, self._polygons, strict=True):
            rows, columns = grid.index(ring)
            bottom, top = np.clip((rows.min(), rows.max() + 1), 0, height)
            left, right = np.clip((columns.min(), columns.max() + 1), 0, width)
            x = grid.origin[0] + (np.arange(left, right) + 0.5) * grid.resolution_m
            y = grid.origin[1] + (np.arange(bottom, top) + 0.5) * grid.resolution_m
            mask[bottom:top, left:right] ^= shapely.intersects_xy(polygon, x, y[:, None])
        rows, columns = grid.index(self.rim)
        on_grid = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        mask[rows[on_grid], columns[on_grid]] = True
        return mask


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
