"""Deskewing: removes motion distortion by transforming each beam to the time of the scan's stamp.

A message gives a sweep's duration, but not reliably its direction: an RPLIDAR spins clockwise and
lists its beams anticlockwise, and a simulator may measure them all at one instant. The wrong order
doubles the distortion, so the order is estimated during the robot's first turns: only the right
one aligns scans that were taken at different turn rates.
"""

import math
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from qualia_core.geometry.pose import NS_PER_S, Floats, Pose2, wrap
from qualia_core.sensors.readings import RawScan
from qualia_core.sensors.scans import Scan
from qualia_core.settings.lidar import LidarSettings

MAX_SWEEP_S = 0.5  # any longer, and the driver has put something else in `time_increment`
MAX_SWEEP_TURN = 1.0  # any more, and the odometry has jumped

ORDERS = ("forward", "reversed", "instant")
TRIALS = 40
RECENT_SWEEPS = 12
MIN_TURN_DIFFERENCE = 0.04  # between two sweeps, to estimate the order from them
FORWARD_BIAS = 1.03  # favours the order that the message declares
INLIER_DISTANCE_M = 0.1
HEADING_ERRORS = np.linspace(-0.2, 0.2, 41)


@dataclass(frozen=True)
class Sweep:
    """A filtered scan, and how the base moved during `Deskewer.span_ns` of it."""

    raw: RawScan
    scan: Scan
    mirrored: bool
    """`scan` lists the beams in the reverse order of `raw`."""
    odom_from_base: Pose2
    motion: Pose2


class Deskewer:
    def __init__(self, lidar: LidarSettings) -> None:
        self._stamp_offset_s = lidar.stamp_offset_s
        self.order: str = "forward" if lidar.sweep == "auto" else lidar.sweep
        self._trials_left = TRIALS if lidar.sweep == "auto" else 0
        self._scores = dict.fromkeys(ORDERS, 0.0)
        self._recent: deque[Sweep] = deque(maxlen=RECENT_SWEEPS)

    def span_ns(self, raw: RawScan) -> tuple[int, int]:
        """The interval that covers a scan's stamp and all its beams, relative to the stamp."""
        times_s = 0, self._stamp_offset_s, self._stamp_offset_s + _duration_s(raw)
        return round(min(times_s) * NS_PER_S), round(max(times_s) * NS_PER_S)

    def deskew(self, sweep: Sweep) -> Scan:
        """The scan as if every beam had been measured at its stamp."""
        if abs(sweep.motion.yaw) > MAX_SWEEP_TURN:
            return sweep.scan
        if self._trials_left:
            self._estimate_order(sweep)
        return self._deskewed(sweep, self.order)

    def _estimate_order(self, sweep: Sweep) -> None:
        self._recent.append(sweep)
        other = max(self._recent, key=lambda past: abs(past.motion.yaw - sweep.motion.yaw))
        if abs(other.motion.yaw - sweep.motion.yaw) < MIN_TURN_DIFFERENCE:
            return
        here_from_other = sweep.odom_from_base.inverse() @ other.odom_from_base
        for order in ORDERS:
            here, there = self._deskewed(sweep, order), self._deskewed(other, order)
            bias = FORWARD_BIAS if order == "forward" else 1
            self._scores[order] += bias * _alignment_score(here, here_from_other.apply(there.hits))
        self.order = max(ORDERS, key=self._scores.__getitem__)
        self._trials_left -= 1

    def _deskewed(self, sweep: Sweep, order: str) -> Scan:
        scan, motion = sweep.scan, sweep.motion
        duration_s = 0.0 if order == "instant" else _duration_s(sweep.raw)
        taken_s = self._stamp_offset_s + np.linspace(0, duration_s, len(scan.ranges))
        if (order == "reversed") != sweep.mirrored:
            taken_s = taken_s[::-1]
        start_ns, end_ns = self.span_ns(sweep.raw)
        fraction = taken_s * NS_PER_S / (end_ns - start_ns)

        # On an arc, the direction of the chord to a point is half of the turn up to that point.
        turn = fraction * motion.yaw
        chord_m = fraction * math.hypot(motion.x, motion.y)
        heading = math.atan2(motion.y, motion.x) + (turn - motion.yaw) / 2
        shift = chord_m * np.exp(1j * heading) + complex(*scan.origin) * (np.exp(1j * turn) - 1)

        bearings, ranges = scan.bearings + turn, scan.ranges.copy()
        hit = np.isfinite(ranges)
        points = shift[hit] + ranges[hit] * np.exp(1j * bearings[hit])
        ranges[hit] = np.abs(points)
        bearings[hit] += wrap(np.angle(points) - bearings[hit])
        return replace(scan, bearings=bearings, ranges=ranges)


def _duration_s(raw: RawScan) -> float:
    duration_s = raw.time_increment_s * (len(raw.ranges) - 1)
    return duration_s if abs(duration_s) <= MAX_SWEEP_S else 0.0


def _alignment_score(scan: Scan, points: Floats) -> float:
    """A soft count of the points on a scan's surfaces, maximized over small heading errors."""
    hit = np.isfinite(scan.ranges)
    if not hit.any():
        return 0.0
    x, y = (points - scan.origin).T
    bearings = np.arctan2(y, x) + HEADING_ERRORS[:, None]
    walls_m = np.interp(bearings, scan.bearings[hit], scan.ranges[hit], period=math.tau)
    closeness = 1 - np.abs(walls_m - np.hypot(x, y)) / INLIER_DISTANCE_M
    return float(closeness.clip(min=0).sum(axis=1).max())
