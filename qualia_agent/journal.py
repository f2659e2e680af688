"""The braid's write-ahead log: every event is on disk before it changes the state."""

import sqlite3
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from qualia_agent.schemas import JournalEvent
from qualia_braid.events import Event, MalformedEventError, parse_event
from qualia_braid.fold import BraidState, observe
from qualia_core.errors import CorruptFileError, ErrorCode, QualiaError, RefusedError
from qualia_core.storage.database import open_database, used_bytes

MIGRATIONS = (
    """
    CREATE TABLE events (
        sequence INTEGER PRIMARY KEY,
        session_id TEXT NOT NULL,
        stamp_ns INTEGER NOT NULL,
        key TEXT UNIQUE,
        body TEXT NOT NULL
    );
    CREATE TABLE snapshot (id INTEGER PRIMARY KEY, sequence INTEGER NOT NULL, state BLOB NOT NULL)
    """,
)
SNAPSHOT_EVERY = 256
MAX_EVENTS = 100_000
MAX_BYTES = 48_000_000  # usual events take half of this
MAX_OPEN_MISSIONS = 1000
_STATE = TypeAdapter(BraidState)


class DispatchError(QualiaError):
    """The event is not in the journal, and the state has not changed."""


class Journal:
    """Replays from the last snapshot, so start-up time does not grow with the history."""

    def __init__(
        self, path: Path, session_id: str, on_fold: Callable[[Event], None] = lambda _: None
    ) -> None:
        self._database = open_database(path, MIGRATIONS)
        self._on_fold = on_fold
        self._lock = threading.Lock()
        self.problem = ""
        self.corruption: CorruptFileError | None = None
        try:
            self.state = _in_session(self._replay(), session_id)
            self.sequence = self._newest_sequence()
        except (ValidationError, MalformedEventError, sqlite3.DatabaseError) as error:
            raise CorruptFileError(path, "it cannot be replayed") from error

    def dispatch(
        self, event: Event, now_ns: int, key: str | None = None, *, posted: bool = False
    ) -> BraidState:
        """Store an event and fold it, unless its idempotency key is already stored.

        An event `posted` over HTTP may not raise the number of open missions above the limit.
        """
        with self._lock:
            state = observe(self.state, event, now_ns)
            limit = max(MAX_OPEN_MISSIONS, len(self.state.open_mission_ids))
            try:
                with self._database:
                    sequence = self._append(event, now_ns, key, state)
                    if sequence and posted and len(state.open_mission_ids) > limit:
                        raise RefusedError(
                            ErrorCode.CONFLICT, f"{limit:,} missions are open: close one first"
                        )
            except (sqlite3.Error, CorruptFileError) as error:
                self.problem = f"cannot write the journal: {error}"
                self.corruption = error if isinstance(error, CorruptFileError) else self.corruption
                raise DispatchError(self.problem) from error
            self.problem = ""
            if sequence:
                self.state, self.sequence = state, sequence
                self._on_fold(event)
            return self.state

    def since(self, sequence: int, count: int) -> list[JournalEvent]:
        """The first events after a sequence number."""
        return [event for event, _ in self.keyed_since(sequence, count)]

    def keyed_since(self, sequence: int, count: int) -> list[tuple[JournalEvent, str | None]]:
        """Each with its idempotency key."""
        with self._lock, self._database.reporting_corruption():
            rows = self._database.execute(
                "SELECT sequence, session_id, stamp_ns, CAST(body AS BLOB), key FROM events "
                "WHERE sequence > ? ORDER BY sequence LIMIT ?",
                (sequence, count),
            ).fetchall()
        try:
            return [(_journal_event(*row), key) for *row, key in rows]
        except (ValidationError, MalformedEventError) as error:
            raise CorruptFileError(self._database.path, "an event cannot be read") from error

    def has(self, key: str, *, as_prefix: bool = False) -> bool:
        """Whether a stored event has this idempotency key."""
        last = key + "\U0010ffff" * as_prefix
        with self._lock:
            query = "SELECT 1 FROM events WHERE key BETWEEN ? AND ? LIMIT 1"
            return bool(self._database.execute(query, (key, last)).fetchall())

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _newest_sequence(self) -> int:
        return int(self._database.execute("SELECT max(sequence) FROM events").fetchone()[0] or 0)

    def _replay(self) -> BraidState:
        execute = self._database.execute
        snapshot = execute("SELECT sequence, state FROM snapshot").fetchone()
        after, state = (
            (snapshot[0], _STATE.validate_json(snapshot[1])) if snapshot else (0, BraidState(""))
        )
        query = "SELECT session_id, stamp_ns, body FROM events WHERE sequence > ? ORDER BY sequence"
        for session_id, stamp_ns, body in execute(query, (after,)):
            state = observe(_in_session(state, session_id), parse_event(body), stamp_ns)
        return state

    def _append(self, event: Event, now_ns: int, key: str | None, state: BraidState) -> int:
        """Returns the event's sequence number, or 0 if it is a duplicate."""
        execute = self._database.execute
        row = execute(
            "INSERT INTO events VALUES (NULL, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            (state.session_id, now_ns, key, event.model_dump_json()),
        )
        if row.rowcount and row.lastrowid and row.lastrowid % SNAPSHOT_EVERY == 0:
            execute(
                "REPLACE INTO snapshot VALUES (0, ?, ?)", (row.lastrowid, _STATE.dump_json(state))
            )
            execute("DELETE FROM events WHERE sequence <= ?", (row.lastrowid - MAX_EVENTS,))
            while used_bytes(self._database) > MAX_BYTES:
                oldest = "sequence < min((SELECT min(sequence) FROM events) + ?, ?)"
                limits = SNAPSHOT_EVERY, row.lastrowid
                if not execute(f"DELETE FROM events WHERE {oldest}", limits).rowcount:
                    break
        return row.rowcount and (row.lastrowid or 0)


def _journal_event(sequence: int, session_id: str, stamp_ns: int, body: bytes) -> JournalEvent:
    event = parse_event(body).model_dump()
    return JournalEvent(sequence=sequence, session_id=session_id, stamp_ns=stamp_ns, event=event)


def _in_session(state: BraidState, session_id: str) -> BraidState:
    """A new run clears the open missions, and keeps the promotions and quarantines."""
    if state.session_id == session_id:
        return state
    return replace(state, session_id=session_id, open_mission_ids=frozenset())
