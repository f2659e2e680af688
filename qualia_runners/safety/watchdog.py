"""The `cmd_vel` watchdog stops the robot when `drive` cannot. Many bases have no timeout."""

from collections.abc import Callable

from qualia_braid.belief.arena import Arena
from qualia_core.geometry.pose import NS_PER_MS, REST

PERIOD_S = 0.05
CMD_TIMEOUT_NS = 250 * NS_PER_MS
ZEROS = 5


class CmdVelWatchdog:
    """Watches the ledger, where `drive` records each command before it sends it."""

    def __init__(self, arena: Arena, drive_is_alive: Callable[[], object] = lambda: False) -> None:
        self._arena = arena
        self._drive_is_alive = drive_is_alive
        self._zeros_sent = 0

    def must_stop(self, now_ns: int, *, connected: bool = True) -> bool:
        """True from when `drive` times out with the robot moving, until just after it has exited.

        A frozen `drive` may be half-way through a command, and send it when it resumes. Zeros count
        only once `connected` to the base, since this process may have just been restarted too.
        """
        row = self._arena.newest_row()
        if row is None or row.velocity == REST or now_ns - row.decided_ns < CMD_TIMEOUT_NS:
            self._zeros_sent = 0
            return False
        self._zeros_sent = 0 if self._drive_is_alive() or not connected else self._zeros_sent + 1
        return self._zeros_sent <= ZEROS
