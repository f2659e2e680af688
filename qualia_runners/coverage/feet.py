"""The wide feet that thin posts may stand on, below the lidar. A sweep keeps off them."""

import math
from typing import TYPE_CHECKING

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from qualia_core.geometry.grid import FREE, Grid
from qualia_core.geometry.pose import Floats
from qualia_runners.navigation.costmap import Mask, paint
from qualia_runners.navigation.layers.pedestals import FOOT_M, THIN_M, lone_posts
from qualia_runners.navigation.path import no_points
from qualia_runners.navigation.speckle_filter import are_near

if TYPE_CHECKING:
    from qualia_runners.navigation.navigator import Navigator

FRAME_M = 1.3, 3.0  # the widest and longest table or rack. Café tables stand further apart
SQUARE_M = 0.08  # how far from a rectangle's corner a leg may be
NEARBY_M, CELL_M = 5.0, 0.05
_ANGLES = np.linspace(0, math.tau, 60, endpoint=False)
OUTLINE = FOOT_M * np.column_stack((np.cos(_ANGLES), np.sin(_ANGLES)))


def pedestals(lethal: Mask, grid: Grid) -> Floats:
    """The middle of each lone post that is not one of four legs."""
    cells = lone_posts(lethal, grid.resolution_m)
    if not cells.any():
        return no_points()
    labels = ndimage.label(cells, np.ones((3, 3)))[0][cells] - 1
    sums = [np.bincount(labels, axis) for axis in grid.centres(*np.nonzero(cells)).T]
    posts: Floats = np.column_stack(sums) / np.bincount(labels)[:, None]
    return posts[~_are_legs(posts)]


def unmapped_pedestals(navigator: "Navigator") -> Floats:
    """Those near the robot that the map lacks."""
    if not len(unmapped := navigator.obstacles.occupied()):
        return no_points()
    side, (x, y, _) = round(2 * NEARBY_M / CELL_M), navigator.pose
    grid = Grid(np.full((side, side), FREE, np.int8), CELL_M, (x - NEARBY_M, y - NEARBY_M))
    seen = np.zeros((side, side), bool)
    paint(seen, grid, np.vstack((unmapped, navigator.surroundings.points)), 0, True)
    posts = pedestals(seen, grid)
    return posts[are_near(posts, unmapped, THIN_M)]


def unmapped_feet(navigator: "Navigator") -> Floats:
    """Points on the outline of each one's foot."""
    outlines: Floats = unmapped_pedestals(navigator)[:, None] + OUTLINE
    return outlines.reshape(-1, 2)


def _are_legs(posts: Floats) -> Mask:
    """Whether each is at a corner of a rectangle of posts. Loose furniture is never so exact."""
    are_legs, tree = np.zeros(len(posts), bool), KDTree(posts)
    for first, second in tree.query_pairs(FRAME_M[0]):
        end = posts[second] - posts[first]
        for third in set(tree.query_ball_point(posts[first], FRAME_M[1])) - {first, second}:
            side = posts[third] - posts[first]
            if abs(side @ end) < SQUARE_M * math.hypot(*side):
                off_m, fourth = tree.query(posts[second] + side)
                are_legs[[first, second, third, fourth]] |= off_m < SQUARE_M
    return are_legs
