"""Writes one run's messages into the vault, from a thread of its own: a slow disk stalls nobody."""

import math
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from qualia_arena_recorder.catalog import Report
from qualia_arena_recorder.latched_topics import LatchedTopics
from qualia_arena_recorder.retention import (
    MB,
    Incident,
    enforce_retention,
    is_disk_low,
    pin_incident,
)
from qualia_arena_recorder.segment import Message, Segment
from qualia_arena_recorder.store import EvidenceStore
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.settings.schema import EvidenceSettings

BACKLOG_BYTES = 96 * MB
OVERHEAD_BYTES = 200  # of a message in the backlog
BATCH_S, FLUSH_S, UPKEEP_S, STUCK_S = 0.1, 0.5, 2.0, 5.0
RECENT_DROPS_S = 60.0


class Rotate:
    """Seal here."""


class Recorder:
    def __init__(
        self,
        vault: EvidenceStore,
        run_id: str,
        limits: EvidenceSettings,
        report: Report,
        log_info: Callable[[str], None],
    ) -> None:
        self._vault, self._run_id, self._limits = vault, run_id, limits
        self._report, self._say = report, log_info
        self._backlog: deque[Message | Rotate] = deque()
        self._incidents: deque[Incident] = deque()
        # Each count has one writing thread, so none needs a lock.
        self._offered_bytes = self._taken_bytes = self._overflowed = self._discarded = 0
        self._last_dropped, self._last_drop_s = 0, -math.inf
        self._latch = LatchedTopics()
        self._segment: Segment | None = None
        self._flushed_s = self._kept_up_s = -UPKEEP_S
        self._awake_s = time.monotonic()
        self._must_recover = True
        self._halt = self._crowding = ""
        self._closing = threading.Event()
        self.failure: Exception | None = None
        """What ended the thread, if anything did."""
        self._thread = threading.Thread(target=self._work, name="recorder", daemon=True)
        self._thread.start()

    @property
    def dropped(self) -> int:
        return self._overflowed + self._discarded

    @property
    def problem(self) -> str:
        """Why nothing is being recorded, or why old evidence is not being kept."""
        if (stuck_s := time.monotonic() - self._awake_s) > STUCK_S:
            return f"not recording: the disk has not answered for {stuck_s:.0f} s"
        return f"not recording: {self._halt}" if self._halt else self._crowding

    def check_drops(self, now_s: float) -> str:
        """A warning, for a minute after this call last found that messages were dropped."""
        if (dropped := self.dropped) > self._last_dropped:
            self._last_dropped, self._last_drop_s = dropped, now_s
        return f"{dropped:,} messages dropped" if now_s - self._last_drop_s < RECENT_DROPS_S else ""

    def offer(self, message: Message) -> None:
        """Never blocks. When the disk is too far behind, all but latched messages are dropped."""
        size = len(message.cdr) + OVERHEAD_BYTES
        room = BACKLOG_BYTES * (2 if message.channel.latched else 1)
        if self._offered_bytes - self._taken_bytes + size > room:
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
                    self._catch_up()
                except (OSError, sqlite3.OperationalError) as error:
                    self._give_up_segment(getattr(error, "strerror", None) or str(error))
        except Exception as error:
            self.failure = error

    def _catch_up(self) -> None:
        if time.monotonic() - self._kept_up_s >= UPKEEP_S:
            self._kept_up_s = time.monotonic()
            self._keep_up()
        for _ in range(len(self._backlog)):
            if isinstance(item := self._backlog.popleft(), Rotate):
                self._seal()
            else:
                self._write(item)
            self._flush_if_due()
        self._flush_if_due()

    def _keep_up(self) -> None:
        self._enter_incidents()
        self._crowding = enforce_retention(self._vault, self._limits)
        if is_disk_low(self._vault, self._limits):
            self._seal()
            self._halt = self._crowding
            return
        if self._must_recover:
            for note in self._vault.recover():
                self._say(note)
        self._must_recover, self._halt = False, ""
        self._vault.catalog.report_seals(self._report)

    def _enter_incidents(self) -> None:
        while self._incidents:
            pin_incident(self._vault.catalog, self._run_id, self._incidents[0])
            self._incidents.popleft()

    def _write(self, message: Message) -> None:
        self._taken_bytes += len(message.cdr) + OVERHEAD_BYTES
        written = False
        try:
            if not self._halt:
                self._segment_for(message).write(message)
                written = True
        finally:
            self._discarded += not written
            self._latch.update(message)

    def _segment_for(self, message: Message) -> Segment:
        if (segment := self._segment) and (
            message.received_ns - segment.start_ns >= self._limits.segment_s * NS_PER_S
            or segment.size_bytes >= self._limits.segment_mb * MB
        ):
            self._seal()
        if not self._segment:
            self._segment = self._vault.begin(self._run_id)
            for standing in self._latch:
                self._segment.write(replace(standing, received_ns=message.received_ns))
        return self._segment

    def _flush_if_due(self) -> None:
        self._awake_s = time.monotonic()
        if self._segment and time.monotonic() - self._flushed_s >= FLUSH_S:
            self._flushed_s = time.monotonic()
            self._segment.flush()
            self._enter_incidents()

    def _seal(self) -> None:
        if self._segment:
            self._enter_incidents()
            self._vault.seal(self._segment)
            self._segment = None
            self._vault.catalog.report_seals(self._report)

    def _give_up_segment(self, why: str) -> None:
        """It stays behind as a `.partial`, to be salvaged when the disk can be written again."""
        if self._segment:
            self._segment.close()
        self._segment, self._halt, self._must_recover = None, why, True
