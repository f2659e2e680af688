"""Reads a Nav2 speed mask as slow zones, one for each limit in it.

As in Nav2's SpeedFilter, a cell of 1 to 100 has the limit `base + multiplier × value`. A cell of 0
has none, and nor has an unknown one, or one whose limit comes to 0 or less.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from qualia_core.errors import QualiaError
from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.geometry.polygons import Region, outline_of
from qualia_core.geometry.pose import Floats
from qualia_core.mapfiles import load_map
from qualia_core.state.site import MAX_CORNERS, MAX_SPEED_MPS, MIN_SPEED_MPS

MAX_LEVELS = 8
MAX_RUNS = 50 * MAX_CORNERS  # of like cells along the rows: a noisier mask takes long to trace
NONE = 255  # the rank of a cell with no limit
Ranks = NDArray[np.uint8]


def read_speed_mask(
    path: Path,
    base: float,
    multiplier: float,
    top_mps: float | None,
    warn: Callable[[str], None],
    read_map: Callable[[], Grid | None] = lambda: None,
) -> list[tuple[float, Region]]:
    """Each limit in m/s, slowest first, and where. They are percentages of `top_mps`, if given."""
    # 1. Work out each value's limit.
    grid = load_map(path, warn, graded=True)
    counts = np.bincount(grid.cells[grid.cells > 0].astype(np.uint8), minlength=101)
    limits_mps = (base + multiplier * np.arange(101)).round(6)
    if void := int(counts[limits_mps <= 0].sum()):
        warn(f"{void:,} cells of {path} come to a limit of 0 or less, which Nav2 takes as none")
    is_limit = (counts > 0) & (limits_mps > 0) & (limits_mps < (100 if top_mps else MAX_SPEED_MPS))
    limits_mps = (limits_mps * (top_mps / 100 if top_mps else 1)).round(3)
    if limits_mps[is_limit].min(initial=MIN_SPEED_MPS) < MIN_SPEED_MPS:
        warn(f"{path} has limits under {MIN_SPEED_MPS:g} m/s, which are raised to that")

    # 2. Rank the cells, slowest first. An unknown cell, -1, takes the table's last entry.
    levels_mps, ranks = np.unique(limits_mps[is_limit].clip(MIN_SPEED_MPS), return_inverse=True)
    rank_of_value = np.full(256, NONE, np.uint8)
    rank_of_value[np.flatnonzero(is_limit)] = ranks
    cells = rank_of_value[grid.cells]
    if void and (floor := read_map()):
        _drop_unknown_space(cells, grid, floor)
    if (cells == NONE).all():
        raise QualiaError(
            f"{path} limits no speed with a base of {base:g} and a multiplier of {multiplier:g}: "
            "a mask with shades of grey needs `mode: scale` or `mode: raw`"
        )
    if len(levels_mps) > MAX_LEVELS:
        warn(f"{path} has {len(levels_mps)} limits: the rarest are rounded down to the others")
        cells = _with_few_levels(cells, levels_mps)

    # 3. Trace each level.
    if np.count_nonzero(cells[:, 1:] != cells[:, :-1]) > MAX_RUNS:
        raise QualiaError(f"{path} is too speckled: slow zones may have {MAX_CORNERS:,} corners")
    masks = ((float(limit_mps), cells == rank) for rank, limit_mps in enumerate(levels_mps))
    return [(limit_mps, outline_of(mask, grid)) for limit_mps, mask in masks if mask.any()]


def _drop_unknown_space(cells: Ranks, mask: Grid, floor: Grid) -> None:
    """A mask is often painted on a copy of the map, whose unknown grey then reads as a limit.

    Such a part touches one of the copy's walls, and has no free floor in the map.
    """
    parts, count = ndimage.label(cells != NONE, np.ones((3, 3)))
    is_dropped = np.zeros(count + 1, bool)
    is_dropped[parts[ndimage.maximum_filter(mask.cells == OCCUPIED, 3)]] = True
    for row, numbers in enumerate(parts):
        columns = np.flatnonzero(is_dropped[numbers] & (numbers > 0))
        is_free = floor.at(mask.centres(np.full_like(columns, row), columns)) == FREE
        is_dropped[numbers[columns[is_free]]] = False
    cells[is_dropped[parts]] = NONE


def _with_few_levels(cells: Ranks, levels_mps: Floats) -> Ranks:
    """For anti-aliased edges, and gradients. No cell's limit rises."""
    cells = np.where(cells == NONE, cells, ndimage.minimum_filter(cells, 3))
    counts = np.bincount(cells[cells != NONE], minlength=len(levels_mps))
    kept, merged = np.flatnonzero(counts), np.arange(256, dtype=np.uint8)
    while len(kept) > MAX_LEVELS:
        cheapest = 1 + int((counts[kept[1:]] * np.diff(levels_mps[kept])).argmin())
        slower, rank = kept[cheapest - 1 : cheapest + 1]
        counts[slower] += counts[rank]
        merged[merged == rank], kept = slower, np.delete(kept, cheapest)
    return merged[cells]
