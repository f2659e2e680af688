"""Decides which audit runs by itself, and when: one at a time, in a child process."""

import math
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import closing

from qualia_arena_recorder.audit.verdicts import MissionKey, stored_verdicts, went_wrong
from qualia_braid.events import Event, EvidenceSealed, MissionClosed
from qualia_core.state.home import Home
from qualia_runners.missions.store import MissionStore

WORKER = (sys.executable, "-m", "qualia_arena_recorder.audit.worker")
LOOK_BACK = 200  # missions. Older ones are audited when someone asks
BURST, REFILL_S = 5, 60.0  # a token bucket, for a flood of failures
MAX_REQUESTS = 8
DEADLINE_S = 1800.0
RETRY_S, MAX_TRIES = 300.0, 3
FIRST_REVIEW_S, REVIEW_PERIOD_S = 600.0, 3600.0
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class AuditScheduler:
    """What is due is read from the stores, so a restart or a power cut loses nothing.

    Any thread may call `on_event` and `request`.
    """

    def __init__(
        self,
        home: Home,
        run_id: str,
        warn: Callable[[str], None],
        now_s: float,
        command: tuple[str, ...] = WORKER,
    ) -> None:
        self._home, self._run_id, self._warn, self._command = home, run_id, warn, command
        self._worker: subprocess.Popen[bytes] | None = None
        self.running: MissionKey | None = None
        self._lock = threading.Lock()
        self._requests: list[MissionKey] = []
        self._tries: dict[MissionKey, tuple[int, float]] = {}
        """Of audits that failed: how often, and when the next may start."""
        self._started_s = self._refilled_s = self._look_s = now_s
        self._review_s, self._has_changed = now_s + FIRST_REVIEW_S, False
        self._reviewed_to, self._is_closed = "", False

    def on_event(self, event: Event) -> None:
        if isinstance(event, MissionClosed | EvidenceSealed):
            self._has_changed = True

    def request(self, key: MissionKey) -> bool:
        """Puts it before those that are due. False if too many are waiting."""
        with self._lock:
            if not self.is_pending(key) and len(self._requests) < MAX_REQUESTS:
                self._requests.append(key)
            return self.is_pending(key)

    def is_pending(self, key: MissionKey) -> bool:
        return key == self.running or key in self._requests

    def tick(self, now_s: float) -> None:
        """It reads nothing while nothing has changed."""
        if self._worker:
            self._watch(self._worker, now_s)
        if self._worker or self._is_closed:
            return
        if self._requests:
            self._start(self._requests[0], now_s)
            with self._lock:
                del self._requests[0]
        elif self._has_changed or now_s >= self._look_s:
            if self._refilled_s - now_s > (BURST - 1) * REFILL_S:
                return
            self._has_changed, self._look_s = False, now_s + RETRY_S  # in case a store fails
            key, self._look_s = self._next_due(now_s)
            if key:
                self._refilled_s = max(self._refilled_s, now_s) + REFILL_S
                self._start(key, now_s)

    def close(self) -> None:
        self._is_closed = True
        self._end_worker()

    def _end_worker(self) -> None:
        """A verdict is stored in one transaction, so the worker may be killed at any moment."""
        if self._worker:
            self._worker.kill()
            # A low-priority worker can take seconds to exit, and the node must not wait for it.
            threading.Thread(target=self._worker.communicate, daemon=True).start()
        self._worker = self.running = None

    def _next_due(self, now_s: float) -> tuple[MissionKey | None, float]:
        """The newest failure first, and when to look again even if nothing changes."""
        if not self._home.missions.exists():
            return None, math.inf
        with closing(MissionStore(self._home.missions, self._run_id)) as store:
            ended = [mission for _, mission in store.page(LOOK_BACK) if not mission.is_open]
        keys = [(m.run_id, m.id) for m in ended if went_wrong(m.status, m.code, m.skipped)]
        stored, look_s = stored_verdicts(self._home, keys), math.inf
        self._tries = {key: self._tries[key] for key in keys if key in self._tries}
        for key in keys:
            folder, (tries, retry_s) = self._home.evidence / key[0], self._tries.get(key, (0, 0))
            is_due = key not in stored or any((folder / n).exists() for n in stored[key].awaited)
            if is_due and tries < MAX_TRIES:
                if now_s >= retry_s:
                    return key, now_s
                look_s = min(look_s, retry_s)
        # Slow decay fails no mission, and a finding closes only on later driving that is good.
        newest = next((mission.id for mission in ended if mission.run_id == self._run_id), "")
        if newest == self._reviewed_to:
            return None, look_s
        if now_s < self._review_s:
            return None, min(look_s, self._review_s)
        self._reviewed_to, self._review_s = newest, now_s + REVIEW_PERIOD_S
        return (self._run_id, ""), now_s

    def _start(self, key: MissionKey, now_s: float) -> None:
        # The worker exits when this pipe closes, even if this process is killed.
        self._worker = subprocess.Popen(
            [*self._command, str(self._home.path), *key],
            stdin=subprocess.PIPE,
            env=os.environ | _ONE_THREAD,
            start_new_session=True,
        )
        self.running, self._started_s = key, now_s

    def _watch(self, worker: "subprocess.Popen[bytes]", now_s: float) -> None:
        is_late = now_s - self._started_s > DEADLINE_S
        if (status := worker.poll()) is None and not is_late:
            return
        assert self.running
        if status != 0:
            why = f"ran past {DEADLINE_S:g} s" if status is None else f"failed with status {status}"
            self._warn(f"the audit of {self.running[1] or self.running[0]} {why}")
        # Counted even if it succeeded, so that one whose verdict cannot be read does not loop.
        tries, _ = self._tries.get(self.running, (0, 0))
        self._tries[self.running] = tries + 1, now_s + RETRY_S * (status != 0)
        self._look_s = now_s
        self._end_worker()
