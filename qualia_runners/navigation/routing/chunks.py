"""The portal graph in square chunks, each built when first needed and kept until it changes."""

import math
import weakref
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from threading import Lock

import numpy as np

from qualia_core.geometry.grid import Grid
from qualia_runners.navigation.costmap import Costmap, Field, Mask, halo_cells, open_unknown
from qualia_runners.navigation.interfaces import CostmapLayer, PlanRequest
from qualia_runners.navigation.layers.landmarks import count_occupied
from qualia_runners.navigation.routing.portals import (
    TILE,
    Ints,
    connect_portals,
    overlapping_portals,
)
from qualia_runners.navigation.tolerances import least_clearance_m
from qualia_runners.navigation.window import Box, Raster

TILES = 4  # along a chunk's side
CHUNK = TILES * TILE
LIVE_REACH_M = 0.5  # a layer changes cells up to this far from one of the request's points


@dataclass(frozen=True, eq=False)
class Source:
    """What chunks are built from."""

    request: PlanRequest
    layers: Sequence[CostmapLayer]
    terminals: Ints
    """The kind, row and column of the raster's cells that are to be nodes."""
    version: int = 0
    """Of whatever else the layers read. Chunks of another version are out of date."""


@dataclass(eq=False)
class Chunk:
    ends: Ints
    """(n, 2, 2): the raster's row and column at either end of each edge."""
    weights: Field
    """(n, 3): each edge's length in cells, its layers' cost, and its unknown fraction."""
    walls: Ints
    """The number of occupied cells in each tile."""
    has_frontier: bool
    sides: Mask
    """(2, 2, CHUNK + 1): the passable cells of its first and last row, and of those columns."""
    inputs: int
    """A hash of all that it was built from, but the map."""
    checksum: int
    """Of its part of the map."""
    checked: "weakref.ref[Grid]"
    """The newest map that has that checksum."""


class ChunkCache:
    """It outlives a mission, whose planning thread may outlive it too. Hence the lock."""

    def __init__(self) -> None:
        self.built = 0
        """How many chunks it has built, ever."""
        self._chunks: dict[tuple[int, int, bool], Chunk] = {}
        self._lock = Lock()

    def get(self, source: Source, rows: range, columns: range) -> list[Chunk]:
        """Up-to-date chunks, row by row."""
        grid, known_only = source.request.grid, source.request.unknown_cost == math.inf
        raster, chunks = Raster(grid), []
        halo = halo_cells(source.request, raster.cell_m)
        size = CHUNK + 1 + 2 * halo
        hashes = _hash_inputs(source, raster, halo, rows, columns).tolist()
        with self._lock:
            for row, row_hashes in zip(rows, hashes, strict=True):
                for column, inputs in zip(columns, row_hashes, strict=True):
                    chunk = self._chunks.get((row, column, known_only))
                    if not (chunk and chunk.inputs == inputs and chunk.checked() is grid):
                        window = raster.crop(row * CHUNK - halo, column * CHUNK - halo, size, size)
                        checksum = zlib.crc32(window.cells.data)
                        if not chunk or (chunk.inputs, chunk.checksum) != (inputs, checksum):
                            parts = _build(
                                source, window, halo, CHUNK * np.array([row, column]) - halo
                            )
                            chunk = Chunk(*parts, inputs, checksum, weakref.ref(grid))
                            self._chunks[row, column, known_only] = chunk
                            self.built += 1
                        chunk.checked = weakref.ref(grid)
                    chunks.append(chunk)
        return chunks


def chunks_in(box: Box, raster: Raster) -> tuple[range, range]:
    """The rows and columns of the chunks that cover a box."""
    (left, bottom), (right, top) = (box.corners - raster.origin) // (CHUNK * raster.cell_m)
    return range(int(bottom), int(top) + 1), range(int(left), int(right) + 1)


def bridges(chunks: Sequence[Chunk], rows: range, columns: range) -> Ints:
    """Edges, as `Chunk.ends`, between neighbours that differ about where their border is open.

    They do if a user's layer draws from cells beyond the halo. Their portals then do not coincide.
    """
    sides = np.reshape([chunk.sides for chunk in chunks], (len(rows), len(columns), 2, 2, -1))
    neighbours = (
        (sides[:-1, :, 0, 1], sides[1:, :, 0, 0]),
        (sides[:, :-1, 1, 1], sides[:, 1:, 1, 0]),
    )
    ends = [np.empty((0, 2, 2), np.intp)]
    for across, (ours, theirs) in zip(np.eye(2, dtype=np.intp), neighbours, strict=True):
        for i, j in np.argwhere((ours != theirs).any(axis=2)):
            corner = CHUNK * (across + np.array([rows[i], columns[j]]))
            along = overlapping_portals(ours[i, j], theirs[i, j])
            ends.append(corner + along[..., None] * across[::-1])
    return np.concatenate(ends)


def _build(
    source: Source, window: Grid, halo: int, corner: Ints
) -> tuple[Ints, Field, Ints, bool, Mask]:
    walls = count_occupied(window.cells, halo, halo, TILE, TILES, TILES)  # before zones are drawn
    costmap = Costmap(source.request, source.layers, window, inflate=False)
    passable = costmap.fits(least_clearance_m(costmap.footprint))
    terminals = source.terminals - np.append(0, corner)
    edges = connect_portals(passable, costmap.known, costmap.cost, halo, terminals)
    ends = edges[:, :4].astype(np.intp).reshape(-1, 2, 2) + corner
    has_frontier = not costmap.known.all() and bool(open_unknown(window.cells).any())
    own = passable[halo:-halo, halo:-halo]
    return ends, edges[:, 4:].copy(), walls, has_frontier, np.stack((own[[0, -1]], own.T[[0, -1]]))


def _hash_inputs(source: Source, raster: Raster, halo: int, rows: range, columns: range) -> Ints:
    """For each chunk, a hash of the zones, live points and terminals that can affect it."""
    request, cell_m = source.request, raster.cell_m
    area = request.area.rim.tobytes() if request.area else None
    fit = least_clearance_m(request.footprint), request.tries_gaps
    everywhere = source.version, area, round(cell_m, 6), fit
    hashes = np.full((len(rows), len(columns)), hash(everywhere))
    reach_m = halo * cell_m + LIVE_REACH_M
    for zone in request.zones:
        ups, alongs = chunks_in(Box.around(zone.bounds, reach_m), raster)
        hashes[_within(ups, rows), _within(alongs, columns)] += hash(zone.rim.tobytes())

    terminals = raster.centres(source.terminals[:, 1:]).round(4)
    groups = *request.live_points, terminals
    points = np.ascontiguousarray(np.vstack(groups), float)
    x, y = points.view(np.int64).T
    kinds = np.repeat(2 * np.arange(len(groups)) + 1, [len(group) for group in groups])
    values = ((x ^ x >> 29) * 1_000_003 + (y ^ y >> 29)) * kinds
    for offset in reach_m * np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)]):
        j, i = np.floor((points + offset - raster.origin) / (CHUNK * cell_m)).astype(np.intp).T
        i, j = i - rows.start, j - columns.start
        inside = (i >= 0) & (i < len(rows)) & (j >= 0) & (j < len(columns))
        np.add.at(hashes, (i[inside], j[inside]), values[inside])
    return hashes


def _within(part: range, whole: range) -> slice:
    return slice(max(part.start - whole.start, 0), max(part.stop - whole.start, 0))
