"""Detects a robot that makes no progress."""

from qualia_core.geometry.pose import Pose2, wrap

MOVED_M, TURNED_RAD, PROGRESS_M = 0.1, 0.2, 0.15
STILL_TIMEOUT_S = 4.5
PROGRESS_TIMEOUT_S = 4.0  # beyond the time that turning round takes


class ProgressChecker:
    def __init__(self, pose: Pose2, now_s: float, turning_s: float) -> None:
        self.turning_s = turning_s
        self.reset(pose, now_s)

    def reset(self, pose: Pose2, now_s: float) -> None:
        self._anchor, self._advanced_m = pose, 0.0
        self._now_s = self._moved_s = self._progress_s = now_s

    def update(self, pose: Pose2, now_s: float, advanced_m: float) -> None:
        """`advanced_m` is the progress along the path since the last call."""
        self._now_s, self._advanced_m = now_s, self._advanced_m + advanced_m
        if self._advanced_m > PROGRESS_M:
            self.reset(pose, now_s)
        anchor = self._anchor
        if anchor.distance_m(pose) > MOVED_M or abs(wrap(pose.yaw - anchor.yaw)) > TURNED_RAD:
            self._anchor, self._moved_s = pose, now_s

    @property
    def still_s(self) -> float:
        """For how long the robot has neither moved nor turned."""
        return self._now_s - self._moved_s

    @property
    def is_stuck(self) -> bool:
        limit_s = self.turning_s + PROGRESS_TIMEOUT_S
        return self.still_s > STILL_TIMEOUT_S or self._now_s - self._progress_s > limit_s
