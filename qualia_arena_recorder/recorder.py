"""Writes a run's messages to segments in its own thread, so a slow disk blocks no callback."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from qualia_arena_recorder import retention
from qualia_arena_recorder.catalog import Reporter
from qualia_arena_recorder.latched_topics import LatchedTopics
from qualia_arena_recorder.retention import MB, Incident
from qualia_arena_recorder.segment import Message, Segment
from qualia_arena_recorder.store import EvidenceStore
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.settings.evidence import EvidenceSettings
from qualia_core.storage.database import DISK_ERRORS

MAX_BACKLOG_BYTES = 96 * MB
OVERHEAD_BYTES = 200  # of a message in the backlog
BATCH_S, FLUSH_S, MAINTENANCE_S, DISK_TIMEOUT_S = 0.1, 0.5, 2.0, 5.0
RECENT_DROPS_S = 60.0
THINNED_SEGMENT_S = 3600.0
PINS_AT_A_TIME = 50


class Recorder:
    def __init__(
        self,
        store: EvidenceStore,
        run_id: str,
        limits: EvidenceSettings,
        report: Reporter,
        warn: Callable[[str], None],
        on_picture_saved: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._store, self._run_id, self._limits = store, run_id, limits
        self._report, self._warn, self._on_picture_saved = report, warn, on_picture_saved
        self._backlog: deque[Message | Callable[[], None]] = deque()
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
        self._is_flushed = True
        self._closing, self._has_work = threading.Event(), threading.Event()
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
        if self._admit(len(message.cdr) + OVERHEAD_BYTES, 1, is_vital=message.channel.latched):
            self._enqueue(message)

    def offer_thinned(self, messages: Sequence[Message]) -> None:
        """A thinned stretch, with its note first. These go into segments of their own."""
        size = sum(len(message.cdr) + OVERHEAD_BYTES for message in messages)
        if self._admit(size, len(messages), is_vital=True):
            self._enqueue(partial(self._write_thinned, messages, size))

    def rotate(self) -> None:
        self._enqueue(self._seal)

    def once_flushed(self, callback: Callable[[], None]) -> None:
        """Call it, from the recorder's thread, when all that has been offered is on disk."""
        self._enqueue(self._flush)
        self._enqueue(callback)

    def pin(self, incident: Incident) -> None:
        self._incidents.append(incident)

    def close(self) -> None:
        """Write the backlog, and seal."""
        self.rotate()
        self._closing.set()
        self._has_work.set()
        self._thread.join()

    def _admit(self, size: int, count: int, *, is_vital: bool) -> bool:
        if self._offered_bytes - self._taken_bytes + size > MAX_BACKLOG_BYTES * (1 + is_vital):
            self._overflowed += count
            return False
        self._offered_bytes += size
        return True

    def _enqueue(self, item: Message | Callable[[], None]) -> None:
        self._backlog.append(item)
        if not self._has_work.is_set():
            self._has_work.set()

    def _work(self) -> None:
        try:
            while not self._closing.is_set() or self._backlog:
                self._wait_for_work()
                try:
                    self._drain_backlog()
                except DISK_ERRORS as error:
                    self._abandon_segment(getattr(error, "strerror", None) or str(error))
        except Exception as error:
            self.failure = error

    def _wait_for_work(self) -> None:
        self._has_work.clear()
        if not (self._backlog or self._closing.is_set()):
            if self._is_flushed and self._maintained_s > 0:
                self._has_work.wait(MAINTENANCE_S)
            self._closing.wait(BATCH_S)

    def _drain_backlog(self) -> None:
        if time.monotonic() - self._maintained_s >= MAINTENANCE_S:
            self._maintained_s = time.monotonic()
            self._maintain()
        for _ in range(len(self._backlog)):
            if isinstance(item := self._backlog.popleft(), Message):
                self._taken_bytes += len(item.cdr) + OVERHEAD_BYTES
                self._write([item], thinned=False)
            else:
                item()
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
        self._store.catalog.pins.save(PINS_AT_A_TIME)
        self._store.catalog.report_seals(self._report)

    def _pin_incidents(self) -> None:
        while self._incidents:
            retention.pin_incident(self._store.catalog, self._run_id, self._incidents[0])
            self._incidents.popleft()

    def _write_thinned(self, messages: Sequence[Message], size: int) -> None:
        self._taken_bytes += size
        self._write(messages, thinned=True)
        self._flush()

    def _write(self, messages: Sequence[Message], *, thinned: bool) -> None:
        """All into one segment."""
        written = 0
        try:
            if not self._halt_reason:
                segment = self._segment_for(messages[0].received_ns, thinned=thinned)
                for message in messages:
                    self._is_flushed, picture = False, segment.write(message)
                    written += 1
                    if picture:
                        self._save_picture(segment, picture)
        finally:
            self._discarded += len(messages) - written
            for message in messages:
                self._latched.update(message)

    def _save_picture(self, segment: Segment, sha256: str) -> None:
        self._flush()
        sealed_path = segment.path.with_suffix("")
        self._store.catalog.add_picture(sha256, sealed_path, segment.pictures[sha256])
        self._on_picture_saved(sha256)

    def _segment_for(self, at_ns: int, *, thinned: bool) -> Segment:
        longest_s = THINNED_SEGMENT_S if thinned else self._limits.segment_s
        if (segment := self._segment) and (
            segment.thinned != thinned
            or at_ns - segment.start_ns >= longest_s * NS_PER_S
            or segment.size_bytes >= self._limits.segment_mb * MB
        ):
            self._seal()
        if not self._segment:
            self._segment = self._store.begin(self._run_id)
            for latched in self._latched:
                self._segment.write(replace(latched, received_ns=at_ns))
        return self._segment

    def _flush_if_due(self) -> None:
        self._heartbeat_s = time.monotonic()
        if self._heartbeat_s - self._flushed_s >= FLUSH_S:
            self._flush()

    def _flush(self) -> None:
        is_flushed, self._is_flushed = self._is_flushed, True
        if self._segment and not is_flushed:
            self._flushed_s = time.monotonic()
            self._segment.flush()
            self._pin_incidents()

    def _seal(self) -> None:
        if self._segment:
            self._pin_incidents()
            self._store.seal(self._segment)
            self._segment = None
            self._store.catalog.pins.save(PINS_AT_A_TIME)
            self._store.catalog.report_seals(self._report)

    def _abandon_segment(self, why: str) -> None:
        """The segment remains as a `.partial`, to be salvaged when the disk is writable again."""
        if self._segment:
            self._segment.close()
        self._segment, self._halt_reason, self._must_recover = None, why, True
