"""Detects the same faults without the model, by comparing scan matching with wheel odometry."""

from collections import deque

from qualia_core.geometry.pose import NS_PER_MS, NS_PER_S, Pose2
from qualia_jepa_runtime.model.features import LEVER_M, is_driving, motion_m

CONSISTENT, UNKNOWN = "well", "unknown"  # published in `ModelTick.geometry`
JUMP_M = 0.5  # see `motion_m`
SPAN_NS = 500 * NS_PER_MS
STALE_NS = 2 * NS_PER_S


def achieved_fraction(odometry: Pose2, matched: Pose2) -> float:
    """The matched motion, projected on the odometry's, as a fraction of it."""
    along = (
        odometry.x * matched.x + odometry.y * matched.y + LEVER_M**2 * odometry.yaw * matched.yaw
    )
    return along / motion_m(odometry) ** 2


def verdict_on(odometry: Pose2, matched: Pose2) -> str:
    if motion_m(odometry.inverse() @ matched) > JUMP_M:
        return "kidnapped"
    if not is_driving(odometry):
        return CONSISTENT
    fraction = achieved_fraction(odometry, matched)
    return "stuck" if fraction < 0.25 else "slipping" if fraction < 0.7 else CONSISTENT


class ScanMatchCheck:
    """Pairs the `pose` node's poses with odometry by stamp, since they arrive at another rate."""

    def __init__(self) -> None:
        self.lost = False
        self._odometry: deque[tuple[int, Pose2]] = deque(maxlen=100)
        self._matched: deque[tuple[int, Pose2]] = deque(maxlen=100)

    def on_odometry(self, stamp_ns: int, odom_from_base: Pose2) -> None:
        self._odometry.append((stamp_ns, odom_from_base))

    def on_pose(self, stamp_ns: int, map_from_base: Pose2) -> None:
        self._matched.append((stamp_ns, map_from_base))

    def verdict(self, now_ns: int) -> str:
        if self.lost:
            return "kidnapped"
        odometry, matched = dict(self._odometry), dict(self._matched)
        stamps = (stamp for stamp in reversed(matched) if stamp in odometry)
        if (end := next(stamps, None)) is not None and abs(now_ns - end) <= STALE_NS:
            for start in stamps:
                if end - start >= SPAN_NS:
                    return verdict_on(
                        *(by[start].inverse() @ by[end] for by in (odometry, matched))
                    )
        return UNKNOWN
