"""The pedestal layer: a cost round each lone, thin post.

A café table, an office chair or a coat stand shows the lidar its column, and not its wide foot.
"""

import numpy as np

from qualia_core.jit import kernel
from qualia_runners.navigation.costmap import Costmap, Mask, paint
from qualia_runners.navigation.interfaces import CostmapLayer, PlanRequest

THIN_M, ALONE_M = 0.1, 0.45  # from a post's middle, nothing lies between these. Chair legs do
FOOT_M, BEYOND_FOOT_M = 0.4, 0.1
FOOT_COST = 3.0  # never lethal: there may be no foot


class PedestalLayer(CostmapLayer):
    def apply(self, costmap: Costmap, request: PlanRequest) -> None:
        grid = costmap.grid
        if len(cells := np.flatnonzero(lone_posts(costmap.lethal, grid.resolution_m))):
            near = np.zeros_like(costmap.lethal)
            posts = grid.centres(*np.divmod(cells, near.shape[1]))
            paint(near, grid, posts, FOOT_M + BEYOND_FOOT_M + request.footprint.half_width_m, True)
            np.add(costmap.cost, FOOT_COST, out=costmap.cost, where=near)


def lone_posts(lethal: Mask, cell_m: float) -> Mask:
    return _posts(lethal, round(THIN_M / cell_m), round(ALONE_M / cell_m))


@kernel
def _posts(lethal: Mask, thin: int, alone: int) -> Mask:
    """The cells with no other in any square ring beyond `thin`, up to `alone`."""
    posts = np.zeros_like(lethal)
    for row in range(alone, lethal.shape[0] - alone):
        for column in range(alone, lethal.shape[1] - alone):
            is_post, ring = lethal[row, column], thin + 1
            while is_post and ring <= alone:
                for i in range(-ring, ring + 1):
                    is_post &= not (
                        lethal[row - ring, column + i] or lethal[row + ring, column + i]
                    )
                    is_post &= not (
                        lethal[row + i, column - ring] or lethal[row + i, column + ring]
                    )
                ring += 1
            posts[row, column] = is_post
    return posts
