"""Point-to-line ICP between two scans, in numpy alone: `drive` does not load numba."""

import cmath

import numpy as np

from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.scans import Scan
from qualia_runners.safety.obstacle_points import Positions

SPACING_M, RANGE_M = 0.1, 6.0
MAX_SEGMENT_M, GATE_M, CAUCHY_M = 0.5, 0.4, 0.1
MIN_POINTS, ITERATIONS = 15, 4
DAMPING = 0.5 * np.eye(3)  # along a bare corridor, the guess stands


def aligned(scan: Scan, earlier: Scan, earlier_from_scan: Pose2) -> Pose2:
    """A better `earlier_from_scan`."""
    points, targets = _thinned(scan), _thinned(earlier)
    segments = targets[2:] - targets[:-2]
    on_surface = (np.abs(segments) < MAX_SEGMENT_M) & (segments != 0)
    targets, segments = targets[1:-1][on_surface], segments[on_surface]
    if min(len(points), len(targets)) < MIN_POINTS:
        return earlier_from_scan
    normals, pose = 1j * segments / np.abs(segments), earlier_from_scan
    for _ in range(ITERATIONS):
        placed = points * cmath.exp(1j * pose.yaw) + complex(pose.x, pose.y)
        nearest = np.abs(placed[:, None] - targets).argmin(axis=1)
        offsets, normal = placed - targets[nearest], normals[nearest]
        errors_m = (offsets * normal.conj()).real
        weights = (np.abs(offsets) < GATE_M) / (1 + (errors_m / CAUCHY_M) ** 2)
        jacobian = np.array((normal.real, normal.imag, (placed.conj() * normal).imag))
        weighted = jacobian * weights
        step = np.linalg.solve(weighted @ jacobian.T + DAMPING, -weighted @ errors_m)
        pose = Pose2(*step.tolist()) @ pose
    return pose


def _thinned(scan: Scan) -> Positions:
    """About one hit for each `SPACING_M` of surface, in beam order."""
    hits = scan.hits[:, 0] + 1j * scan.hits[:, 1]
    kept: list[complex] = []
    for hit in hits[np.abs(hits) < RANGE_M].tolist():
        if not kept or abs(hit - kept[-1]) > SPACING_M:
            kept.append(hit)
    return np.array(kept, np.complex128)
