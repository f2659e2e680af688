"""Stops the robot when `drive` cannot. Many bases keep their last velocity for seconds."""

from collections.abc import Callable

from qualia_braid.belief.arena import Arena
from qualia_core.geometry.pose import NS_PER_MS, Velocity

PERIOD_S = 0.05
SILENCE_NS = 250 * NS_PER_MS
ZEROS = 5


class CmdVelWatchdog:
    """Watches the ledger, where `drive` enters each command before it sends it."""

    def __init__(self, arena: Arena, drive_lives: Callable[[], object] = lambda: False) -> None:
        self._arena = arena
        self._drive_lives = drive_lives
        self._zeros_sent = 0

    def must_stop(self, now_ns: int, *, connected: bool = True) -> bool:
        """True once `drive` has fallen silent with the robot moving, until just after its death.

        A frozen one may be half-way through a command, and deliver it whenever it wakes. Zeros
        count only once we are `connected` to the base, since we may have just been restarted too.
        """
        row = self._arena.newest_row()
        if row is None or row.velocity == Velocity() or now_ns - row.decided_ns < SILENCE_NS:
            self._zeros_sent = 0
            return False
        self._zeros_sent = 0 if self._drive_lives() or not connected else self._zeros_sent + 1
        return self._zeros_sent <= ZEROS
