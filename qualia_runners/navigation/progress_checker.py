"""Detects a robot that makes no progress."""

from qualia_core.geometry.pose import REST, Pose2, Velocity, wrap

PROGRESS_M, PROGRESS_RAD = 0.15, 0.2
PUSHING_TIMEOUT_S = 4.5  # commanded to move, and not moving
WAITING_TIMEOUT_S = 4.0  # in one spot, beyond the time that turning round takes


class ProgressChecker:
    def __init__(self, pose: Pose2, now_s: float, turning_s: float) -> None:
        self._anchor, self._moved_s, self._pushing_since_s = pose, now_s, now_s
        self._yaw = pose.yaw
        self._limit_s = turning_s + WAITING_TIMEOUT_S

    def is_stuck(self, pose: Pose2, now_s: float, command: Velocity) -> bool:
        if self._anchor.distance_m(pose) > PROGRESS_M:
            self._anchor, self._moved_s, self._pushing_since_s = pose, now_s, now_s
        turning = not command.linear_mps and abs(wrap(pose.yaw - self._yaw)) > PROGRESS_RAD
        if turning or command == REST:
            self._yaw, self._pushing_since_s = pose.yaw, now_s
        is_pushing = now_s - self._pushing_since_s > PUSHING_TIMEOUT_S
        return is_pushing or now_s - self._moved_s > self._limit_s
