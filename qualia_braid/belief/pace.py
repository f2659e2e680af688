"""The pace gate: holds results back while belief is late, up to a timeout."""

from collections.abc import Callable
from typing import Generic, Literal, TypeVar

from qualia_braid.belief.arena import BeliefClock
from qualia_core.geometry.pose import NS_PER_MS, NS_PER_S

Result = TypeVar("Result")

STALE_FACTOR = 8
WARNING_INTERVAL_NS = 5 * NS_PER_S


def state_at(lag_ms: int, pace_ms: int) -> Literal["off", "fresh", "holding", "stale"]:
    if not pace_ms:
        return "off"
    if lag_ms < pace_ms:
        return "fresh"
    return "holding" if lag_ms < STALE_FACTOR * pace_ms else "stale"


class PaceGate(Generic[Result]):
    """Buffers the newest result, and never blocks. Times are on the steady clock."""

    def __init__(
        self, name: str, clock: BeliefClock, pace_ms: int, warn: Callable[[str], None]
    ) -> None:
        self._name = name
        self._clock = clock
        self._pace_ms = pace_ms
        self._warn = warn
        self._held: Result | None = None
        self._next_warning_ns = 0
        self.problem = ""
        """Why the last result was held or published stale. Cleared when belief is fresh again."""

    @property
    def is_holding(self) -> bool:
        return self._held is not None

    def offer(self, result: Result) -> None:
        self._held = result

    def release(self, now_ns: int) -> Result | None:
        """The result to publish now, if there is one and the gate is open."""
        if self._held is None and not self.problem:
            return None
        lag_ms = self._clock.age_ns(now_ns) // NS_PER_MS
        state = state_at(lag_ms, self._pace_ms)
        if state in ("off", "fresh"):
            self.problem = ""
        elif self._held is None:
            return None
        elif state == "holding":
            self.problem = f"belief pace: holding {self._name} at {lag_ms} ms"
            return None
        else:
            self.problem = f"belief pace: stale, publishing {self._name} at {lag_ms} ms"
            if now_ns >= self._next_warning_ns:
                self._next_warning_ns = now_ns + WARNING_INTERVAL_NS
                self._warn(self.problem)
        result, self._held = self._held, None
        return result
