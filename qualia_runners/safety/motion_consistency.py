"""Checks that two estimates of the robot's motion agree, such as odometry and scan matching."""

from collections import defaultdict

from qualia_core.geometry.pose import NS_PER_S, Pose2, Velocity
from qualia_runners.safety.reasons import GuardReason

SPANS = (0.4, 1.2)  # metres and radians
TOLERANCE = 0.6
PAUSE_FAILURES, HALT_FAILURES = 2, 4
PAUSE_NS = 5 * NS_PER_S  # long enough that the retry is the navigator's recovery
STEERING_RADPS = 0.3  # a base that drives well may still ignore a gentler correction than this


class MotionConsistency:
    """Compares the two each time that either reports a full span of travel, or of rotation.

    Counting by motion, not by time, catches a dead band at any speed. One bad span is a wheel
    slipping or a loop closing, so what matters is how many come in a row.
    """

    def __init__(self) -> None:
        self._sums = [(0.0, 0.0), (0.0, 0.0)]
        self._failures = [0, 0]

    @property
    def failures(self) -> int:
        return max(self._failures)

    def add(self, one: Pose2, other: Pose2) -> bool:
        """Add each estimate of one short step. Returns whether that ended a bad span."""
        failed = False
        for axis, step in enumerate(((one.x, other.x), (one.yaw, other.yaw))):
            a, b = self._sums[axis][0] + step[0], self._sums[axis][1] + step[1]
            if (larger := max(abs(a), abs(b))) >= SPANS[axis]:
                bad = abs(a - b) > TOLERANCE * larger
                self._failures[axis] = self._failures[axis] + 1 if bad else 0
                failed |= bad
                a = b = 0.0
            self._sums[axis] = a, b
        return failed


class OdometryCheck:
    """Pauses the robot when two estimates keep disagreeing; faults if the retry fails too."""

    def __init__(self) -> None:
        self._checks: dict[GuardReason, MotionConsistency] = defaultdict(MotionConsistency)
        self._pause_reason: GuardReason | None = None
        self._pause_until_ns = 0
        self.fault: GuardReason | None = None

    def pause_reason(self, now_ns: int) -> GuardReason | None:
        """Why no mission may drive now, if none may."""
        return self.fault or (self._pause_reason if now_ns < self._pause_until_ns else None)

    def against_command(
        self, sent: Velocity, elapsed_s: float, measured: Pose2, now_ns: int
    ) -> None:
        commanded = sent.over(elapsed_s)
        if sent.linear_mps and abs(sent.angular_radps) < STEERING_RADPS:
            commanded = commanded._replace(yaw=measured.yaw)
        if sent.angular_radps and not sent.linear_mps:
            self._compare(GuardReason.CANNOT_SPIN, commanded, measured._replace(x=0.0), now_ns)
        else:
            self._compare(GuardReason.ODOM_COMMAND_MISMATCH, commanded, measured, now_ns)

    def against_scans(self, matched: Pose2, measured: Pose2, now_ns: int) -> None:
        self._compare(GuardReason.ODOM_SCAN_MISMATCH, matched, measured, now_ns)

    def _compare(self, reason: GuardReason, one: Pose2, other: Pose2, now_ns: int) -> None:
        check = self._checks[reason]
        if check.add(one, other) and not self.fault:
            if check.failures >= HALT_FAILURES:
                self.fault = reason
            elif check.failures == PAUSE_FAILURES:
                self._pause_reason, self._pause_until_ns = reason, now_ns + PAUSE_NS
