"""Odometry's heading error between two scans, which is large on a skid-steer base."""

import math

import numpy as np

from qualia_core.geometry.pose import Floats, wrap
from qualia_core.sensors.no_return import beam_step, beams_towards
from qualia_core.sensors.scans import Scan

SLOPE_SPAN = math.radians(3)
INLIER_M = 0.15
MAX_SLOPE = 2.0  # change of range per radian, over the range: beyond it is an edge
PRIOR_M2 = 5.0


def heading_error(scan: Scan, earlier_hits: Floats) -> float:
    """The rotation that aligns earlier hits (base frame) with a scan: one Gauss-Newton step."""
    ranges, beams = beams_towards(scan, earlier_hits)
    span = max(round(SLOPE_SPAN / max(beam_step(scan), 1e-6)), 1)
    inner = (beams >= span) & (beams < len(scan.ranges) - span)
    ranges, beams, (x, y) = ranges[inner], beams[inner], (earlier_hits[inner] - scan.origin).T
    measured = np.where(np.isinf(scan.ranges), np.nan, scan.ranges)
    slopes = (measured[beams + span] - measured[beams - span]) / (2 * span * beam_step(scan))
    errors_m = ranges - measured[beams] - slopes * wrap(np.arctan2(y, x) - scan.bearings[beams])
    used = (np.abs(errors_m) < INLIER_M) & (np.abs(slopes) < MAX_SLOPE * ranges)
    return float(slopes[used] @ errors_m[used] / (slopes[used] @ slopes[used] + PRIOR_M2))
