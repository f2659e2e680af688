"""Stores and reports changes to missions and their results. On a full disk they can wait."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from qualia_braid.events import Event
from qualia_core.storage.database import DISK_ERRORS
from qualia_core.waypoint_results import WaypointResult
from qualia_runners.missions.store import MissionStore, StoredMission
from qualia_runners.missions.tasks.results import MAX_LEG

MAX_UNSTORED_RESULTS = 200  # each tick tries to store them all


class MissionWriter:
    def __init__(self, store: MissionStore, report: Callable[[Event, str], None]) -> None:
        self._store, self._report = store, report
        self._may_defer, self._unstored = False, dict[str, StoredMission]()
        self._results: dict[tuple[str, int], WaypointResult] = {}

    @property
    def is_behind(self) -> bool:
        return bool(self._unstored or self._results)

    @contextmanager
    def even_on_a_full_disk(self) -> Iterator[None]:
        """For the broker's own changes, which nobody is told are stored. They are stored later."""
        before, self._may_defer = self._may_defer, True
        try:
            yield
            if self.is_behind:
                self.write()
                self.report()
        finally:
            self._may_defer = before

    def find(self, mission_id: str) -> StoredMission:
        return self._unstored.get(mission_id) or self._store.find(mission_id)

    def find_result(self, mission_id: str, leg: int) -> WaypointResult | None:
        return self._results.get((mission_id, leg)) or self._store.results.find(mission_id, leg)

    def failed_tasks(self, mission_id: str) -> int:
        unstored = [each for each in self._results.values() if each.mission == mission_id]
        before = min((each.leg for each in unstored), default=MAX_LEG)
        earlier = self._store.results.failures(mission_id, before)
        return earlier + sum(len(each.failed_tasks) for each in unstored)

    def write(
        self, entries: Iterable[StoredMission] = (), results: Iterable[WaypointResult] = ()
    ) -> None:
        """With all that was deferred. Results go first, so no stored mission is ahead of them."""
        unstored = self._unstored | {entry.id: entry for entry in entries}
        new = self._results | {(each.mission, each.leg): each for each in results}
        with self._deferring():
            if new:
                self._store.results.write(new.values())
                new, self._results = {}, {}
            self._store.write(unstored.values())
            unstored = {}
        self._unstored, self._results = unstored, dict([*new.items()][-MAX_UNSTORED_RESULTS:])

    def report(self) -> None:
        with self._deferring():
            self._store.report(self._report)

    def _deferring(self) -> AbstractContextManager[object]:
        return suppress(*(DISK_ERRORS if self._may_defer else ()))
