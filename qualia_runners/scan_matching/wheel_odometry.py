"""Turns odometry into steps, and learns from scan matching how far to believe them."""

import math

from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.odometry_jumps import is_jump
from qualia_core.sensors.scans import Observation

MEMORY_M = 100.0
GLITCH_M = 0.1


class WheelOdometry:
    def __init__(self, odom_from_base: Pose2 | None = None) -> None:
        self._odom_from_base = odom_from_base
        self._stamp_ns: int | None = None
        self._said_m = self._found_m = 1.0
        self._variance = 0.0

    @property
    def scale(self) -> float:
        """The distance really driven for each metre that odometry reports."""
        return min(max(self._found_m / self._said_m, 0.8), 1.25)

    @property
    def error(self) -> float:
        """The standard deviation of `scale`."""
        return 0.005 + 0.05 / math.sqrt(self._said_m) + math.sqrt(self._variance) / 2

    @property
    def are_heard(self) -> bool:
        """Whether the last scan came with odometry, even if that leapt."""
        return self._odom_from_base is not None

    def tolerance_m(self, step: Pose2) -> float:
        """How wrong a step could plausibly be."""
        return 0.015 + 3 * self.error * math.hypot(step.x, step.y) + 4 * math.sqrt(self._variance)

    def step(self, observation: Observation) -> Pose2 | None:
        """The motion since the last call, if odometry can tell."""
        before, odom_from_base = self._odom_from_base, observation.odom_from_base
        then_ns, self._stamp_ns = self._stamp_ns, observation.scan.stamp_ns
        elapsed_ns = None if then_ns is None else self._stamp_ns - then_ns
        if odom_from_base is None or not all(map(math.isfinite, odom_from_base)):
            self._odom_from_base = None
            return None
        self._odom_from_base = odom_from_base
        if before is None or is_jump(before, odom_from_base, elapsed_ns):
            return None
        x, y, yaw = before.inverse() @ odom_from_base
        return Pose2(x * self.scale, y * self.scale, yaw)

    def learn(self, step: Pose2, found: Pose2) -> None:
        """Compare a step with what a firm match found."""
        length_m = math.hypot(step.x, step.y)
        if max(length_m, math.hypot(found.x, found.y)) < 0.01:
            return
        miss_m = step.distance_m(found)
        self._variance += 0.02 * (min(miss_m, 3 * GLITCH_M) ** 2 - self._variance)
        if miss_m < GLITCH_M and length_m > 0.01:
            kept, scale = math.exp(-length_m / MEMORY_M), self.scale
            self._said_m = kept * self._said_m + length_m / scale
            self._found_m = kept * self._found_m + (found.x * step.x + found.y * step.y) / length_m
