"""How a sweep ends: what was swept, and what was left."""

import math

import numpy as np
from scipy import ndimage

from qualia_core.missions import Ending, Outcome
from qualia_runners.coverage.limits import MAX_EXTENT_M2
from qualia_runners.coverage.planner import without_seams
from qualia_runners.coverage.record import SweepRecord
from qualia_runners.navigation.interfaces import Failure
from qualia_runners.navigation.window import Box

LEAST_SHARE, MOST_PATCH_M2 = 0.9, 2.0  # of a sweep that is completed
NAMED_M2 = 0.1
EMPTY_MAP = Outcome("failed", "the map is empty", Ending.EMPTY_MAP)


def too_large(extent: Box) -> Outcome:
    size = f"{extent.right - extent.left:.0f} × {extent.top - extent.bottom:.0f} m"
    reason = f"the map is {size}, and the limit is {MAX_EXTENT_M2:,} m²: give an area"
    return Outcome("failed", reason, Ending.TOO_LARGE)


def outcome_of(record: SweepRecord, cause: Failure) -> Outcome:
    """`cause` is why anything is left."""
    left_out = _left_out(record)
    if not record.area_m2:
        return Outcome("failed", f"the robot can reach no floor there{left_out}", Failure.NO_PATH)
    if record.area_m2 < NAMED_M2 and record.share < LEAST_SHARE:
        reason = f"the robot can reach under {NAMED_M2} m² there, too little to sweep{left_out}"
        return Outcome("failed", reason, Failure.NO_PATH)
    patch_m2, (x, y) = largest_patch(record)
    reason = f"swept {math.floor(1000 * record.share) / 10:g}% of {record.area_m2:.1f} m²"
    if (left_m2 := record.area_m2 - record.swept_m2) >= NAMED_M2:
        where = f"the largest patch is {patch_m2:.1f} m², at ({x:.1f}, {y:.1f})"
        reason += f"; {left_m2:.1f} m² is left, "
        reason += f"and {where}" if patch_m2 >= NAMED_M2 else "in scraps"
    if left_m2 < NAMED_M2 or (record.share >= LEAST_SHARE and patch_m2 <= MOST_PATCH_M2):
        return Outcome("completed", reason + left_out)
    return Outcome("failed", f"{cause.value}: {reason}{left_out}", cause)


def _left_out(record: SweepRecord) -> str:
    """Clauses about the floor that is no part of the share."""
    floor, clauses = record.floor, ""
    for cells, why in (
        (floor.too_tight(), "is too near obstacles for the robot to turn"),
        (floor.on_feet(), "is near thin posts, which may stand on a wide foot"),
    ):
        area_m2 = (cells & ~record.cells).sum() * floor.grid.resolution_m**2
        if area_m2 >= NAMED_M2:
            clauses += f"; another {area_m2:.1f} m² {why}"
    return clauses


def largest_patch(record: SweepRecord) -> tuple[float, tuple[float, float]]:
    """Of what is left: its area, and the point in it that is nearest to its middle."""
    labels, count = ndimage.label(without_seams(record.todo))
    if not count:
        return 0.0, (0.0, 0.0)
    grid, largest = record.floor.grid, 1 + np.bincount(labels[labels > 0])[1:].argmax()
    points = grid.centres(*np.nonzero(labels == largest))
    x, y = points[np.hypot(*(points - points.mean(axis=0)).T).argmin()].tolist()
    return len(points) * grid.resolution_m**2, (x, y)
