"""Decides when the robot is parked: it has had nothing to do, and has not moved, for a while."""

import math

import numpy as np

from qualia_core.geometry.pose import NS_PER_S, Floats, Pose2
from qualia_core.sensors.scans import Scan

WINDOW_NS = 2 * NS_PER_S  # what changes less in this time is drift, as of an EKF's heading
STILL_M, STILL_RAD = 0.01, 0.02
SECTORS, MIN_SECTORS = 72, 8
CHANGED_M, CHANGED_FRACTION = 0.05, 0.02  # of a range, added together
MOVED_FRACTION = 0.5  # of the sectors with a return: more than people who pass by hide


class ParkingDetector:
    """A push turns the wheels, and a carry changes most of the scan. Silent sensors do neither."""

    def __init__(self, after_s: float, now_ns: int) -> None:
        """With an `after_s` of zero, the robot is never parked."""
        self._after_ns = after_s * NS_PER_S or math.inf
        self._active_ns = self._renewed_ns = now_ns
        self._pose: Pose2 | None = None
        self._scan: Scan | None = None
        self._view: Floats | None = None

    def update(self, now_ns: int, odometry: Pose2 | None, scan: Scan | None, *, busy: bool) -> bool:
        """Take the newest readings. Returns whether the robot is parked."""
        if busy:
            self._active_ns, self._pose, self._view = now_ns, None, None
            return False
        view = _ranges_by_sector(scan) if scan and scan is not self._scan else None
        self._scan = scan
        pushed = self._pose and odometry and not self._pose.is_near(odometry, STILL_M, STILL_RAD)
        carried = view is not None and self._view is not None and _has_moved(self._view, view)
        if pushed or carried:
            self._active_ns = now_ns
        if pushed or carried or now_ns - self._renewed_ns > WINDOW_NS:
            self._renewed_ns, self._pose, self._view = now_ns, None, None
        self._pose = self._pose or odometry
        self._view = view if self._view is None else self._view
        return now_ns - self._active_ns >= self._after_ns


def _ranges_by_sector(scan: Scan) -> Floats:
    """One beam for each sector, since many lidars vary their number of beams."""
    bearings = scan.bearings
    if not len(bearings):
        return np.full(SECTORS, np.nan)
    wanted = bearings[0] + (np.arange(SECTORS) * (math.tau / SECTORS) - bearings[0]) % math.tau
    beams = np.searchsorted(bearings, wanted)
    ranges = scan.ranges.take(beams, mode="clip")
    return np.where((beams < len(bearings)) & np.isfinite(ranges), ranges, np.nan)


def _has_moved(before: Floats, after: Floats) -> bool:
    """A sector that has gained or lost its return says nothing: lidars drop beams at random."""
    change = np.abs(after - before)
    compared = np.count_nonzero(change >= 0)
    changed = np.count_nonzero(change > CHANGED_M + CHANGED_FRACTION * before)
    return bool(compared >= MIN_SECTORS and changed > MOVED_FRACTION * compared)
