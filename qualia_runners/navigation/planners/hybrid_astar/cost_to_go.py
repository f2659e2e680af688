"""The search's heuristic: the cost to the target for a disc as wide as the body is narrow."""

import copy
from typing import NamedTuple

import numpy as np

from qualia_core.geometry.pose import Floats
from qualia_runners.navigation.costmap import paint
from qualia_runners.navigation.planners.hybrid_astar.gaps import MARGIN_M, TURN_MARGIN_M, penalty
from qualia_runners.navigation.planners.hybrid_astar.scene import Scene
from qualia_runners.navigation.planners.hybrid_astar.target import Target
from qualia_runners.navigation.planners.lattice import Lattice, Table

SPACING_M = 0.1
PENALTY_FACTOR = 3.0  # a disc is through a gap sooner than a body that is long


class CostToGo(NamedTuple):
    node_of_block: Table
    block_m: float
    nodes: Floats
    """For each: x, y, the cost, and the bearing in which the way leads."""


def cost_to_go(scene: Scene, target: Target, closed: list[Floats]) -> CostToGo:
    """`closed` holds the places where the body has been found not to get through."""
    costmap, cell_m = copy.copy(scene.costmap), scene.cells.size_m
    outline = costmap.footprint.outline()
    angles = np.radians(np.arange(180))
    radius_m = np.ptp(outline @ [np.cos(angles), np.sin(angles)], axis=0).min() / 2
    costmap.needed_m = radius_m + MARGIN_M - cell_m / 2
    costmap.allowed = scene.cells.passable
    near = costmap.clearance_m < radius_m + 0.2
    costmap.cost = costmap.cost.copy()
    costmap.cost[near] += PENALTY_FACTOR * penalty(
        costmap.clearance_m[near] + cell_m / 4 - radius_m
    )
    if closed:
        shut = np.zeros_like(near)
        paint(shut, costmap.grid, np.array(closed) + scene.origin, scene.body.reach_m, True)
        narrow = costmap.clearance_m < scene.body.reach_m + TURN_MARGIN_M
        costmap.clearance_m = np.where(shut & narrow, np.float32(0), costmap.clearance_m)
    lattice = Lattice(costmap, SPACING_M, costmap.fits(costmap.needed_m))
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
