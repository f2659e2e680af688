"""Tells a frozen node from a busy one, for both launchers."""

from pathlib import Path

from qualia_core.state.run import Run

POLL_S = 0.1
FROZEN_S, HUNG_S = 4.0, 60.0


class LivenessMonitor:
    """Over one process of a node. Ask it every `POLL_S`."""

    def __init__(self, run: Run, node: str) -> None:
        self._run, self._node = run, node
        self._pulse, self._ticks = "", 0
        self._quiet_polls = self._idle_polls = 0

    def is_frozen(self, pid: int) -> bool:
        """No pulse, and its main thread neither works nor waits for the disk; or none for long.

        Counting polls, not seconds, spares the nodes when the whole stack was suspended.
        """
        pulse = self._run.heartbeat_of(self._node)
        if pulse != self._pulse:
            self._pulse, self._quiet_polls, self._idle_polls = pulse, 0, 0
            return False
        state, *fields = Path(f"/proc/{pid}/task/{pid}/stat").read_text().rpartition(")")[2].split()
        ticks, self._ticks = self._ticks, int(fields[10]) + int(fields[11])
        starting = not pulse and state != "T"  # it may be compiling, or waiting for another that is
        self._quiet_polls += not starting
        idle = not starting and state not in "RD" and ticks == self._ticks
        self._idle_polls = self._idle_polls + 1 if idle else 0
        return self._idle_polls * POLL_S > FROZEN_S or self._quiet_polls * POLL_S > HUNG_S
