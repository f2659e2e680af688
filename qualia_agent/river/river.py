"""Keeps River's store up to date with the journal, the registry's approvals and the observer."""

import sqlite3
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from heapq import merge

from qualia_agent.journal import Journal
from qualia_agent.river.entries import Entry, RiverPage
from qualia_agent.river.store import MAX_SEQUENCE, RiverStore, search_words
from qualia_agent.river.wording import Wording
from qualia_core.errors import CorruptFileError, QualiaError
from qualia_core.state.run import Run

BATCH = 2000  # a long journal is read a part at a time, so that the agent goes on answering
MAX_WAITING = 2000


class River:
    """Any thread may call it. On a full disk, entries wait in memory and events in the journal."""

    def __init__(self, run: Run, journal: Journal) -> None:
        self._run, self._journal = run, journal
        self._store, self._wording = RiverStore(run.home.path / "river.sqlite"), Wording(run.home)
        self._waiting: deque[Entry] = deque(maxlen=MAX_WAITING)
        self._approvals: set[str] = set()
        self._lock, self._revision = threading.RLock(), 0
        self._cached_page = lru_cache(maxsize=8)(self._page_at)
        self.problem = ""
        self.corruption: CorruptFileError | None = None
        if self._store.journal_sequence > journal.sequence:  # the journal has been replaced
            self._store.journal_sequence = 0
            self._append([], 0)

    @property
    def behind(self) -> int:
        """How many of the journal's events it has yet to read."""
        return max(self._journal.sequence - self._store.journal_sequence, 0)

    def add(self, *entries: Entry) -> None:
        """They are stored at the next `catch_up`."""
        with self._lock:
            self._waiting.extend(entries)

    def add_past(self, entry: Entry) -> None:
        """For a keyed entry that each new agent finds again. Once pruned, it stays away."""
        with self._lock:
            if entry.stamp_ns >= self._store.pruned_until_ns():
                self.add(entry)

    def last_keyed(self, prefix: str) -> tuple[str, str] | None:
        with self._lock:
            return self._store.last_keyed(prefix)

    def catch_up(self) -> None:
        """With nothing new, it writes nothing."""
        with self._lock, suppress(QualiaError, sqlite3.Error), self._noting_corruption():
            self._add_approvals()
            after = self._store.journal_sequence
            events = self._journal.keyed_since(after, BATCH) if self.behind else []
            entries = [self._wording.entry_of(*each) for each in events]
            waiting = sorted(self._waiting, key=_stamp_of)
            due = len(waiting)
            if len(events) == BATCH:  # the newer ones take their turn in a later part
                due = sum(entry.stamp_ns <= entries[-1].stamp_ns for entry in waiting)
            last = events[-1][0].sequence if events else after
            if (events or due) and self._append(merge(waiting[:due], entries, key=_stamp_of), last):
                self._waiting = deque(waiting[due:], MAX_WAITING)

    def page(self, query: str = "", limit: int = 100, before: int = MAX_SEQUENCE) -> RiverPage:
        """Asking again costs nothing until a row is added."""
        self.catch_up()
        words = tuple(dict.fromkeys(search_words(query)))
        with self._noting_corruption():
            page = self._cached_page(words, limit, before, self._revision)
        return page.model_copy(update={"behind": self.behind})

    def close(self) -> None:
        with self._lock:
            self.catch_up()
            self._wording.close()
            self._store.close()

    def _page_at(self, words: tuple[str, ...], limit: int, before: int, _: int) -> RiverPage:
        return self._store.page(list(words), limit, before)

    def _append(self, entries: Iterable[Entry], journal_sequence: int) -> bool:
        try:
            self._store.append(entries, journal_sequence)
        except sqlite3.Error as error:
            self.problem = f"cannot write River: {error}"
            return False
        self.problem, self._revision = "", self._revision + 1
        return True

    def _add_approvals(self) -> None:
        for each in self._wording.approvals():
            if (key := f"approval/{each.generation}/{each.stamp_ns}") not in self._approvals:
                self._approvals.add(key)
                run_id = self._run.id if each.stamp_ns >= self._run.started_unix_ns else ""
                title = f"Generation {each.generation} approved by {each.by}"
                self.add_past(
                    Entry(run_id, each.stamp_ns, "model_approved", "good", title, key=key)
                )

    @contextmanager
    def _noting_corruption(self) -> Iterator[None]:
        try:
            yield
        except CorruptFileError as error:
            self.corruption = error
            raise


def _stamp_of(entry: Entry) -> int:
    return entry.stamp_ns
