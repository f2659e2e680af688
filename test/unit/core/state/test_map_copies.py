import subprocess
import sys

import numpy as np
import pytest

from qualia_core.errors import QualiaError
from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid
from qualia_core.mapfiles import save_map
from qualia_core.state import given_map
from qualia_core.state.saved_maps import SavedMaps

CELLS = np.random.default_rng(0).choice([UNKNOWN, FREE, OCCUPIED], (101, 67), p=(0.8, 0.15, 0.05))
GRID = Grid(CELLS.astype(np.int8), 0.05, (-3.5, 5_400_000.25))
KILLED = """
import os, pathlib, sys
from qualia_core.state.home import Home
from qualia_core.state.saved_maps import SavedMaps
with SavedMaps(Home(pathlib.Path(sys.argv[1]))).drafting() as draft:
    draft.mkdir()
    os._exit(9)
"""


@pytest.mark.parametrize(
    "store", [given_map.store, lambda run, grid: save_map(run.given_map, grid)]
)
def test_a_given_map_loads_whole_also_as_earlier_runs_stored_it(run, store):
    store(run, GRID)
    given_map.load(run).cells[:] = 0  # which the file does not take
    grid = given_map.load(run)
    assert (grid.resolution_m, grid.origin) == (GRID.resolution_m, GRID.origin)
    assert np.array_equal(grid.cells, GRID.cells)


def test_an_overview_keeps_every_wall(run, monkeypatch):
    monkeypatch.setattr(given_map, "_BAND_CELLS", 500)
    given_map.store(run, GRID)
    coarse = given_map.overview(run, 800)
    padded = np.pad(GRID.cells, ((0, 1), (0, 2)), constant_values=UNKNOWN)
    assert np.array_equal(coarse.cells, padded.reshape(34, 3, 23, 3).max(axis=(1, 3)))
    assert coarse.resolution_m == pytest.approx(0.15)


def test_a_copy_that_a_power_cut_left_short_is_refused(run):
    given_map.store(run, GRID)
    (run.given_map / "cells.bin").write_bytes(b"\0" * 100)
    with pytest.raises(QualiaError, match="cannot read"):
        given_map.load(run)


def test_a_save_removes_the_draft_of_a_killed_one_and_not_that_of_a_live_one(run):
    maps = SavedMaps(run.home)
    with maps.drafting() as live:
        live.mkdir()
        assert subprocess.run([sys.executable, "-c", KILLED, run.home.path]).returncode == 9
        assert len(list(maps.path.iterdir())) == 2
        with maps.drafting():
            assert live.exists()
    assert not list(maps.path.iterdir())
