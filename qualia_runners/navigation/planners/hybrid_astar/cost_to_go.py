"""The search's heuristic: the cost to the target for a disc as wide as the body is narrow."""

from typing import NamedTuple

import numpy as np

from qualia_core.geometry.pose import Floats
from qualia_runners.navigation.costmap import paint
from qualia_runners.navigation.planners.hybrid_astar.gaps import (
    FAR_M,
    MARGIN_M,
    TURN_MARGIN_M,
    penalty,
)
from qualia_runners.navigation.planners.hybrid_astar.scene import Scene
from qualia_runners.navigation.planners.hybrid_astar.target import Target
from qualia_runners.navigation.planners.lattice import Lattice, Table

SPACING_M = 0.1


class CostToGo(NamedTuple):
    node_of_block: Table
    block_m: float
    nodes: Floats
    """For each: x, y, the cost, and the bearing in which the way leads."""

    def beyond(self, point: Floats, distance_m: float) -> Floats:
        """The point that lies further along the way."""
        bearing = self.nodes[np.hypot(*(self.nodes[:, :2] - point).T).argmin(), 3]
        further: Floats = point + distance_m * np.array([np.cos(bearing), np.sin(bearing)])
        return further


def cost_to_go(scene: Scene, target: Target, closed: list[Floats]) -> CostToGo:
    """`closed` holds the places where the body has been found not to get through."""
    costmap, (cost, clearance_m, allowed, cell_m) = scene.costmap, scene.cells
    angles = np.radians(np.arange(180))
    widths_m = np.ptp(costmap.footprint.outline() @ [np.cos(angles), np.sin(angles)], axis=0)
    radius_m = float(widths_m.min()) / 2
    # No cell's centre need lie in the middle of a gap, so its clearance may be too low.
    passable = allowed & (clearance_m >= radius_m + MARGIN_M - cell_m / 2)
    cost, near = cost.copy(), passable & (clearance_m < radius_m + FAR_M)
    # Steeper than the search's own: a disc is through a gap sooner than a long body, and a detour
    # is better than a gap that the guard may refuse.
    narrow = penalty(clearance_m[near] + cell_m / 4 - radius_m)
    cost[near] += narrow * (3 + narrow / 2)
    if closed:
        shut = np.zeros_like(passable)
        paint(shut, costmap.grid, np.array(closed) + scene.origin, scene.body.reach_m, True)
        passable &= ~shut | (clearance_m >= scene.body.reach_m + TURN_MARGIN_M)
    lattice = Lattice(costmap, SPACING_M, passable, cost)
    points, end = lattice.points - scene.origin, np.array(target[:2])

    seeds = lattice.nodes_near(end + scene.origin, radius_m + SPACING_M)
    away_m = np.hypot(*(points[seeds] - end).T)
    nearest = away_m <= away_m.min(initial=np.inf) + SPACING_M
    costs_m, parents = lattice.search(seeds[nearest], away_m[nearest])

    onward = np.append(parents, -1)  # a last node stands for the target itself
    for _ in range(2):
        onward = onward[onward]
    dx, dy = (np.vstack((points, end))[onward[:-1]] - points).T
    nodes = np.column_stack((points, costs_m, np.arctan2(dy, dx)))
    return CostToGo(lattice.node_of_block, lattice.block * cell_m, nodes)
