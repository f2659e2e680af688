"""Regions of the floor, as outlines. A point is inside if an odd number of rings go round it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import Floats

RIM_SPACING_M = 0.025
Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Region:
    rings: Sequence[Floats]

    @cached_property
    def _edges(self) -> tuple[Floats, Floats]:
        return np.vstack(self.rings), np.vstack([np.roll(ring, -1, axis=0) for ring in self.rings])

    @cached_property
    def rim(self) -> Floats:
        """Points along the outline, closer together than any robot is wide."""
        starts, ends = self._edges
        counts = np.ceil(np.hypot(*(ends - starts).T) / RIM_SPACING_M).astype(int)
        edges = zip(starts, ends, counts, strict=True)
        return np.vstack([np.linspace(a, b, count, endpoint=False) for a, b, count in edges])

    def contains(self, x: float, y: float) -> bool:
        return bool(np.count_nonzero(self._crossings(y) > x) % 2)

    def mask(self, grid: Grid) -> Mask:
        """The cells that it touches."""
        height, width = grid.cells.shape
        mask = np.zeros((height, width), bool)
        rows, columns = grid.index(self.rim)
        for row in range(max(rows.min(), 0), min(rows.max() + 1, height)):
            crossings = np.sort(self._crossings(grid.origin[1] + (row + 0.5) * grid.resolution_m))
            at = np.rint((crossings - grid.origin[0]) / grid.resolution_m).clip(0, width)
            for first, last in at.astype(int).reshape(-1, 2):
                mask[row, first:last] = True
        on_grid = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        mask[rows[on_grid], columns[on_grid]] = True
        return mask

    def _crossings(self, y: float) -> Floats:
        """Where the outline crosses a horizontal line."""
        starts, ends = self._edges
        crossing = (starts[:, 1] > y) != (ends[:, 1] > y)
        (ax, ay), (bx, by) = starts[crossing].T, ends[crossing].T
        crossings: Floats = ax + (y - ay) / (by - ay) * (bx - ax)
        return crossings


def outline_of(mask: Mask, grid: Grid) -> Region:
    """Trace the marked cells of a grid, cutting no corner by as much as a cell."""
    padded = np.pad(mask, 1)
    onward: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
    corners = [(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]
    for side, (dx, dy) in enumerate([(0, -1), (1, 0), (0, 1), (-1, 0)]):
        (ax, ay), (bx, by) = corners[side : side + 2]
        beyond = np.roll(padded, (-dy, -dx), axis=(0, 1))[1:-1, 1:-1]
        for y, x in np.argwhere(mask & ~beyond).tolist():
            onward[x + ax, y + ay].append((x + bx, y + by))
    rings = []
    for start in list(onward):
        while onward[start]:
            ring = [start, onward[start].pop()]
            while ring[-1] != start:
                ring.append(onward[ring[-1]].pop())
            rings.append(_straightened(np.array(ring, float)) * grid.resolution_m + grid.origin)
    return Region(rings)


def _straightened(loop: Floats) -> Floats:
    """Douglas-Peucker on a closed chain of cell corners. A thin ring keeps its every corner."""
    for tolerance in (0.75, 0.01):
        keep = np.zeros(len(loop), bool)
        far = int(np.hypot(*(loop - loop[0]).T).argmax())
        keep[[0, far]] = True
        spans = [(0, far), (far, len(loop) - 1)]
        for first, last in spans:  # grows as spans are split
            chord, offsets = loop[last] - loop[first], loop[first:last] - loop[first]
            along = np.clip(offsets @ chord / max(chord @ chord, 1), 0, 1)
            gaps = np.hypot(*(offsets - along[:, None] * chord).T)
            if gaps.max() > tolerance:
                keep[split := first + int(gaps.argmax())] = True
                spans += [(first, split), (split, last)]
        if keep.sum() >= 4:
            break
    return loop[keep]
