"""Multi-object tracking from scans whose poses are known, in a frame that does not jump."""

from dataclasses import replace

import numpy as np

from qualia_core.geometry.pose import NS_PER_MS, NS_PER_S, Floats, Pose2, wrap
from qualia_core.sensors.no_return import beam_step
from qualia_core.sensors.scans import Scan
from qualia_runners.scan_matching.point_cloud import beams_of
from qualia_runners.tracking import segments, tracks
from qualia_runners.tracking.scan_history import ScanHistory
from qualia_runners.tracking.segments import MAX_RANGE_M, Records

MIN_PERIOD_NS = 60 * NS_PER_MS  # a faster lidar's other scans would add cost, and little else
MAX_PERIOD_NS = NS_PER_S
MIN_BEAMS = 10
ERASE_PAD_M = 0.08


class Tracker:
    def __init__(self) -> None:
        self._history = ScanHistory()
        self._tracks = np.empty(0, tracks.TRACK)
        self._stamp_ns: int | None = None
        self._yaw = 0.0
        self._next_id = 0

    @property
    def is_aligned(self) -> bool:
        """False if the walls seemed to move, which means that the last pose was wrong."""
        return self._history.is_aligned

    def is_due(self, scan: Scan) -> bool:
        """Whether `update` would use this scan."""
        if len(scan.ranges) < MIN_BEAMS:
            return False
        last_ns = self._stamp_ns
        return last_ns is None or not -MAX_PERIOD_NS < scan.stamp_ns - last_ns < MIN_PERIOD_NS

    def update(self, scan: Scan, frame_from_base: Pose2) -> None:
        if not self.is_due(scan):
            return
        dt, turn = self._advance(scan.stamp_ns, frame_from_base.yaw)
        bearings, ranges, lidar = _beams(scan, frame_from_base)

        # 1. Split the scan into legs, bodies and walls.
        step, noise_m = max(beam_step(scan), 1e-4), segments.range_noise_m(ranges)
        points, parts = segments.split(bearings, ranges, step, noise_m, lidar)

        # 2. Compare them with the free space of recent scans.
        history, reach_m = self._history, 0.0 if scan.empty else min(scan.range_max_m, MAX_RANGE_M)
        history.add(
            bearings, ranges, lidar, step=step, noise_m=noise_m, turn=turn, range_max_m=reach_m
        )
        history.label(points, parts)

        # 3. Predict the tracks, associate the segments with them, and correct them.
        known = self._tracks
        tracks.predict(known, dt)
        matches = tracks.associate(known, parts, lidar)
        vacated = history.are_vacated(np.column_stack((known["trail"], known["position"])))
        tracks.correct(known, matches, parts, points, vacated, lidar, dt)

        # 4. End old tracks, and start new ones.
        self._tracks, self._next_id = tracks.renew(
            known, matches, parts, points, lidar, self._next_id
        )

    def confirmed(self, stamp_ns: int) -> Records:
        """The tracks of things that move, predicted to the time of a recent scan."""
        moving: Records = self._tracks[self._tracks["confirmed"] > 0]
        if ahead_s := self._ahead_s(stamp_ns):
            tracks.predict(moving, ahead_s)
        return moving

    def without_moving(self, scan: Scan, frame_from_base: Pose2) -> Scan:
        """A recent scan, with NaN for each hit on something that moves."""
        bearings, ranges, lidar = _beams(scan, frame_from_base)
        ahead_s = self._ahead_s(scan.stamp_ns)
        erased = tracks.erase_hits(self._tracks, bearings, ranges, lidar, ahead_s, ERASE_PAD_M)
        return replace(scan, ranges=ranges) if erased else scan

    def _ahead_s(self, stamp_ns: int) -> float:
        return 0.0 if self._stamp_ns is None else (stamp_ns - self._stamp_ns) / NS_PER_S

    def _advance(self, stamp_ns: int, yaw: float) -> tuple[float, float]:
        """The time and the turn since the last scan. After a long gap, everything is forgotten."""
        dt, turn = self._ahead_s(stamp_ns), wrap(yaw - self._yaw)
        self._stamp_ns, self._yaw = stamp_ns, yaw
        if 0 < dt * NS_PER_S <= MAX_PERIOD_NS:
            return dt, turn
        self._history, self._tracks = ScanHistory(), self._tracks[:0]
        return 0.0, 0.0


def _beams(scan: Scan, frame_from_base: Pose2) -> tuple[Floats, Floats, complex]:
    """A scan's bearings, its ranges and the lidar's position, in the frame."""
    bearings, ranges = beams_of(scan)
    bearings += frame_from_base.yaw
    x, y, _ = frame_from_base @ Pose2(*scan.origin)
    return bearings, ranges, complex(x, y)
