"""The guard's loop: it decides at a steady 20 Hz. Between ticks, a scan can only slow the robot."""

from collections import deque
from collections.abc import Callable

import numpy as np

from qualia_core.geometry.pose import NS_PER_MS, NS_PER_S, REST
from qualia_core.sensors.pipeline import SensorPipeline
from qualia_core.sensors.readings import RawCloud, RawScan, Reading
from qualia_core.settings import Settings
from qualia_runners.obstacles.report import NearObstacles
from qualia_runners.safety.guard import Decision, Guard

PERIOD_NS = 50 * NS_PER_MS
MAX_GAP_NS = 200 * NS_PER_MS
RECENT_TICKS = 10  # together they may take twice their nominal time
RECHECK_M = 1.0  # a further obstacle from a listed source can wait for the tick
CHECK_GAP_NS = 20 * NS_PER_MS  # a scan this soon before a tick is checked by that tick


class DriveLoop:
    """Give it every reading, and call `tick` whenever `due_ns` has come."""

    def __init__(self, settings: Settings, send: Callable[[Decision], None]) -> None:
        self.guard = Guard(settings)
        self.pipeline = SensorPipeline(settings)
        self.decision = Decision(None, None, teleop=False)
        self.belief_lag_ms = 0.0
        self.due_ns = 0
        self._send = send
        self._simulated = settings.ros.use_sim_time
        self._ticks_ns: deque[int] = deque(maxlen=RECENT_TICKS + 1)

    def on_reading(self, reading: Reading, now_ns: int, ros_ns: int) -> None:
        if isinstance(reading, RawScan | RawCloud):
            if observation := self.pipeline.latest(reading):
                self.guard.on_scan(observation, now_ns, ros_ns)
                self._recheck(now_ns)
            return
        before = self.pipeline.odometry
        self.pipeline.add(reading)
        if (odometry := self.pipeline.odometry) and odometry is not before:
            self.guard.on_odometry(odometry, now_ns, ros_ns)

    def on_obstacles(self, report: NearObstacles, now_ns: int) -> None:
        """Like a scan, it can only slow the robot until the next tick."""
        self.guard.perception.sources.on_report(report, now_ns)
        if report.problem or (np.abs(report.points) < RECHECK_M).all(axis=1).any():
            self._recheck(now_ns)

    def excuse(self, pause_ns: int, now_ns: int) -> None:
        """The next tick was put off on purpose, by up to this long. Any more is an overrun."""
        if ticks_ns := self._ticks_ns:
            pause_ns = min(pause_ns, max(now_ns - ticks_ns[-1] - PERIOD_NS, 0))
            self._ticks_ns = deque((ns + pause_ns for ns in ticks_ns), ticks_ns.maxlen)

    def tick(self, now_ns: int) -> None:
        if self._has_overrun(now_ns):
            self.guard.on_overrun(now_ns)
        self.guard.sensor_fault = self.pipeline.fault
        self.due_ns = min(max(self.due_ns + PERIOD_NS, now_ns + PERIOD_NS // 2), now_ns + PERIOD_NS)
        self.decision = self.guard.decide(now_ns, self.belief_lag_ms)
        self._send(self.decision)

    def _recheck(self, now_ns: int) -> None:
        moving = self.decision.velocity not in (None, REST)
        if moving and self.due_ns - now_ns > CHECK_GAP_NS:
            decision = self.guard.decide(now_ns, self.belief_lag_ms, steer=False)
            if decision.velocity != self.decision.velocity:
                self.decision = decision
                self._send(decision)

    def _has_overrun(self, now_ns: int) -> bool:
        ticks_ns = self._ticks_ns
        ticks_ns.append(now_ns)
        gap_ns = now_ns - ticks_ns[-2] if len(ticks_ns) > 1 else 0
        if self._simulated:  # simulated time advances in jumps
            return gap_ns > self.guard.perception.scans.timeout_s * NS_PER_S
        return gap_ns > MAX_GAP_NS or now_ns - ticks_ns[0] > 2 * RECENT_TICKS * PERIOD_NS
