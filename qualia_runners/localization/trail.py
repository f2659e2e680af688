"""The newest part of the path that the robot has driven, for display."""

import numpy as np

from qualia_core.geometry.pose import Floats

SPACING_M = 0.15
MIN_JUMP_M, JUMP_STEPS = 1.0, 2.5


def trail_through(positions: Floats) -> Floats:
    """Thin the positions, oldest first. A row of NaN separates one stretch from the next.

    A stretch ends where a position is NaN, or where the pose jumped: the robot did not drive there.
    """
    known = np.flatnonzero(np.isfinite(positions[:, 0]))
    points: Floats = positions[known]
    if len(points) < 2:
        return points
    steps_m = np.hypot(*np.diff(points, axis=0).T)
    jump_m = max(MIN_JUMP_M, JUMP_STEPS * float(np.median(steps_m)))  # a log may have few scans
    breaks = (np.diff(known) > 1) | (steps_m > jump_m)
    is_first, is_last = np.append(True, breaks), np.append(breaks, True)
    is_spaced = np.append(True, np.diff(steps_m.cumsum() // SPACING_M, prepend=0) > 0)
    kept = is_first | is_last | is_spaced
    trail: Floats = np.insert(points[kept], np.flatnonzero(is_first[kept])[1:], np.nan, axis=0)
    return trail
