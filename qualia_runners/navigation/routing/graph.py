"""The portal graph over a box of chunks, and Dijkstra's search on it."""

import heapq

import numpy as np
from scipy import ndimage

from qualia_core.geometry.pose import Floats
from qualia_core.jit import kernel
from qualia_runners.navigation.costmap import UNKNOWN_COST, Mask
from qualia_runners.navigation.layers.landmarks import ENOUGH_WALL_M, NO_LANDMARK_COST
from qualia_runners.navigation.routing.chunks import CHUNK, TILES, ChunkCache, Source, bridges
from qualia_runners.navigation.routing.portals import TILE, Ints
from qualia_runners.navigation.window import Raster


class RouteGraph:
    """An edge costs its length, priced as the costmap would on average, but for inflation."""

    def __init__(self, cache: ChunkCache, source: Source, rows: range, columns: range) -> None:
        self._raster = Raster(source.request.grid)
        self._corner = CHUNK * np.array([rows.start, columns.start])
        self._size = CHUNK * np.array([len(rows), len(columns)])
        self._chunks = chunks = cache.get(source, rows, columns)
        bridged = bridges(chunks, rows, columns)
        ends = np.concatenate([*(chunk.ends for chunk in chunks), bridged])
        self._keys, nodes = np.unique(self._key(ends).ravel(), return_inverse=True)
        self._edges = nodes.reshape(-1, 2)
        self._cells = np.column_stack(np.divmod(self._keys, self._size[1] + 1))
        self.points = self._raster.centres(self._cells + self._corner)

        spans = np.ptp(bridged, axis=1).sum(axis=1)[:, None] * np.array([1, 0, 0])
        length, layers, unknown = np.concatenate(
            [*(chunk.weights for chunk in chunks), spans], dtype=np.float32
        ).T
        # Squared, since a path can go round the unknown part of a tile that is mostly known.
        price = 1 + layers + min(source.request.unknown_cost, UNKNOWN_COST) * unknown**2
        if (landmarks := source.request.landmarks) and landmarks.matter:
            far = self._out_of_range(landmarks.reach_m)
            price += NO_LANDMARK_COST * self._both_ends(self._touches(far, every=True))
        self._costs_m = length.astype(float) * self._raster.cell_m * price

    def nodes_at(self, cells: Ints) -> Ints:
        """The nodes among some of the raster's cells, in their order."""
        keys = self._key(cells)
        first, beyond = self._keys.searchsorted((keys, keys + 1))
        nodes: Ints = first[beyond > first]
        return nodes

    def discount(self, path: Floats, factor: float) -> None:
        """Scale the cost of the edges through the tiles that a path goes through."""
        tiles = (self._raster.cells_at(path) - self._corner) // TILE
        visited = np.zeros(self._size // TILE, bool)
        visited[tuple(tiles[((tiles >= 0) & (tiles < visited.shape)).all(axis=1)].T)] = True
        self._costs_m[self._both_ends(self._touches(visited, every=True))] *= factor

    def search(self, seeds: Ints, target: int = -1) -> tuple[Floats, Ints]:
        """Each node's cost from the seeds, and the node before it. It stops at a `target`."""
        return _dijkstra(self._edges, self._costs_m, len(self._keys), seeds, int(target))

    def on_border(self) -> Mask:
        """The nodes by which a route could leave the box."""
        border: Mask = ((self._cells == 0) | (self._cells == self._size)).any(axis=1)
        return border

    def near_frontier(self) -> Mask:
        """The nodes of the chunks in which known floor meets the unknown."""
        flags = np.reshape([chunk.has_frontier for chunk in self._chunks], self._size // CHUNK)
        return self._touches(flags.repeat(TILES, 0).repeat(TILES, 1), every=False)

    def _key(self, cells: Ints) -> Ints:
        bottom, left = self._corner
        keys: Ints = (cells[..., 0] - bottom) * (self._size[1] + 1) + (cells[..., 1] - left)
        return keys

    def _out_of_range(self, reach_m: float) -> Mask:
        """The tiles with too little wall in a square about as large as the lidar's disc."""
        rows, columns = self._size // CHUNK
        walls = np.reshape([chunk.walls for chunk in self._chunks], (rows, columns, TILES, TILES))
        walls_m = walls.swapaxes(1, 2).reshape(rows * TILES, -1) * self._raster.cell_m
        side = 2 * int(reach_m / (TILE * self._raster.cell_m)) + 1
        far: Mask = ndimage.uniform_filter(walls_m, side) * side**2 < ENOUGH_WALL_M
        return far

    def _touches(self, tiles: Mask, *, every: bool) -> Mask:
        """For each node, whether every tile that it lies on is marked, or else any."""
        last = np.array(tiles.shape) - 1
        before, after = (
            tiles[tuple((cells // TILE).clip(0, last).T)]
            for cells in (self._cells - 1, self._cells)
        )
        marked: Mask = before & after if every else before | after
        return marked

    def _both_ends(self, marked: Mask) -> Mask:
        both: Mask = marked[self._edges[:, 0]] & marked[self._edges[:, 1]]
        return both


@kernel
def _dijkstra(
    edges: Ints, weights: Floats, count: int, seeds: Ints, target: int
) -> tuple[Floats, Ints]:
    ends = edges.ravel()
    firsts, nexts = np.full(count, -1), np.empty(len(ends), np.intp)  # each node's list of ends
    for end in range(len(ends)):
        nexts[end], firsts[ends[end]] = firsts[ends[end]], end
    costs, parents = np.full(count, np.inf), np.full(count, -1)
    queue = [(0.0, seed) for seed in seeds]
    for seed in seeds:
        costs[seed] = 0.0
    while queue:
        cost, node = heapq.heappop(queue)
        if node == target:
            break
        end = firsts[node] if cost == costs[node] else -1
        while end >= 0:
            other, total = ends[end ^ 1], cost + weights[end // 2]
            if total < costs[other]:
                costs[other], parents[other] = total, node
                heapq.heappush(queue, (total, other))
            end = nexts[end]
    return costs, parents
