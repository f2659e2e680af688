"""A node's health, based on its output."""

from collections import deque
from typing import Literal

from pydantic import AwareDatetime, BaseModel

from qualia_core.geometry.pose import NS_PER_S

Status = Literal["ok", "degraded", "stalled", "down"]
HEARTBEAT_S = 0.5
STALL_TIMEOUT_S = 3.0


class NodeHealth(BaseModel):
    status: Status
    reason: str = ""
    pid: int | None = None
    rate_hz: float | None = None
    """The recent output rate."""
    restarts: int = 0
    """How often it has been started again in this run."""
    restarted_at: AwareDatetime | None = None


class HealthTracker:
    """Reports a node as stalled when an input is not followed by an output within the timeout."""

    def __init__(self, timeout_s: float = STALL_TIMEOUT_S) -> None:
        self._timeout_s = timeout_s
        self._pending_since_ns: int | None = None
        self._outputs = 0
        self._counts: deque[tuple[int, int]] = deque(maxlen=5)

    def on_input(self, now_ns: int) -> None:
        if self._pending_since_ns is None:
            self._pending_since_ns = now_ns

    def on_output(self) -> None:
        self._pending_since_ns = None
        self._outputs += 1

    def rate_hz(self, now_ns: int) -> float | None:
        """The output rate over the last few calls. None before the first output."""
        self._counts.append((now_ns, self._outputs))
        then_ns, before = self._counts[0]
        if not self._outputs or now_ns == then_ns:
            return None
        return round((self._outputs - before) * NS_PER_S / (now_ns - then_ns), 1)

    def evaluate(self, problem: str, now_ns: int) -> NodeHealth:
        if self._pending_since_ns is not None:
            pending_s = (now_ns - self._pending_since_ns) / NS_PER_S
            if pending_s > self._timeout_s:
                reason = problem or f"has input, but no output for {pending_s:.0f} s"
                return NodeHealth(status="stalled", reason=reason)
        return NodeHealth(status="degraded" if problem else "ok", reason=problem)
