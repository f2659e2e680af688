"""Sends each command to the base and records it in the ledger. A halt overrides every command."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Protocol

from qualia_braid.belief.arena import Arena, LedgerRow
from qualia_core.geometry.pose import REST, Velocity


class Base(Protocol):
    connected: bool
    """Whether the base has been discovered, so that a command can reach it."""

    def send(self, velocity: Velocity) -> None: ...


class CommandOutput:
    """`halt` and `defer` may be called from another thread, while a decision is being made."""

    def __init__(self, arena: Arena, base: Base, steady_ns: Callable[[], int]) -> None:
        self._arena, self._base, self._steady_ns = arena, base, steady_ns
        self._lock = threading.Lock()
        self._deferred: deque[Callable[[], object]] = deque()
        self._halted = False
        row = arena.newest_row()
        self.moving = bool(row and row.velocity != REST)
        """The base may be moving on a command of ours, or of the `drive` before us."""

    def halt(self, update_guard: Callable[[], object]) -> None:
        """Send zero now, and nothing else until `run_deferred` has called `update_guard`."""
        with self._lock:
            self._deferred.append(update_guard)
            self._halted = True
            if self.moving:
                self._send(REST)

    def defer(self, update_guard: Callable[[], object]) -> None:
        self._deferred.append(update_guard)

    def run_deferred(self) -> None:
        """Call it before each decision."""
        with self._lock:
            while self._deferred:
                self._deferred.popleft()()
            self._halted = False

    def send(self, velocity: Velocity | None) -> None:
        with self._lock:
            self._send(REST if self._halted and velocity else velocity)

    def _send(self, velocity: Velocity | None) -> None:
        row = LedgerRow(self._arena.newest_commit_ns() or 0, self._steady_ns(), velocity or REST)
        # Record motion before sending it, so that the watchdog acts if this process dies between.
        if row.velocity != REST:
            self._arena.append_row(row)
            self.moving = True
        if velocity is not None:
            self._base.send(velocity)
        if row.velocity == REST and (not self.moving or (velocity and self._base.connected)):
            self._arena.append_row(row)
            self.moving = False
