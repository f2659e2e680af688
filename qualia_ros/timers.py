"""Timers on the steady clock. rclpy's timers stall when the wall clock steps back."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

MAX_DELAY_S = 0.1


@dataclass(eq=False)
class _Timer:
    period_s: float
    callback: Callable[[], object]
    due_s: float

    @property
    def latest_s(self) -> float:
        """Timer coalescing: it may run this late, to share a wake-up with other work."""
        return self.due_s + min(self.period_s / 2, MAX_DELAY_S)


class Timers:
    def __init__(self) -> None:
        self._timers: list[_Timer] = []
        self._due_s = self.latest_s = 0.0
        """When `run_due` must next be called."""

    def add(self, period_s: float, callback: Callable[[], object]) -> Callable[[], None]:
        """It is first due now. Returns a function that cancels it."""
        timer = _Timer(period_s, callback, time.monotonic())
        self._timers.append(timer)
        self._due_s = self.latest_s = 0.0
        return partial(self._timers.remove, timer)

    def run_due(self) -> None:
        if time.monotonic() < self._due_s:
            return
        for timer in self._timers.copy():
            if (now_s := time.monotonic()) >= timer.due_s:
                timer.due_s = max(timer.due_s + timer.period_s, now_s + timer.period_s / 2)
                timer.callback()
        self._due_s = min(timer.due_s for timer in self._timers)
        self.latest_s = min(timer.latest_s for timer in self._timers)
