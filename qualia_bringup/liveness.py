"""Distinguishes a frozen node from a busy one, for both launchers."""

from pathlib import Path

from qualia_core.state.run import Run

POLL_S = 0.1
FROZEN_S, HUNG_S = 4.0, 60.0


class LivenessMonitor:
    """Monitors one process of a node. Call `is_frozen` every `POLL_S`."""

    def __init__(self, run: Run, node: str) -> None:
        self._run, self._node = run, node
        self._heartbeat, self._ticks = "", 0
        self._quiet_polls = self._idle_polls = 0

    def is_frozen(self, pid: int) -> bool:
        """No heartbeat for `FROZEN_S` with an idle main thread, or none at all for `HUNG_S`.

        It counts polls, not seconds, so that suspending the whole stack kills no node.
        """
        heartbeat = self._run.heartbeat_of(self._node)
        if heartbeat != self._heartbeat:
            self._heartbeat, self._quiet_polls, self._idle_polls = heartbeat, 0, 0
            return False
        # psutil reads a thread's CPU time only with all the others', at ten times the cost.
        state, *fields = Path(f"/proc/{pid}/task/{pid}/stat").read_text().rpartition(")")[2].split()
        ticks, self._ticks = self._ticks, int(fields[10]) + int(fields[11])
        # A starting node may be compiling, or waiting for another node to. "T" is suspended.
        starting = not heartbeat and state != "T"
        self._quiet_polls += not starting
        idle = not starting and state not in "RD" and ticks == self._ticks
        self._idle_polls = self._idle_polls + 1 if idle else 0
        return self._idle_polls * POLL_S > FROZEN_S or self._quiet_polls * POLL_S > HUNG_S
