"""What `drive_status` and the node's health report, and how often."""

import math
from dataclasses import replace

from qualia_core.geometry.pose import NS_PER_MS, NS_PER_S, REST
from qualia_runners.safety.guard import Decision
from qualia_runners.safety.reasons import GuardReason

PERIOD_NS, IDLE_PERIOD_NS = 90 * NS_PER_MS, NS_PER_S
MAX_SIDEWAYS_MPS, SIDEWAYS_REPORT_NS = 0.01, 2 * NS_PER_S
HEALTHY_REASONS = (
    None,
    GuardReason.OBSTACLE,
    GuardReason.SLOWED_BLIND_REAR,
    GuardReason.SLOWED_CLIFF_SENSORS,
    GuardReason.SLOW_ZONE,
    GuardReason.DISARMED,
)


class StatusReporter:
    """Times are on the steady clock."""

    def __init__(self) -> None:
        self._summary: tuple[object, ...] = ()
        self._published_ns = self._sideways_ns = -math.inf

    def on_sideways(self, speed_mps: float, now_ns: int) -> bool:
        """Take a command's `linear.y`. Returns whether to log a warning: once for each burst."""
        if not abs(speed_mps) > MAX_SIDEWAYS_MPS:
            return False
        before_ns, self._sideways_ns = self._sideways_ns, now_ns
        return now_ns - before_ns > SIDEWAYS_REPORT_NS

    def problem(self, decision: Decision, now_ns: int) -> str:
        status = self._status(decision, now_ns)
        return "" if status.code in HEALTHY_REASONS else status.reason

    def due(self, decision: Decision, now_ns: int, *, armed: bool) -> Decision | None:
        """The status to publish, at each change and otherwise at a limited rate."""
        status, at_rest = self._status(decision, now_ns), decision.velocity in (None, REST)
        summary = status.code, status.detail, armed, status.teleop, at_rest
        period_ns = IDLE_PERIOD_NS if decision.velocity is None else PERIOD_NS
        if summary == self._summary and now_ns - self._published_ns <= period_ns:
            return None
        self._summary, self._published_ns = summary, now_ns
        return status

    def _status(self, decision: Decision, now_ns: int) -> Decision:
        if not decision.code and now_ns - self._sideways_ns < SIDEWAYS_REPORT_NS:
            return replace(decision, code=GuardReason.SIDEWAYS_IGNORED)
        return decision
