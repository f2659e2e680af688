"""Orders the strokes, and gives each a direction: a travelling salesman's path over their ends."""

import math

import numpy as np
from scipy import ndimage

from qualia_core.geometry.pose import Floats
from qualia_runners.coverage.annealing import shortest_order
from qualia_runners.coverage.floor import Floor
from qualia_runners.navigation.costmap import Mask, dilated
from qualia_runners.navigation.planners.lattice import Lattice, Nodes
from qualia_runners.navigation.window import Box

MAX_STROKES, MAX_TOUR_M, MAX_TOUR_M2 = 800, 1800.0, 900.0  # the rest is left for the next tour
AROUND_M = 8.0  # how far beyond the strokes a way between them is looked for
LATTICE_M = 0.3
LATTICE_ERROR_M = 0.4  # a way that is no longer than this beyond the straight line is that line
UNJOINED_M = 30.0  # what a way round outside the window is taken to add
TURN_M = 0.06  # what a radian of turning costs


def nearest_part(floor: Floor, todo: Mask) -> Mask:
    """As much as one tour takes, from the robot outwards."""
    grid, most_m2 = floor.grid, min(MAX_TOUR_M * floor.tool.width_m, MAX_TOUR_M2)
    if todo.sum() <= (count := round(most_m2 / grid.resolution_m**2)):
        return todo
    return todo & _Ways(floor, Box.of(grid)).nearest_blocks(todo, count)


def tour(floor: Floor, strokes: list[Floats]) -> list[tuple[int, Floats]]:
    """The index of each stroke, and its points in the order in which to drive them."""
    # 1. Take the strokes nearest to the robot.
    start = np.array(floor.costmap.request.start[:2])
    ways = _Ways(floor, Box.around(np.vstack((start, *strokes)), AROUND_M))
    chosen = np.arange(len(strokes))
    if len(strokes) > MAX_STROKES:
        firsts = np.array([stroke[0] for stroke in strokes])
        chosen = ways.lengths_m(start[None], firsts)[0].argsort()[:MAX_STROKES]

    # 2. Price each link. It costs for its length, and for the turn at each end.
    ends = np.vstack([*(strokes[k][[0, -1]] for k in chosen), start])
    inner = np.vstack([*(strokes[k][[1, -2] if len(strokes[k]) > 1 else [0, 0]] for k in chosen)])
    outwards = np.append((ends[:-1] - inner) @ (1, 1j), 0).astype(np.complex64)
    places = ((ends - start) @ (1, 1j)).astype(np.complex64)
    links = places - places[:, None]
    links = np.where(np.abs(links) < 0.02, outwards[:, None], links)
    turns = np.abs(np.angle(links * outwards.conj()[:, None]))
    turns += np.abs(np.angle(-links * outwards.conj()))
    costs_m = ways.lengths_m(ends, ends) + TURN_M * turns

    # 3. Find the order.
    entered = [
        (int(chosen[end // 2]), end % 2) for end in shortest_order((costs_m + costs_m.T) / 2)
    ]
    return [(k, strokes[k][::-1] if is_last else strokes[k]) for k, is_last in entered]


class _Ways:
    def __init__(self, floor: Floor, box: Box) -> None:
        self._grid, self._start = floor.grid, np.array([floor.costmap.request.start[:2]])
        within = tuple(slice(*ends) for ends in np.maximum(floor.grid.index(box.corners), 0))
        passable, cost = np.zeros_like(floor.ways), np.ones(floor.ways.shape, np.float32)
        passable[within] = dilated(floor.ways)[within]
        self._reach_m = floor.tool.radius_m
        self._lattice = Lattice(floor.costmap, LATTICE_M, passable, cost)

    def nearest_blocks(self, todo: Mask, count: int) -> Mask:
        """The cells of the lattice's blocks nearest to the robot that hold `count` of `todo`."""
        lattice, block = self._lattice, self._lattice.block
        seed = np.hypot(*(lattice.points - self._start).T).argmin(keepdims=True)
        lengths_m = lattice.search(seed, np.zeros(1))[0]
        by_place_m = (
            np.hypot(*(lattice.points - self._start).T) + lengths_m[lengths_m < math.inf].max()
        )
        lengths_m = np.where(lengths_m < math.inf, lengths_m, by_place_m)
        of_block = np.append(lengths_m, math.inf)[lattice.node_of_block]
        reach = 2 * math.ceil(self._reach_m / LATTICE_M) + 1  # the tool, from a block with a node
        of_block = np.where(of_block < math.inf, of_block, ndimage.minimum_filter(of_block, reach))
        rows, columns = (np.arange(size) // block for size in todo.shape)
        of_cell = of_block.astype(np.float32)[rows][:, columns]
        nearest: Mask = of_cell <= np.partition(of_cell[todo], count)[count]
        return nearest

    def lengths_m(self, starts: Floats, ends: Floats) -> Floats:
        """From each start to each end, round the walls."""
        straight_m = np.abs((starts @ (1, 1j))[:, None] - ends @ (1, 1j))
        lengths_m, sources, targets = straight_m + UNJOINED_M, *map(self._nodes, (starts, ends))
        for source in np.unique(sources[sources >= 0]):
            found_m = self._lattice.search(np.array([source]), np.zeros(1))[0][targets]
            joined = np.ix_(sources == source, is_joined := (targets >= 0) & (found_m < math.inf))
            lengths_m[joined] = np.maximum(straight_m[joined], found_m[is_joined] - LATTICE_ERROR_M)
        return lengths_m

    def _nodes(self, points: Floats) -> Nodes:
        """-1 where there is none."""
        cells = np.column_stack(self._grid.index(points))
        inside = ((cells >= 0) & (cells < self._grid.cells.shape)).all(axis=1)
        nodes = np.full(len(points), -1, np.intp)
        nodes[inside] = self._lattice.nodes_at(points[inside])
        return nodes
