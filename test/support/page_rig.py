"""What the tests in `system/page` feed the agent with."""

import numpy as np

from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.missions import Mission, MissionRequest


def room(width_m=12, height_m=8):
    cells = np.full((20 * height_m, 20 * width_m), OCCUPIED, np.int8)
    cells[1:-1, 1:-1] = FREE
    return Grid(cells, 0.05, (0.0, 0.0))


def patrol(status, **fields):
    order = MissionRequest(kind="patrol", laps=1)
    title = "Patrol hall → lab"
    return Mission(id="patrol-1", kind="patrol", title=title, status=status, order=order, **fields)
