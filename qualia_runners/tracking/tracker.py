"""Multi-object tracking from scans whose poses are known, in a frame that does not jump."""

from dataclasses import replace

import numpy as np

from qualia_core.geometry.pose import NS_PER_MS, NS_PER_S, Pose2
from qualia_core.sensors.scans import Scan
from qualia_runners.tracking import tracks
from qualia_runners.tracking.scan_history import ScanHistory
from qualia_runners.tracking.segments import Records, beams_in_frame, split

MIN_PERIOD_NS = 60 * NS_PER_MS  # a faster lidar's other scans would add cost, and little else
MAX_PERIOD_NS = NS_PER_S
MIN_BEAMS = 10


class Tracker:
    def __init__(self) -> None:
        self._history = ScanHistory()
        self._tracks = np.empty(0, tracks.TRACK)
        self._stamp_ns: int | None = None
        self._next_id = 0

    @property
    def is_aligned(self) -> bool:
        """False if the walls seemed to move, which means that the last pose was wrong."""
        return self._history.is_aligned

    @property
    def sees_motion(self) -> bool:
        """Whether any track is confirmed, or has good evidence so far."""
        return tracks.any_moves(self._tracks)

    def is_due(self, scan: Scan) -> bool:
        """Whether `update` would use this scan."""
        if len(scan.ranges) < MIN_BEAMS:
            return False
        last_ns = self._stamp_ns
        return last_ns is None or not -MAX_PERIOD_NS < scan.stamp_ns - last_ns < MIN_PERIOD_NS

    def update(
        self, scan: Scan, frame_from_base: Pose2, motion: Pose2, *, is_matched: bool
    ) -> None:
        """`motion` is the base's since the lidar's last scan, and so about that during this one.

        Unless the pose `is_matched` with the earlier ones, their scans are no evidence.
        """
        if not self.is_due(scan):
            return
        dt = self._advance(scan.stamp_ns)
        if not is_matched:
            self._history = ScanHistory()
            self._tracks = self._tracks[self._tracks["confirmed"] > 0]

        # 1. Split the scan into legs, bodies and walls.
        beams = beams_in_frame(scan, frame_from_base)
        points, segments = split(beams)

        # 2. Compare them with the free space of recent scans.
        self._history.add(beams, motion)
        self._history.label(points, segments)

        # 3. Predict the tracks, associate the segments with them, and correct them.
        known, lidar = self._tracks, beams.lidar
        tracks.predict(known, dt)
        matches = tracks.associate(known, segments, lidar)
        vacated = self._history.vacated(np.column_stack((known["trail"], known["position"])))
        tracks.correct(known, matches, segments, points, vacated, lidar, dt)
        tracks.confirm(known)
        self._history.mark_moving(known)

        # 4. End old tracks, and start new ones.
        self._tracks, self._next_id = tracks.renew(
            known, matches, segments, points, lidar, self._next_id
        )

    def confirmed(self, stamp_ns: int) -> Records:
        """The tracks of things that move, predicted to the time of a recent scan."""
        moving: Records = self._tracks[self._tracks["confirmed"] > 0]
        if ahead_s := self._ahead_s(stamp_ns):
            tracks.predict(moving, ahead_s)
        return moving

    def without_moving(self, scan: Scan, frame_from_base: Pose2) -> Scan:
        """A recent scan, with a negative range for each hit on something that moves."""
        beams = beams_in_frame(scan, frame_from_base)
        erased = tracks.erase_hits(self._tracks, beams, self._ahead_s(scan.stamp_ns))
        return replace(scan, ranges=beams.ranges) if erased else scan

    def _ahead_s(self, stamp_ns: int) -> float:
        return 0.0 if self._stamp_ns is None else (stamp_ns - self._stamp_ns) / NS_PER_S

    def _advance(self, stamp_ns: int) -> float:
        """The time since the last scan. A long gap ends every track."""
        dt, self._stamp_ns = self._ahead_s(stamp_ns), stamp_ns
        if 0 < dt * NS_PER_S <= MAX_PERIOD_NS:
            return dt
        self._history, self._tracks = ScanHistory(), self._tracks[:0]
        return 0.0
