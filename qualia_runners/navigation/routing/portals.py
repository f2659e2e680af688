"""Reduces a patch of cells to a graph, as hierarchical A* (HPA*) does.

The cells are divided into square tiles, and neighbours share the line of cells between them. Each
passable stretch of such a line is a portal, with a node at its middle. Two portals of a tile are
joined if passable cells join them within the tile. So the graph has just the ways that cells have.
"""

import math

import numpy as np
from numpy.typing import NDArray

from qualia_core.jit import kernel
from qualia_runners.navigation.costmap import Field, Mask

TILE = 64  # cells
MAX_RUNS = (TILE + 1) * (TILE // 2 + 1)
SAMPLED_ROWS = 4  # one in this many counts towards a region's mean cost
PORTAL = -1  # a kind of node
Ints = NDArray[np.intp]


@kernel
def connect_portals(passable: Mask, known: Mask, cost: Field, halo: int, terminals: Ints) -> Field:
    """The edges within a patch of whole tiles, which has `halo` more cells on every side.

    `terminals` are (kind, row, column) of cells that are to be nodes too. Only the first of each
    kind in a region is. An edge is the row and column of either end, its length, the mean `cost`
    of its region, and the fraction of that which is unknown.
    """
    edges, count = np.empty((256, 7), np.float32), 0
    runs, firsts = np.empty((MAX_RUNS, 3), np.intp), np.empty(TILE + 2, np.intp)
    nodes = np.empty((2 * TILE + 4 + len(terminals), 4), np.intp)
    for bottom in range(halo, passable.shape[0] - halo - 1, TILE):
        for left in range(halo, passable.shape[1] - halo - 1, TILE):
            _label(passable, bottom, left, runs, firsts)
            sums = _sum_regions(known, cost, bottom, left, runs, firsts)
            found = _find_nodes(passable, bottom, left, runs, firsts, terminals, nodes)
            while len(edges) < count + found * found:
                edges = np.concatenate((edges, edges))
            for i in range(found):
                region = nodes[i, 2]
                area = max(sums[region, 0], 1.0)
                for j in range(i):
                    if nodes[j, 2] == region:
                        edges[count, 0], edges[count, 1] = bottom + nodes[i, 0], left + nodes[i, 1]
                        edges[count, 2], edges[count, 3] = bottom + nodes[j, 0], left + nodes[j, 1]
                        rise, run = nodes[i, 0] - nodes[j, 0], nodes[i, 1] - nodes[j, 1]
                        edges[count, 4] = math.sqrt(rise * rise + run * run)
                        edges[count, 5] = sums[region, 1] / area
                        edges[count, 6] = sums[region, 2] / area
                        count += 1
    return edges[:count]


def overlapping_portals(ours: Mask, theirs: Mask) -> Ints:
    """Given two views of a line along whole tiles, the pairs of middles of portals that overlap."""
    cells = np.arange(0, len(ours) - 1, TILE)[:, None] + np.arange(TILE + 1)  # a row for each tile
    lines = np.stack((ours[cells], theirs[cells]))
    firsts = np.maximum.accumulate(np.where(lines, cells[:, :1], cells + 1), axis=2)
    lasts = np.minimum.accumulate(np.where(lines, cells[:, -1:], cells - 1)[..., ::-1], axis=2)
    pairs = ((firsts + lasts[..., ::-1]) // 2)[:, lines.all(axis=0)]
    distinct: Ints = np.unique(pairs.T[pairs[0] != pairs[1]], axis=0)
    return distinct


@kernel
def _label(passable: Mask, bottom: int, left: int, runs: Ints, firsts: Ints) -> None:
    """Find a tile's 8-connected regions, by union-find on the runs of passable cells in its rows.

    A run is its first column, the one after its last, and its region. `firsts` indexes the rows.
    """
    count = 0
    for row in range(TILE + 1):
        firsts[row], column, cells = count, 0, passable[bottom + row, left : left + TILE + 1]
        while True:
            while column <= TILE and not cells[column]:
                column += 1
            if (first := column) > TILE:
                break
            while column <= TILE and cells[column]:
                column += 1
            runs[count, 0], runs[count, 1], runs[count, 2] = first, column, count
            root = count
            for below in range(firsts[max(row - 1, 0)], firsts[row]):
                if runs[below, 0] <= column and first <= runs[below, 1]:
                    other = below
                    while runs[other, 2] != other:
                        other = runs[other, 2]
                    runs[max(root, other), 2] = runs[count, 2] = min(root, other)
                    root = min(root, other)
            count += 1
    firsts[TILE + 1] = count
    for run in range(count):  # a run's parent comes before it
        runs[run, 2] = runs[runs[run, 2], 2]


@kernel
def _sum_regions(
    known: Mask, cost: Field, bottom: int, left: int, runs: Ints, firsts: Ints
) -> Field:
    """For each region: how many cells were sampled, their cost, and how many are unknown."""
    sums = np.zeros((firsts[-1], 3), np.float32)
    for row in range(SAMPLED_ROWS // 2, TILE, SAMPLED_ROWS):
        for run in range(firsts[row], firsts[row + 1]):
            total, unknown, region = 0.0, 0, runs[run, 2]
            for column in range(left + runs[run, 0], left + runs[run, 1]):
                total += cost[bottom + row, column]
                unknown += not known[bottom + row, column]
            sums[region, 0] += runs[run, 1] - runs[run, 0]
            sums[region, 1] += total
            sums[region, 2] += unknown
    return sums


@kernel
def _find_nodes(
    passable: Mask, bottom: int, left: int, runs: Ints, firsts: Ints, terminals: Ints, nodes: Ints
) -> int:
    """Fill in a tile's nodes (row, column, region, kind), and return how many there are."""
    count = 0
    for side in range(4):
        first, line = 0, TILE * (side % 2)
        for i in range(TILE + 2):
            row, column = (line, i) if side < 2 else (i, line)
            if i > TILE or not passable[bottom + row, left + column]:
                if i > first:
                    middle = (first + i - 1) // 2
                    row, column = (line, middle) if side < 2 else (middle, line)
                    nodes[count, 0], nodes[count, 1], nodes[count, 3] = row, column, PORTAL
                    nodes[count, 2] = _region_at(row, column, runs, firsts)
                    count += 1
                first = i + 1
    for i in range(len(terminals)):
        kind, row, column = terminals[i, 0], terminals[i, 1] - bottom, terminals[i, 2] - left
        if 0 <= row <= TILE and 0 <= column <= TILE and passable[bottom + row, left + column]:
            region, is_first = _region_at(row, column, runs, firsts), True
            for j in range(count):
                is_first &= nodes[j, 2] != region or nodes[j, 3] != kind
            node = nodes[count]
            node[0], node[1], node[2], node[3] = row, column, region, kind
            count += is_first
    return count


@kernel
def _region_at(row: int, column: int, runs: Ints, firsts: Ints) -> int:
    run = firsts[row]
    while runs[run, 1] <= column:
        run += 1
    return int(runs[run, 2])
