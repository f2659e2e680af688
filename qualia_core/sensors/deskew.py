"""Straightens the walls that a moving robot bends, by moving each beam back to the scan's stamp.

A message says how long a sweep took, but not truthfully which way it ran: an RPLIDAR spins
clockwise and lists its beams anticlockwise, and a simulator may take them all at once. Undoing
the wrong sweep doubles the bend, so the order is learned in the robot's first turns: only the
right one makes scans that were taken at different turn rates agree.
"""

import math
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from qualia_core.geometry.pose import NS_PER_S, Floats, Pose2, wrap
from qualia_core.sensors.readings import RawScan
from qualia_core.sensors.scans import Scan
from qualia_core.settings.lidar import Lidar

MAX_SWEEP_S = 0.5  # any longer, and the driver has put something else in `time_increment`
MAX_SWEEP_TURN = 1.0  # any more, and the odometry has jumped

ORDERS = ("forward", "reversed", "instant")
TRIALS = 40
RECENT_SWEEPS = 12
TELLING_TURN = 0.04  # the least difference in turn between two sweeps that shows their order
FORWARD_FAVOUR = 1.03  # it is what the message claims
SAME_WALL_M = 0.1
HEADING_ERRORS = np.linspace(-0.2, 0.2, 41)


@dataclass(frozen=True)
class Sweep:
    """A cleaned scan, and how the base moved during `Deskewer.span_ns` of it."""

    raw: RawScan
    scan: Scan
    mirrored: bool
    """`scan` lists the beams the other way round from `raw`."""
    odom_from_base: Pose2
    motion: Pose2


class Deskewer:
    def __init__(self, lidar: Lidar) -> None:
        self._stamp_offset_s = lidar.stamp_offset_s
        self.order: str = "forward" if lidar.sweep == "auto" else lidar.sweep
        self._trials_left = TRIALS if lidar.sweep == "auto" else 0
        self._agreement = dict.fromkeys(ORDERS, 0.0)
        self._recent: deque[Sweep] = deque(maxlen=RECENT_SWEEPS)

    def span_ns(self, raw: RawScan) -> tuple[int, int]:
        """The time that holds a scan's stamp and all of its beams, counted from the stamp."""
        times_s = 0, self._stamp_offset_s, self._stamp_offset_s + _duration_s(raw)
        return round(min(times_s) * NS_PER_S), round(max(times_s) * NS_PER_S)

    def deskew(self, sweep: Sweep) -> Scan:
        """The scan as if it had been taken all at once, at its stamp."""
        if abs(sweep.motion.yaw) > MAX_SWEEP_TURN:
            return sweep.scan
        if self._trials_left:
            self._learn_from(sweep)
        return self._straightened(sweep, self.order)

    def _learn_from(self, sweep: Sweep) -> None:
        self._recent.append(sweep)
        other = max(self._recent, key=lambda past: abs(past.motion.yaw - sweep.motion.yaw))
        if abs(other.motion.yaw - sweep.motion.yaw) < TELLING_TURN:
            return
        here_from_other = sweep.odom_from_base.inverse() @ other.odom_from_base
        for order in ORDERS:
            here, there = self._straightened(sweep, order), self._straightened(other, order)
            favour = FORWARD_FAVOUR if order == "forward" else 1
            self._agreement[order] += favour * _agreement(here, here_from_other.apply(there.hits))
        self.order = max(ORDERS, key=self._agreement.__getitem__)
        self._trials_left -= 1

    def _straightened(self, sweep: Sweep, order: str) -> Scan:
        scan, motion = sweep.scan, sweep.motion
        duration_s = 0.0 if order == "instant" else _duration_s(sweep.raw)
        taken_s = self._stamp_offset_s + np.linspace(0, duration_s, len(scan.ranges))
        if (order == "reversed") != sweep.mirrored:
            taken_s = taken_s[::-1]
        start_ns, end_ns = self.span_ns(sweep.raw)
        fraction = taken_s * NS_PER_S / (end_ns - start_ns)

        # On an arc, the chord to any point leaves at half of the turn made by then.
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


def _agreement(scan: Scan, points: Floats) -> float:
    """How many points lie on a scan's walls, at the best of the headings near odometry's."""
    hit = np.isfinite(scan.ranges)
    if not hit.any():
        return 0.0
    x, y = (points - scan.origin).T
    bearings = np.arctan2(y, x) + HEADING_ERRORS[:, None]
    walls_m = np.interp(bearings, scan.bearings[hit], scan.ranges[hit], period=math.tau)
    closeness = 1 - np.abs(walls_m - np.hypot(x, y)) / SAME_WALL_M
    return float(closeness.clip(min=0).sum(axis=1).max())
