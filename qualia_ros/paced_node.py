"""A node whose results pass through the pace gate."""

import math
import time
from abc import ABC, abstractmethod
from typing import Generic

from qualia_braid.belief.arena import Arena, BeliefClock
from qualia_braid.belief.pace import STALE_FACTOR, PaceGate, Result
from qualia_core.state.run import Run
from qualia_core.storage.shared_memory import attach
from qualia_ros.health import STALL_TIMEOUT_S, HealthTracker
from qualia_ros.stack_node import StackNode

HOLDING_POLL_S = 0.01


class PacedNode(StackNode, ABC, Generic[Result]):
    def __init__(self, name: str, run: Run) -> None:
        super().__init__(name, run)
        pace_ms = self.settings.belief.pace_ms
        clock = BeliefClock(Arena(attach(run.shm_name)), time.monotonic_ns())
        self.gate: PaceGate[Result] = PaceGate(name, clock, pace_ms, self.warn)
        max_hold_s = STALE_FACTOR * pace_ms / 1000  # holding a result is not a stall
        self.health_tracker = HealthTracker(STALL_TIMEOUT_S + max_hold_s)

    @abstractmethod
    def publish(self, result: Result) -> None:
        """Called with each result that the gate lets through."""

    def offer(self, result: Result) -> None:
        self.gate.offer(result)
        self._release()

    def step(self) -> None:
        # A commit to the arena wakes no executor, so poll while a result is held.
        self.spin_once(HOLDING_POLL_S if self.gate.is_holding else math.inf)
        self._release()

    def _release(self) -> None:
        if (result := self.gate.release(time.monotonic_ns())) is not None:
            self.publish(result)
            self.health_tracker.on_output()
