"""What has been swept, by the robot's pose."""

import io
import zipfile
import zlib
from pathlib import Path

import numpy as np

from qualia_core.errors import CorruptFileError
from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.pose import Floats
from qualia_core.storage.files import write_atomically
from qualia_runners.coverage.floor import Floor
from qualia_runners.navigation.costmap import Mask

SWEPT, TO_DO, OUTSIDE = OCCUPIED, FREE, UNKNOWN


class SweepRecord:
    """Over the cells of one `Floor`. `before` is the `grid` of an earlier record."""

    def __init__(self, floor: Floor, before: Grid | None) -> None:
        self.floor, self.cells = floor, floor.to_sweep()
        self.todo = self.cells.copy()
        if before:
            swept = _swept_cells(before, floor.grid)
            self.cells |= swept
            self.todo &= ~swept
        self._count, self._left = int(self.cells.sum()), int(self.todo.sum())
        self._cell_m2 = floor.grid.resolution_m**2

    @property
    def area_m2(self) -> float:
        return self._count * self._cell_m2

    @property
    def swept_m2(self) -> float:
        return (self._count - self._left) * self._cell_m2

    @property
    def share(self) -> float:
        return 1 - self._left / self._count if self._count else 0.0

    def mark(self, points: Floats) -> None:
        floor = self.floor
        self._left -= int(floor.tool.erase(self.todo, floor.grid, floor.walls, points).sum())

    def grid(self) -> Grid:
        """Of `SWEPT`, `TO_DO` and `OUTSIDE`."""
        cells = np.full(self.cells.shape, OUTSIDE, np.int8)
        cells[self.cells] = SWEPT
        cells[self.todo] = TO_DO
        return Grid(cells, self.floor.grid.resolution_m, self.floor.grid.origin)


def save_swept(path: Path, grid: Grid) -> None:
    """It has to outlast only a process, since a mission ends with its run."""
    data, frame = io.BytesIO(), (grid.resolution_m, *grid.origin)
    np.savez_compressed(data, swept=np.packbits(grid.cells == SWEPT, axis=1), frame=frame)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, data.getvalue(), durable=False)


def load_swept(path: Path) -> Grid:
    try:
        with np.load(io.BytesIO(path.read_bytes())) as stored:
            swept, (cell_m, x, y) = np.unpackbits(stored["swept"], axis=1), stored["frame"].tolist()
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise CorruptFileError(path, str(error)) from error
    return Grid(np.where(swept, np.int8(SWEPT), np.int8(OUTSIDE)), cell_m, (x, y))


def _swept_cells(before: Grid, grid: Grid) -> Mask:
    """The two grids may differ in origin, size and resolution."""
    indices = []
    for axis in (0, 1):
        centres_m = (np.arange(grid.cells.shape[axis]) + 0.5) * grid.resolution_m
        offset_m = grid.origin[1 - axis] - before.origin[1 - axis]
        index = np.floor((centres_m + offset_m) / before.resolution_m).astype(np.intp)
        indices.append(index.clip(-1, before.cells.shape[axis]) + 1)
    swept: Mask = np.pad(before.cells == SWEPT, 1).take(indices[0], 0).take(indices[1], 1)
    return swept
