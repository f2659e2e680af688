"""Distinguishes a frozen node from a busy one, for both launchers."""

from pathlib import Path

from qualia_core.state.run import Run

POLL_S, POLLS_A_CHECK = 0.1, 5
CHECK_S = POLLS_A_CHECK * POLL_S
FROZEN_S, HUNG_S = 4.0, 60.0
USUAL_GAP_S = 1.0  # between the heartbeats of a node that dozes


class LivenessMonitor:
    """Monitors one process of a node. Call `is_frozen` every `POLL_S`."""

    def __init__(self, run: Run, node: str) -> None:
        self._run, self._node = run, node
        self._heartbeat, self._ticks, self._polls = "", 0, 0
        self._quiet_s = self._idle_s = 0.0

    def is_frozen(self, pid: int) -> bool:
        """No heartbeat for `FROZEN_S` with an idle main thread, or none at all for `HUNG_S`.

        It counts polls, not seconds, so that suspending the whole stack kills no node.
        """
        self._polls += 1
        if self._polls % POLLS_A_CHECK:
            return False
        heartbeat = self._run.heartbeat_of(self._node)
        if heartbeat != self._heartbeat:
            self._heartbeat, self._quiet_s, self._idle_s = heartbeat, 0.0, 0.0
            return False
        self._quiet_s += CHECK_S
        if self._quiet_s < USUAL_GAP_S:
            return False
        # psutil reads a thread's CPU time only with all the others', at ten times the cost.
        state, *fields = Path(f"/proc/{pid}/task/{pid}/stat").read_text().rpartition(")")[2].split()
        ticks, self._ticks = self._ticks, int(fields[10]) + int(fields[11])
        # A starting node may be compiling, or waiting for another node to. "T" is suspended.
        if not heartbeat and state != "T":
            self._quiet_s = self._idle_s = 0.0
        is_idle = state not in "RD" and ticks == self._ticks and self._quiet_s > USUAL_GAP_S
        self._idle_s = self._idle_s + CHECK_S if is_idle else 0.0
        return self._idle_s >= FROZEN_S - USUAL_GAP_S or self._quiet_s > HUNG_S
