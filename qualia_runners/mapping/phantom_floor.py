"""Takes back floor that misses drew beyond a dark wall, once that wall has been seen."""

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.grid import UNKNOWN
from qualia_core.jit import kernel
from qualia_runners.mapping.rasterize import PRESUMED, LogOdds, Table, is_suspect

CHINK = 2  # cells either side: floor does not go on through so narrow a gap in a wall
OPEN, TAKEN, STOOD_ON = 1, 2, 3


@kernel
def erase_phantoms(cells: NDArray[np.int8], evidence: LogOdds, stood_on: Table) -> None:
    """Flood each patch of presumed floor. One that meets no proven floor becomes unknown.

    `stood_on` holds the (row, column) of each keyframe, which proves its cell.
    """
    height, width = evidence.shape
    rows, columns = np.nonzero(evidence == PRESUMED)
    marks = np.zeros((height, width), np.uint8)
    for i in range(len(rows)):
        marks[rows[i], columns[i]] = OPEN * _is_roomy(evidence, rows[i], columns[i])
    for row, column in stood_on:
        if 0 <= row < height and 0 <= column < width:
            marks[row, column] = STOOD_ON

    patch = np.empty((len(rows), 2), np.int64)
    for i in range(len(rows)):
        if marks[rows[i], columns[i]] != OPEN:
            continue
        patch[0, 0], patch[0, 1], marks[rows[i], columns[i]] = rows[i], columns[i], TAKEN
        size, done, is_real = 1, 0, False
        while done < size:
            for up, right in ((0, 1), (1, 0), (0, -1), (-1, 0)):
                row, column = patch[done, 0] + up, patch[done, 1] + right
                if 0 <= row < height and 0 <= column < width:
                    is_real |= _is_proven(evidence[row, column]) or marks[row, column] == STOOD_ON
                    if marks[row, column] == OPEN:
                        patch[size, 0], patch[size, 1], marks[row, column] = row, column, TAKEN
                        size += 1
            done += 1
        for row, column in patch[: 0 if is_real else size]:
            for near_row in range(max(row - CHINK, 0), min(row + CHINK + 1, height)):
                for near in range(max(column - CHINK, 0), min(column + CHINK + 1, width)):
                    if evidence[near_row, near] < 0 and not _is_proven(evidence[near_row, near]):
                        cells[near_row, near] = UNKNOWN


@kernel
def _is_proven(evidence: int) -> bool:
    return evidence < PRESUMED and not is_suspect(evidence)


@kernel
def _is_roomy(evidence: LogOdds, row: int, column: int) -> bool:
    height, width = evidence.shape
    for near_row in range(max(row - CHINK, 0), min(row + CHINK + 1, height)):
        for near in range(max(column - CHINK, 0), min(column + CHINK + 1, width)):
            if evidence[near_row, near] > 0:
                return False
    return True
