"""Distinguishes a jump of the odometry frame, as when a base reboots, from motion."""

import math

from qualia_core.geometry.pose import NS_PER_S, Pose2

MAX_SPEED_MPS, MARGIN_M = 3.0, 0.5
MAX_STEP_M = 30.0
NEAR_ORIGIN, MIN_RESET_STEP = 0.3, 0.3  # metres plus radians


def is_jump(before: Pose2, after: Pose2, elapsed_ns: int | None) -> bool:
    """A step too long for its duration, or a long one that ends near the origin (a reboot)."""
    limit_m = MAX_STEP_M
    if elapsed_ns is not None and elapsed_ns > 0:
        limit_m = min(limit_m, MARGIN_M + MAX_SPEED_MPS * elapsed_ns / NS_PER_S)
    step = before.inverse() @ after
    restarted = _size(after) < NEAR_ORIGIN and _size(step) > MIN_RESET_STEP + 2 * _size(after)
    return restarted or math.hypot(step.x, step.y) > limit_m


def _size(pose: Pose2) -> float:
    return math.hypot(pose.x, pose.y) + abs(pose.yaw)
