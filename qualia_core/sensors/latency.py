"""Estimates a topic's period, its latency and the time on its sender's clock."""

import math
from collections import deque
from statistics import median

from qualia_core.geometry.pose import NS_PER_S

MAX_ASSUMED_DELAY_S = 1.0
"""A constant offset between stamp and arrival counts as a delay up to this limit."""
MAX_EXCESS_S = 0.4
MIN_TIMEOUT_S = 0.3
MAX_PERIOD_S = 0.5
TIMEOUT_PERIODS = 2.2  # one message may be lost
MAX_CLOCK_DRIFT = 0.0005  # between two clocks, in seconds a second
MIN_STEP_BACK_S = 0.1
IN_SYNC_S = 0.1
MAX_DELAY_S = 10  # a larger sudden change means that the sender's clock was set


class Latency:
    """Of one topic. `now_ns` is a steady clock, and `ros_ns` the ROS time at the same moment.

    The fastest message so far is the baseline. Any excess over it is certainly a delay. The
    baseline's own age may be a delay or a clock offset, and is assumed to be a delay.
    """

    def __init__(self, *, shared_clock: bool = False) -> None:
        """With a `shared_clock`, as under simulated time, no stamp is really ahead of `now_ns`."""
        self._shared_clock = shared_clock
        self._periods_s: deque[float] = deque(maxlen=9)
        self._stamp_ns = 0
        self._age_s = 0.0
        self._inherited_ns: int | None = None
        self.arrived_ns: int | None = None
        self.baseline_ns: int | None = None
        """The minimum of arrival time minus stamp."""
        self.excess_s = 0.0
        self.period_s = 0.1

    def add(self, stamp_ns: int, now_ns: int, ros_ns: int) -> None:
        offset_ns = max(now_ns - stamp_ns, 0) if self._shared_clock else now_ns - stamp_ns
        age_s = (ros_ns - stamp_ns) / NS_PER_S
        baseline_ns = offset_ns if self.baseline_ns is None else self.baseline_ns
        inherited_ns, self._inherited_ns = self._inherited_ns, None
        if inherited_ns is not None and offset_ns - inherited_ns < MAX_DELAY_S * NS_PER_S:
            baseline_ns = min(baseline_ns, inherited_ns)
        if self.arrived_ns is not None:
            elapsed_ns, step_ns = now_ns - self.arrived_ns, stamp_ns - self._stamp_ns
            baseline_ns += round(MAX_CLOCK_DRIFT * elapsed_ns)
            if not stamp_ns or self._is_clock_step(step_ns / NS_PER_S, age_s):
                baseline_ns = offset_ns - round(self.excess_s * NS_PER_S)
            self._periods_s.append((step_ns if step_ns > 0 else elapsed_ns) / NS_PER_S)
            if len(self._periods_s) > 2:
                self.period_s = min(median(self._periods_s), MAX_PERIOD_S)
        self.baseline_ns = min(baseline_ns, offset_ns)
        self.excess_s = (offset_ns - self.baseline_ns) / NS_PER_S
        self._age_s = age_s
        self._stamp_ns, self.arrived_ns = stamp_ns, now_ns

    def _is_clock_step(self, step_s: float, age_s: float) -> bool:
        """Whether the stamp went back because a clock was set, and is not a resent old message."""
        with_ros_time = age_s - self._age_s < -step_s / 2 or (
            self._age_s < -IN_SYNC_S and abs(age_s) < 3 * IN_SYNC_S
        )
        return step_s < -MIN_STEP_BACK_S and (with_ros_time or step_s < -MAX_DELAY_S)

    def inherit(self, baseline_ns: int) -> None:
        """Continue from an earlier process's baseline, so that a restart hides no delay."""
        self._inherited_ns = baseline_ns

    def restart(self) -> None:
        """Reset the baseline, unless that hides a delay: the clocks may have been set meanwhile."""
        if abs(self._age_s) <= MAX_ASSUMED_DELAY_S:
            self.baseline_ns, self.excess_s = None, 0.0

    @property
    def delay_s(self) -> float:
        """The assumed upper bound on the newest message's delay."""
        return self.excess_s + min(abs(self._age_s - self.excess_s), MAX_ASSUMED_DELAY_S)

    @property
    def timeout_s(self) -> float:
        return max(MIN_TIMEOUT_S, TIMEOUT_PERIODS * self.period_s)

    @property
    def is_late(self) -> bool:
        return self.excess_s > MAX_EXCESS_S

    def silence_s(self, now_ns: int) -> float:
        return math.inf if self.arrived_ns is None else max(now_ns - self.arrived_ns, 0) / NS_PER_S

    def is_stale(self, now_ns: int) -> bool:
        return self.silence_s(now_ns) > self.timeout_s

    def sender_ns(self, now_ns: int, ros_ns: int) -> int:
        """The time on the sender's clock, never ahead of it. ROS time, if that is near enough."""
        if self.baseline_ns is None or not self._stamp_ns or self._shared_clock:
            return ros_ns
        sender_ns = now_ns - self.baseline_ns
        return ros_ns if 0 <= ros_ns - sender_ns < IN_SYNC_S * NS_PER_S else sender_ns
