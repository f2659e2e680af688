"""Writes a run's messages to segments in its own thread, so a slow disk blocks no callback."""

import math
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from qualia_arena_recorder import retention
from qualia_arena_recorder.catalog import Reporter
from qualia_arena_recorder.latched_topics import LatchedTopics
from qualia_arena_recorder.retention import MB, Incident
from qualia_arena_recorder.segment import Message, Segment
from qualia_arena_recorder.store import EvidenceStore
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.settings.schema import EvidenceSettings

MAX_BACKLOG_BYTES = 96 * MB
OVERHEAD_BYTES = 200  # of a message in the backlog
BATCH_S, FLUSH_S, MAINTENANCE_S, DISK_TIMEOUT_S = 0.1, 0.5, 2.0, 5.0
RECENT_DROPS_S = 60.0


class Rotate:
    """A marker in the backlog: seal the current segment at this point."""


class Recorder:
    def __init__(
        self,
        store: EvidenceStore,
        run_id: str,
        limits: EvidenceSettings,
        report: Reporter,
        warn: Callable[[str], None],
    ) -> None:
        self._store, self._run_id, self._limits = store, run_id, limits
        self._report, self._warn = report, warn
        self._backlog: deque[Message | Rotate] = deque()
        self._incidents: deque[Incident] = deque()
        # Each count has one writing thread, so none needs a lock.
        self._offered_bytes = self._taken_bytes = self._overflowed = self._discarded = 0
        self._last_dropped, self._last_drop_s = 0, -math.inf
        self._latched = LatchedTopics()
        self._segment: Segment | None = None
        self._flushed_s = self._maintained_s = -MAINTENANCE_S
        self._heartbeat_s = time.monotonic()
        self._must_recover = True
        self._halt_reason = self._retention_problem = ""
        self._closing = threading.Event()
        self.failure: Exception | None = None
        """The exception that ended the thread, if any."""
        self._thread = threading.Thread(target=self._work, name="recorder", daemon=True)
        self._thread.start()

    @property
    def dropped(self) -> int:
        return self._overflowed + self._discarded

    @property
    def problem(self) -> str:
        """Why nothing is being recorded, or why old evidence is not being kept."""
        if (stuck_s := time.monotonic() - self._heartbeat_s) > DISK_TIMEOUT_S:
            return f"not recording: the disk has not responded for {stuck_s:.0f} s"
        if self._halt_reason:
            return f"not recording: {self._halt_reason}"
        return self._retention_problem

    def check_drops(self, now_s: float) -> str:
        """A warning, for a minute after this call last found that messages were dropped."""
        if (dropped := self.dropped) > self._last_dropped:
            self._last_dropped, self._last_drop_s = dropped, now_s
        return f"{dropped:,} messages dropped" if now_s - self._last_drop_s < RECENT_DROPS_S else ""

    def offer(self, message: Message) -> None:
        """Never blocks. When the disk is too far behind, all but latched messages are dropped."""
        size = len(message.cdr) + OVERHEAD_BYTES
        limit = MAX_BACKLOG_BYTES * (2 if message.channel.latched else 1)
        if self._offered_bytes - self._taken_bytes + size > limit:
            self._overflowed += 1
        else:
            self._offered_bytes += size
            self._backlog.append(message)

    def rotate(self) -> None:
        self._backlog.append(Rotate())

    def pin(self, incident: Incident) -> None:
        self._incidents.append(incident)

    def close(self) -> None:
        """Write the backlog, and seal."""
        self.rotate()
        self._closing.set()
        self._thread.join()

    def _work(self) -> None:
        try:
            while not self._closing.is_set() or self._backlog:
                self._closing.wait(0 if self._backlog else BATCH_S)
                try:
                    self._drain_backlog()
                except (OSError, sqlite3.OperationalError) as error:
                    self._abandon_segment(getattr(error, "strerror", None) or str(error))
        except Exception as error:
            self.failure = error

    def _drain_backlog(self) -> None:
        if time.monotonic() - self._maintained_s >= MAINTENANCE_S:
            self._maintained_s = time.monotonic()
            self._maintain()
        for _ in range(len(self._backlog)):
            if isinstance(item := self._backlog.popleft(), Rotate):
                self._seal()
            else:
                self._write(item)
            self._flush_if_due()
        self._flush_if_due()

    def _maintain(self) -> None:
        self._pin_incidents()
        self._retention_problem = retention.enforce_retention(self._store, self._limits)
        if retention.is_disk_low(self._store, self._limits):
            self._seal()
            self._halt_reason = self._retention_problem
            return
        if self._must_recover:
            for note in self._store.recover():
                self._warn(note)
        self._must_recover, self._halt_reason = False, ""
        self._store.catalog.report_seals(self._report)

    def _pin_incidents(self) -> None:
        while self._incidents:
            retention.pin_incident(self._store.catalog, self._run_id, self._incidents[0])
            self._incidents.popleft()

    def _write(self, message: Message) -> None:
        self._taken_bytes += len(message.cdr) + OVERHEAD_BYTES
        written = False
        try:
            if not self._halt_reason:
                self._segment_for(message).write(message)
                written = True
        finally:
            self._discarded += not written
            self._latched.update(message)

    def _segment_for(self, message: Message) -> Segment:
        if (segment := self._segment) and (
            message.received_ns - segment.start_ns >= self._limits.segment_s * NS_PER_S
            or segment.size_bytes >= self._limits.segment_mb * MB
        ):
            self._seal()
        if not self._segment:
            self._segment = self._store.begin(self._run_id)
            for latched in self._latched:
                self._segment.write(replace(latched, received_ns=message.received_ns))
        return self._segment

    def _flush_if_due(self) -> None:
        self._heartbeat_s = time.monotonic()
        if self._segment and time.monotonic() - self._flushed_s >= FLUSH_S:
            self._flushed_s = time.monotonic()
            self._segment.flush()
            self._pin_incidents()

    def _seal(self) -> None:
        if self._segment:
            self._pin_incidents()
            self._store.seal(self._segment)
            self._segment = None
            self._store.catalog.report_seals(self._report)

    def _abandon_segment(self, why: str) -> None:
        """The segment remains as a `.partial`, to be salvaged when the disk is writable again."""
        if self._segment:
            self._segment.close()
        self._segment, self._halt_reason, self._must_recover = None, why, True
