"""A run's copy of the map that it was given, which the user may replace while the run goes on.

The cells are stored raw. Nodes map the file into memory, so they share one copy and load only the
parts that they use. Taken from the `map` topic, a 400 m map costs each of them 190 MB.
"""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from qualia_core.errors import QualiaError
from qualia_core.geometry.grid import Grid
from qualia_core.state.run import Run
from qualia_core.storage.files import read_model, write_model

_BAND_CELLS = 1_000_000


class _Layout(BaseModel):
    version: Literal[1] = 1
    shape: tuple[int, int]
    resolution_m: float
    origin: tuple[float, float]


def store(run: Run, grid: Grid) -> None:
    """It does not wait for the disk: the copy is for this run, and the original remains."""
    run.given_map.mkdir(parents=True, exist_ok=True)
    (run.given_map / "cells.bin").write_bytes(np.ascontiguousarray(grid.cells).data)
    rows, columns = grid.cells.shape
    layout = _Layout(shape=(rows, columns), resolution_m=grid.resolution_m, origin=grid.origin)
    write_model(run.given_map / "grid.json", layout, durable=False)


def load(run: Run) -> Grid:
    if (run.given_map / "map.yaml").exists():  # as runs used to store it
        from qualia_core.mapfiles import load_map

        return load_map(run.given_map)
    layout, path = read_model(run.given_map / "grid.json", _Layout), run.given_map / "cells.bin"
    try:  # copy-on-write, since numba would compile again for a read-only array
        cells = np.memmap(path, np.int8, "c", shape=layout.shape)
    except ValueError as error:
        raise QualiaError(f"cannot read {path}: {error}") from error
    return Grid(np.asarray(cells), layout.resolution_m, layout.origin)


def bands(run: Run, multiple: int = 1) -> Iterator[NDArray[np.int8]]:
    """The cells, a multiple of some rows at a time. Only one band is in memory."""
    rows, columns = load(run).cells.shape
    step = multiple * (1 + _BAND_CELLS // (multiple * columns))
    for row in range(0, rows, step):
        yield load(run).cells[row : row + step]


def overview(run: Run, max_cells: int) -> Grid:
    """The map, in larger cells if it has too many. A wall prevails in each, and then floor."""
    grid = load(run)
    if (factor := math.ceil(math.sqrt(grid.cells.size / max_cells))) == 1:
        return grid
    rows, columns = (-(-count // factor) for count in grid.cells.shape)
    cells, row = np.full((rows, columns), np.iinfo(np.int8).min, np.int8), 0
    for band in bands(run, factor):
        for up, right in np.ndindex(factor, factor):
            part = band[up::factor, right::factor]
            target = cells[row : row + part.shape[0], : part.shape[1]]
            np.maximum(target, part, out=target)
        row += len(band) // factor
    return Grid(cells, grid.resolution_m * factor, grid.origin)
