"""Timers on the steady clock. rclpy's timers stall when the wall clock steps back."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

MAX_DELAY_S = 0.1
_ROUNDING_S = 1e-6


@dataclass(eq=False)
class _Timer:
    period_s: float
    parked_s: float | None
    callback: Callable[[], object]
    due_s: float

    @property
    def latest_s(self) -> float:
        """Timer coalescing: it may run this late, to share a wake-up with other work."""
        return self.due_s + min(self.period_s / 2, MAX_DELAY_S)


class Timers:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._timers: list[_Timer] = []
        self._slow_s = 0.0
        self._due_s = self.latest_s = 0.0
        """When `run_due` must next be called."""

    def add(
        self, period_s: float, callback: Callable[[], object], parked_s: float | None = None
    ) -> Callable[[], None]:
        """It is first due now. Returns a function that cancels it."""
        timer = _Timer(period_s, parked_s, callback, self._clock())
        self._timers.append(timer)
        self._due_s = self.latest_s = 0.0
        return partial(self._timers.remove, timer)

    def slow_down(self, period_s: float) -> None:
        """Run each at its `parked_s`, or else no faster than this.

        Those that slow down are due now. From then on, timers fall due at whole multiples of their
        periods, and so share their wake-ups.
        """
        self._slow_s = period_s
        self._make_slowed_due()

    def speed_up(self) -> None:
        """Those that were slowed down are due now."""
        self._make_slowed_due()
        self._slow_s = 0.0

    def _make_slowed_due(self) -> None:
        for timer in self._timers:
            if self._period_s(timer) > timer.period_s:
                timer.due_s = min(timer.due_s, self._clock())
        self._due_s = self.latest_s = 0.0

    def run_due(self) -> None:
        if self._clock() < self._due_s:
            return
        for timer in self._timers.copy():
            now_s, period_s = self._clock(), self._period_s(timer)
            if now_s + _ROUNDING_S >= timer.due_s and timer in self._timers:  # or just cancelled
                timer.due_s = max(timer.due_s + period_s, now_s + period_s / 2)
                if self._slow_s:
                    timer.due_s = (math.floor((now_s + 2 * _ROUNDING_S) / period_s) + 1) * period_s
                timer.callback()
        self._due_s = min(timer.due_s for timer in self._timers)
        self.latest_s = self._due_s if self._slow_s else min(t.latest_s for t in self._timers)

    def _period_s(self, timer: _Timer) -> float:
        if self._slow_s and timer.parked_s:
            return timer.parked_s
        return max(timer.period_s, self._slow_s)
