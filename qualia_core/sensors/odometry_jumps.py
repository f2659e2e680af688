"""Tells a leap of the odometry's frame, as when a base reboots, from motion."""

import math

from qualia_core.geometry.pose import NS_PER_S, Pose2

FASTEST_MPS, SLACK_M = 3.0, 0.5
MAX_STEP_M = 30.0
RESTARTED, UNLIKELY_STEP = 0.3, 0.3  # metres plus radians


def is_jump(before: Pose2, after: Pose2, elapsed_ns: int | None) -> bool:
    """A step too long for its time, or a long one that ends where a rebooted base begins."""
    reach_m = MAX_STEP_M
    if elapsed_ns is not None and elapsed_ns > 0:
        reach_m = min(reach_m, SLACK_M + FASTEST_MPS * elapsed_ns / NS_PER_S)
    step = before.inverse() @ after
    restarted = _size(after) < RESTARTED and _size(step) > UNLIKELY_STEP + 2 * _size(after)
    return restarted or math.hypot(step.x, step.y) > reach_m


def _size(pose: Pose2) -> float:
    return math.hypot(pose.x, pose.y) + abs(pose.yaw)
