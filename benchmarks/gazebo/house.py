"""The ground truth of the house, from its own shapes. No map of ours goes into it."""

import numpy as np
from scipy import ndimage

from benchmarks.gazebo.install import start_script
from qualia_core.geometry.grid import FREE, OCCUPIED, Grid

CELL_M = 0.05
CORNER, SIZE_M = (-8.0, -6.0), (16.0, 12.0)


class House:
    """`seen` is what stands at the lidar's height, and `solid` is what the body could touch.

    Each is (n, 2) points along the outlines, in Gazebo's frame.
    """

    def __init__(self, folder):
        outlines = folder / "outlines.npz"
        if start_script("gz_outlines.py", folder / "world.sdf", outlines).wait():
            raise RuntimeError("the house could not be sliced")
        with np.load(outlines) as segments:
            self.seen, self.solid = _points(segments["seen"]), _points(segments["solid"])

    def floor(self, start):
        """The centres of the cells that no outline crosses and that join the start's.

        Nothing is taken off for nooks that the robot cannot reach or see into.
        """
        columns, rows = np.round(np.divide(SIZE_M, CELL_M)).astype(int)
        plan = Grid(np.full((rows, columns), FREE, np.int8), CELL_M, CORNER)
        plan.cells[plan.index(self.seen)] = OCCUPIED
        regions, _ = ndimage.label(plan.cells == FREE)
        return plan.centres(*np.nonzero(regions == regions[plan.index(np.array([start[:2]]))]))


def _points(segments, spacing_m=0.005):
    counts = 2 + np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1) // spacing_m
    lines = [np.linspace(*ends, int(count)) for ends, count in zip(segments, counts, strict=True)]
    return np.unique(np.concatenate(lines).round(4), axis=0)
