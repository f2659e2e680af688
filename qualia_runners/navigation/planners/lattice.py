"""A grid graph over the costmap, and A* search on it.

Each block of cells has one node, at the cell with most clearance. So the lattice passes through a
narrow door that a coarser grid would close, and is searched many times faster than the cells.
Blocks are joined where their passable cells touch, so it has every way that the cells have.
"""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats
from qualia_core.jit import kernel
from qualia_runners.navigation.costmap import Costmap, Field, Mask

Nodes = NDArray[np.intp]
Table = NDArray[np.int32]
BUCKETS = 4096  # one cell of cost each: more than the costliest edge or seed


class Lattice:
    """`passable` and `cost` are the costmap's, unless others are given. No cost is under 1."""

    def __init__(
        self,
        costmap: Costmap,
        spacing_m: float,
        passable: Mask | None = None,
        cost: Field | None = None,
    ) -> None:
        self._grid = costmap.grid
        self._passable = costmap.passable if passable is None else passable
        self._cost = costmap.cost if cost is None else cost
        self.block = 2 * max(round(spacing_m / self._grid.resolution_m / 2), 1)
        """A block's side, in cells."""
        self.node_of_block, self.cells = _nodes(
            self._passable, costmap.clearance_m, costmap.known, self.block
        )

    @cached_property
    def points(self) -> Floats:
        return self._grid.centres(*self.cells.T)

    def points_of(self, nodes: Nodes) -> Floats:
        return self._grid.centres(*self.cells[nodes].T)

    def nodes_at(self, points: Floats) -> Nodes:
        """The node of the block that holds each point of the grid; -1 where there is none."""
        rows, columns = self._grid.index(points)
        return self.node_of_block[rows // self.block, columns // self.block].astype(np.intp)

    def nodes_near(self, point: Floats, radius_m: float) -> Nodes:
        """The nodes in a square round a point."""
        rows, columns = self._grid.index(np.array([point - radius_m, point + radius_m]))
        (bottom, top), (left, right) = np.maximum((rows, columns), 0) // self.block
        nodes: Nodes = self.node_of_block[bottom : top + 1, left : right + 1].astype(np.intp)
        return nodes[nodes >= 0]

    def search(self, seeds: Nodes, seed_costs_m: Floats, target: int = -1) -> tuple[Floats, Table]:
        """Each node's least cost from the seeds (+inf if out of reach), and the node before it.

        With a `target` node it heads for that, and stops there.
        """
        cell_m = self._grid.resolution_m
        graph = self.node_of_block, self.cells, self.block, self._passable, self._cost
        costs, parents = _search(*graph, seeds, seed_costs_m / cell_m, int(target))
        costs *= cell_m
        return costs, parents


@kernel
def _nodes(passable: Mask, clearance_m: Field, known: Mask, block: int) -> tuple[Table, Nodes]:
    height, width = known.shape
    node_of_block = np.full((height // block + 1, width // block + 1), -1, np.int32)
    cells = np.empty((node_of_block.size, 2), np.intp)
    count = 0
    for i in range(node_of_block.shape[0]):
        for j in range(node_of_block.shape[1]):
            best = -1.0
            for row in range(i * block, min((i + 1) * block, height)):
                for column in range(j * block, min((j + 1) * block, width)):
                    merit = clearance_m[row, column] + 100.0 * known[row, column]
                    if passable[row, column] and merit > best:
                        best, cells[count, 0], cells[count, 1] = merit, row, column
            if best >= 0:
                node_of_block[i, j] = count
                count += 1
    return node_of_block, cells[:count]


@kernel
def _touch(passable: Mask, block: int, i: int, j: int, up: int, along: int) -> bool:
    """Whether a passable cell of block (i, j) is next to one of the block that lies that way."""
    height, width = passable.shape
    bottom, left = i * block, j * block
    for k in range(1 if up and along else block):
        row = bottom + (k if up == 0 else (block - 1) * (up > 0))
        column = left + (k if along == 0 else (block - 1) * (along > 0))
        if row < height and column < width and passable[row, column]:
            for other in range(max(k - 1, 0), min(k + 2, block)):
                r = row + up if up else bottom + other
                c = column + along if along else left + other
                if r < height and c < width and passable[r, c]:
                    return True
    return False


@kernel
def _search(
    node_of_block: Table,
    cells: Nodes,
    block: int,
    passable: Mask,
    cost: Field,
    seeds: Nodes,
    seed_costs: Floats,
    target: int,
) -> tuple[Floats, Table]:
    """A* with a circular bucket queue. With no target it is Dial's algorithm, and exact."""
    count = len(cells)
    costs = np.full(count, np.inf)
    parents = np.full(count, -1, np.int32)
    settled = np.zeros(count, np.bool_)
    heads = np.full(BUCKETS, -1, np.int32)
    entries = np.empty((4 * count + len(seeds), 2), np.int32)  # a node, and its bucket's next entry

    def slot_of(node: int) -> int:
        rise, run = cells[node, 0] - cells[target, 0], cells[node, 1] - cells[target, 1]
        return int(costs[node] + (math.sqrt(rise * rise + run * run) if target >= 0 else 0.0))

    pushed, popped, bucket = 0, 0, 2**62
    for i in range(len(seeds)):
        costs[seeds[i]] = seed_costs[i]
        bucket, slot = min(bucket, slot_of(seeds[i])), slot_of(seeds[i]) % BUCKETS
        entries[pushed, 0], entries[pushed, 1], heads[slot] = seeds[i], heads[slot], pushed
        pushed += 1
    while popped < pushed:
        entry = heads[bucket % BUCKETS]
        if entry < 0:
            bucket += 1
            continue
        node, heads[bucket % BUCKETS] = entries[entry, 0], entries[entry, 1]
        popped += 1
        if node == target:
            break
        if settled[node]:
            continue
        settled[node] = True
        row, column = cells[node, 0], cells[node, 1]
        i, j = row // block, column // block
        for to_i in range(max(i - 1, 0), min(i + 2, node_of_block.shape[0])):
            for to_j in range(max(j - 1, 0), min(j + 2, node_of_block.shape[1])):
                other = node_of_block[to_i, to_j]
                if other < 0 or settled[other]:
                    continue
                rise, run = cells[other, 0] - row, cells[other, 1] - column
                middle = cost[row + rise // 2, column + run // 2]
                total = costs[node] + math.sqrt(rise * rise + run * run) * middle
                if total < costs[other] and _touch(passable, block, i, j, to_i - i, to_j - j):
                    costs[other], parents[other] = total, node
                    slot = max(slot_of(other), bucket) % BUCKETS
                    entries[pushed, 0], entries[pushed, 1], heads[slot] = other, heads[slot], pushed
                    pushed += 1
    return costs, parents
