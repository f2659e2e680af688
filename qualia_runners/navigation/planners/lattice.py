"""A grid graph over the costmap, and Dijkstra's search on it.

Each block of cells has one node, at the cell with most clearance. So the lattice passes through a
narrow door that a coarser grid would close, and is searched many times faster than the cells.
"""

import math

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats
from qualia_core.jit import kernel
from qualia_runners.navigation.costmap import Costmap, Field, Mask

Nodes = NDArray[np.intp]
Table = NDArray[np.int32]
BUCKETS = 4096  # one cell of cost each: more than the costliest edge or seed


class Lattice:
    """An edge joins neighbouring blocks if its middle has `edge_clearance_m`."""

    def __init__(self, costmap: Costmap, spacing_m: float, edge_clearance_m: float) -> None:
        self._grid = costmap.grid
        self._block = max(round(spacing_m / self._grid.resolution_m), 1)
        self._node_of_block, cells = _nodes(
            costmap.clearance_m, costmap.known, costmap.needed_m, self._block
        )
        self._neighbours, self._weights = _edges(
            self._node_of_block, cells, costmap.clearance_m, costmap.cost, edge_clearance_m
        )
        self.points = self._grid.centres(cells[:, 0], cells[:, 1])

    def nodes_at(self, points: Floats) -> Nodes:
        """The node of the block that holds each point of the grid; -1 where there is none."""
        rows, columns = self._grid.index(points)
        return self._node_of_block[rows // self._block, columns // self._block].astype(np.intp)

    def nodes_near(self, point: Floats, radius_m: float) -> Nodes:
        """The nodes in a square round a point."""
        rows, columns = self._grid.index(np.array([point - radius_m, point + radius_m]))
        (bottom, top), (left, right) = np.maximum((rows, columns), 0) // self._block
        nodes: Nodes = self._node_of_block[bottom : top + 1, left : right + 1].astype(np.intp)
        return nodes[nodes >= 0]

    def search(self, seeds: Nodes, seed_costs_m: Floats) -> tuple[Floats, Table]:
        """Each node's least cost from the seeds (+inf if out of reach), and the node before it."""
        cell_m = self._grid.resolution_m
        costs, parents = _search(self._neighbours, self._weights, seeds, seed_costs_m / cell_m)
        return costs * cell_m, parents


@kernel
def _nodes(clearance_m: Field, known: Mask, needed_m: float, block: int) -> tuple[Table, Nodes]:
    height, width = known.shape
    node_of_block = np.full((height // block + 1, width // block + 1), -1, np.int32)
    cells = np.empty((node_of_block.size, 2), np.intp)
    count = 0
    for row in range(height):
        blocks = node_of_block[row // block]
        for column in range(width):
            if known[row, column] and clearance_m[row, column] >= needed_m:
                node = blocks[column // block]
                if node < 0:
                    node = blocks[column // block] = count
                    count += 1
                elif clearance_m[row, column] <= clearance_m[cells[node, 0], cells[node, 1]]:
                    continue
                cells[node, 0], cells[node, 1] = row, column
    return node_of_block, cells[:count]


@kernel
def _edges(
    node_of_block: Table, cells: Nodes, clearance_m: Field, cost: Field, needed_m: float
) -> tuple[Table, Field]:
    neighbours = np.full((len(cells), 8), -1, np.int32)
    weights = np.empty((len(cells), 8), np.float32)
    height, width = node_of_block.shape
    for i in range(height):
        for j in range(width):
            a = node_of_block[i, j]
            for side in range(4 if a >= 0 else 0):  # east, and the three to the north
                up, along = (0, 1) if side == 3 else (1, side - 1)
                inside = i + up < height and 0 <= j + along < width
                b = node_of_block[i + up, j + along] if inside else -1
                if b < 0:
                    continue
                row, column = (cells[a, 0] + cells[b, 0]) // 2, (cells[a, 1] + cells[b, 1]) // 2
                if clearance_m[row, column] >= needed_m:
                    rise, run = cells[a, 0] - cells[b, 0], cells[a, 1] - cells[b, 1]
                    weight = math.sqrt(rise * rise + run * run) * cost[row, column]
                    neighbours[a, side], neighbours[b, side + 4] = b, a
                    weights[a, side] = weights[b, side + 4] = weight
    return neighbours, weights


@kernel
def _search(
    neighbours: Table, weights: Field, seeds: Nodes, seed_costs: Floats
) -> tuple[Floats, Table]:
    """Dial's algorithm, with a circular bucket queue. Exact, as no edge costs under one bucket."""
    count = len(neighbours)
    costs = np.full(count, np.inf)
    parents = np.full(count, -1, np.int32)
    settled = np.zeros(count, np.bool_)
    heads = np.full(BUCKETS, -1, np.int32)
    entries = np.empty((4 * count + len(seeds), 2), np.int32)  # a node, and its bucket's next entry
    pushed = popped = bucket = 0
    for i in range(len(seeds)):
        costs[seeds[i]] = seed_costs[i]
        slot = int(seed_costs[i]) % BUCKETS
        entries[pushed, 0], entries[pushed, 1], heads[slot] = seeds[i], heads[slot], pushed
        pushed += 1
    while popped < pushed:
        entry = heads[bucket]
        if entry < 0:
            bucket = (bucket + 1) % BUCKETS
            continue
        node, heads[bucket] = entries[entry, 0], entries[entry, 1]
        popped += 1
        if settled[node]:
            continue
        settled[node] = True
        for side in range(8):
            other = neighbours[node, side]
            if other < 0 or settled[other]:
                continue
            cost = costs[node] + weights[node, side]
            if cost < costs[other]:
                costs[other], parents[other] = cost, node
                slot = int(cost) % BUCKETS
                entries[pushed, 0], entries[pushed, 1], heads[slot] = other, heads[slot], pushed
                pushed += 1
    return costs, parents
