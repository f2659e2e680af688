"""Draws a scan's outline into a grid of evidence: above zero is occupied, and zero is unseen."""

import math

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats
from qualia_core.jit import kernel
from qualia_runners.mapping.scan_polygon import GUESS, LONE, WALL

LogOdds = NDArray[np.int8]
Table = NDArray[np.int64]
Circle = tuple[float, float, float]

# Evidence is odd once a cell is seen, so that it never returns to zero.
HIT_GAIN, NEAR_MISS, FAR_MISS = 32, 16, 4
MOST, LEAST = 63, -41
FIRM = HIT_GAIN
"""A beam with no return may have met a dark wall, so it never clears a cell with this much.

What has less was hit only briefly, on a cell that was floor before, as a passer-by is.
"""
PRESUMED = -1
"""Floor that only beams with no return have crossed."""
SUSPECT = -2
"""A lone hit may be speckle. It leaves a free cell's evidence even, until misses have worn that
off, and only a second hit in that time makes the cell occupied."""
TILE = 32
MAX_CHANGES = 2000


@kernel
def clip_no_return_beams(evidence: LogOdds, corners: Floats, x: float, y: float) -> None:
    """End each beam from (x, y) that met nothing at the first firm cell that it crosses."""
    rows, columns = evidence.shape
    for index in range(len(corners)):
        dx, dy = corners[index, 0] - x, corners[index, 1] - y
        steps = int(2 * math.sqrt(dx * dx + dy * dy)) if corners[index, 2] == GUESS else 0
        last_row = int(y)
        for step in range(1, steps + 1):
            row, column = int(y + dy * step / steps), int(x + dx * step / steps)
            inside = 0 <= min(row, last_row) <= max(row, last_row) < rows and 0 <= column < columns
            # The cell beside it too, or a beam could slip between two that touch at a corner.
            if inside and max(evidence[row, column], evidence[last_row, column]) >= FIRM:
                corners[index, 0] = x + dx * step / steps
                corners[index, 1] = y + dy * step / steps
                break
            last_row = row


@kernel
def bounds(corners: Floats) -> tuple[int, int, int, int]:
    """The cells that corners and hits may touch: left, bottom, and one past right and top."""
    left = bottom = math.inf
    right = top = -math.inf
    for index in range(len(corners)):
        left, right = min(left, corners[index, 0]), max(right, corners[index, 0])
        bottom, top = min(bottom, corners[index, 1]), max(top, corners[index, 1])
    return math.floor(left) - 1, math.floor(bottom) - 1, math.floor(right) + 2, math.floor(top) + 2


@kernel
def hit_cells(corners: Floats) -> NDArray[np.int64]:
    """(row, column, whether lone) of each hit, and of the surfaces between. Cells may repeat."""
    cells = np.empty((len(corners) * 64, 3), np.int64)  # the longest join, in the finest grid
    count = 0
    for index in range(len(corners)):
        if corners[index, 2] < LONE:
            continue
        x, y = corners[index, 3], corners[index, 4]
        dx, dy = corners[index - 1, 3] - x, corners[index - 1, 4] - y
        steps = min(int(1.5 * max(abs(dx), abs(dy))) + 1, 64) if corners[index, 2] == WALL else 1
        for step in range(steps):
            cells[count, 0] = math.floor(y + dy * step / steps)
            cells[count, 1] = math.floor(x + dx * step / steps)
            cells[count, 2] = corners[index, 2] == LONE
            count += 1
    return cells[:count]


@kernel
def spans(corners: Floats) -> NDArray[np.int64]:
    """The cells whose centres are inside the outline, as (row, first column, one past the last)."""
    _, bottom, _, top = bounds(corners)
    starts = np.full(top - bottom + 2, 0, np.int64)
    for index in range(len(corners)):
        a, b = math.ceil(corners[index - 1, 1] - 0.5), math.ceil(corners[index, 1] - 0.5)
        for row in range(min(a, b), max(a, b)):
            starts[row - bottom + 1] += 1
    for row in range(1, len(starts)):
        starts[row] += starts[row - 1]

    crossings = np.empty(starts[-1], np.int64)
    filled = np.full(len(starts), 0, np.int64)
    for index in range(len(corners)):
        x, y = corners[index - 1, 0], corners[index - 1, 1]
        slope = (corners[index, 0] - x) / (corners[index, 1] - y)
        a, b = math.ceil(y - 0.5), math.ceil(corners[index, 1] - 0.5)
        for row in range(min(a, b), max(a, b)):
            column = math.ceil(x + slope * (row + 0.5 - y) - 0.5)
            slot = starts[row - bottom] + filled[row - bottom]
            while slot > starts[row - bottom] and crossings[slot - 1] > column:
                crossings[slot] = crossings[slot - 1]
                slot -= 1
            crossings[slot] = column
            filled[row - bottom] += 1

    found = np.empty((len(crossings) // 2, 3), np.int64)
    count = 0
    for row in range(top - bottom + 1):
        for slot in range(starts[row], starts[row + 1], 2):
            found[count, 0] = row + bottom
            found[count, 1], found[count, 2] = crossings[slot], crossings[slot + 1]
            count += crossings[slot] < crossings[slot + 1]
    return found[:count]


@kernel
def draw(
    evidence: LogOdds,
    tiles: NDArray[np.bool_],
    presumed: Floats,
    proven: Floats,
    dense: Circle,
) -> None:
    """Add a scan's placed outlines to the chosen tiles. It misses nothing within `dense`."""
    hits = hit_cells(presumed)
    before = np.empty(len(hits), np.int64)
    for index in range(len(hits)):
        before[index] = evidence[hits[index, 0], hits[index, 1]]

    free = spans(proven)
    for index in range(len(free)):
        row, first, end = free[index, 0], free[index, 1], free[index, 2]
        near_first, near_end = _chord(dense, row)
        for tile in range(first // TILE, (end - 1) // TILE + 1):
            if tiles[row // TILE, tile]:
                for column in range(max(first, tile * TILE), min(end, (tile + 1) * TILE)):
                    miss = NEAR_MISS if near_first <= column < near_end else FAR_MISS
                    at = np.uint32(row), np.uint32(column)  # unsigned, so that it vectorises
                    evidence[at] = _lowered(evidence[at], miss)
    if presumed is not proven:
        _draw_presumed(evidence, tiles, spans(presumed), free, dense)

    for index in range(len(hits)):  # last, so that a scan never clears what it hit
        row, column, old = hits[index, 0], hits[index, 1], before[index]
        if not tiles[row // TILE, column // TILE]:
            continue
        if not hits[index, 2] or old > 0 or is_suspect(old):
            evidence[row, column] = min((old + HIT_GAIN) | 1, MOST)
        elif evidence[row, column] <= 0:
            evidence[row, column] = SUSPECT


@kernel
def _draw_presumed(
    evidence: LogOdds, tiles: NDArray[np.bool_], presumed: Table, proven: Table, dense: Circle
) -> None:
    """Where no beam proved it, floor is only just free, and nothing firm is worn away."""
    drawn = 0
    for index in range(len(presumed)):
        row, column, end = presumed[index, 0], presumed[index, 1], presumed[index, 2]
        near_first, near_end = _chord(dense, row)
        while column < end:
            while drawn < len(proven) and (proven[drawn, 0], proven[drawn, 2]) <= (row, column):
                drawn += 1
            if drawn < len(proven) and proven[drawn, 0] == row and proven[drawn, 1] <= column:
                column = proven[drawn, 2]
                continue
            old = evidence[row, column]
            if tiles[row // TILE, column // TILE]:
                if old == 0:
                    evidence[row, column] = PRESUMED
                elif 0 < old < FIRM or is_suspect(old):
                    miss = NEAR_MISS if near_first <= column < near_end else FAR_MISS
                    worn = _lowered(old, miss)
                    evidence[row, column] = worn if is_suspect(worn) else max(worn, PRESUMED)
            column += 1


@kernel
def _chord(circle: Circle, row: int) -> tuple[int, int]:
    """The first column of a row that is in a circle, and one past the last."""
    half = math.sqrt(max(circle[2] ** 2 - (row + 0.5 - circle[1]) ** 2, 0.0))
    return int(circle[0] - half + 0.5), int(circle[0] + half + 0.5)


@kernel
def _lowered(old: int, miss: int) -> int:
    return max((old - miss) | (old == 0) | (old - miss < -NEAR_MISS), LEAST)


@kernel
def is_suspect(evidence: int) -> bool:
    return evidence < 0 and evidence % 2 == 0


@kernel
def compare(evidence: LogOdds, corners: Floats, dense: Circle) -> tuple[int, NDArray[np.int64]]:
    """How many unseen cells a placed outline covers, and the (row, column)s that it contradicts."""
    left, bottom, right, top = bounds(corners)
    hits, free = hit_cells(corners), spans(corners)
    clear = np.full((top - bottom + 4, right - left + 4), 0, np.uint8)  # free, and not by a hit
    left, bottom = left - 2, bottom - 2
    for index in range(len(free)):
        for column in range(free[index, 1], free[index, 2]):
            clear[free[index, 0] - bottom, column - left] = 1

    changed = np.empty((MAX_CHANGES, 2), np.int64)
    count = unseen = 0
    for index in range(len(hits)):
        row, column = hits[index, 0], hits[index, 1]
        occupied_nearby = False
        for near_row in range(row - 1, row + 2):
            for near_column in range(column - 1, column + 2):
                clear[near_row - bottom, near_column - left] = 0
                occupied_nearby |= evidence[near_row, near_column] > 0
        if not occupied_nearby and count < MAX_CHANGES:
            changed[count, 0], changed[count, 1] = row, column
            count += 1

    for index in range(len(free)):
        row = free[index, 0]
        for column in range(free[index, 1], free[index, 2]):
            y, x = row - bottom, column - left
            if evidence[row, column] < 0 or not clear[y, x]:
                continue
            unseen += evidence[row, column] == 0
            # A wall that the beams only graze is not contradicted: they must pass on every side.
            passed = clear[y - 1, x] & clear[y + 1, x] & clear[y, x - 1] & clear[y, x + 1]
            near = (column + 0.5 - dense[0]) ** 2 + (row + 0.5 - dense[1]) ** 2 < dense[2] ** 2
            gone = evidence[row, column] > 0 and (near or _in_a_wall(evidence, row, column))
            if passed and gone and count < MAX_CHANGES:
                changed[count, 0], changed[count, 1] = row, column
                count += 1
    return unseen, changed[:count]


@kernel
def _in_a_wall(evidence: LogOdds, row: int, column: int) -> bool:
    """Whether a cell lies between two occupied ones, as no cell of a table leg does."""
    for up, right in ((0, 1), (1, 0), (1, 1), (1, -1)):
        if evidence[row + up, column + right] > 0 and evidence[row - up, column - right] > 0:
            return True
    return False
