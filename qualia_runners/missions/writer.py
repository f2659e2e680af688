"""Stores changes to missions, and then reports them. On a full disk it can keep them for later."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from qualia_braid.events import Event
from qualia_core.storage.database import DISK_ERRORS
from qualia_runners.missions.store import MissionStore, StoredMission


class MissionWriter:
    def __init__(self, store: MissionStore, report: Callable[[Event, str], None]) -> None:
        self._store, self._report = store, report
        self._may_defer, self._unstored = False, dict[str, StoredMission]()

    @property
    def is_behind(self) -> bool:
        return bool(self._unstored)

    @contextmanager
    def even_on_a_full_disk(self) -> Iterator[None]:
        """For the broker's own changes, which nobody is told are stored. They are stored later."""
        before, self._may_defer = self._may_defer, True
        try:
            yield
            if self._unstored:
                self.write([])
                self.report()
        finally:
            self._may_defer = before

    def find(self, mission_id: str) -> StoredMission:
        return self._unstored.get(mission_id) or self._store.find(mission_id)

    def write(self, entries: list[StoredMission]) -> None:
        """With all that was deferred, in one transaction."""
        unstored = self._unstored | {entry.id: entry for entry in entries}
        with self._deferring():
            self._store.write(unstored.values())
            unstored = {}
        self._unstored = unstored

    def report(self) -> None:
        with self._deferring():
            self._store.report(self._report)

    def _deferring(self) -> AbstractContextManager[object]:
        return suppress(*(DISK_ERRORS if self._may_defer else ()))
