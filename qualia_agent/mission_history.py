"""The missions of every run, as the API and the commands give them. It needs no running node."""

from contextlib import closing
from typing import Any

from pydantic import Field

from qualia_arena_recorder.audit.verdicts import MissionKey, Verdict, read_verdicts
from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.missions import Mission
from qualia_core.state.home import Home
from qualia_core.state.run import EXPLORE_FRONTIER
from qualia_core.waypoint_results import WaypointResult
from qualia_runners.missions.stamps import abandoned
from qualia_runners.missions.store import MAX_SEQUENCE, MissionStore, StoredMission
from qualia_runners.missions.tasks.results import PAGE


class ListedMission(Mission):
    sequence: int = Field(description="Counts the missions of every run, in the order sent.")
    verdict: Verdict | None = Field(description="The audit's. Null if it has not been audited.")


class MissionRecord(ListedMission):
    results: list[WaypointResult] = Field(description="The newest, oldest first.")
    failed_tasks: int = Field(description="Over the whole mission.")


class MissionHistory:
    """A mission that a dead run left open is given as the next broker will end it."""

    def __init__(self, home: Home, live_run_id: str | None) -> None:
        self._home, self._live_run_id = home, live_run_id

    def page(
        self, limit: int, before: int = MAX_SEQUENCE, run_id: str | None = None
    ) -> list[ListedMission]:
        """Newest first."""
        if not self._home.missions.exists():
            return []
        with self._open() as store:
            rows = store.page(limit, before, run_id)
            return [ListedMission(**fields) for fields in self._fields_of(store, rows)]

    def record(
        self, mission_id: str, results: int = PAGE, run_id: str | None = None
    ) -> MissionRecord:
        """Every run has an explore-frontier: by default the live run's, or else the last."""
        if mission_id == EXPLORE_FRONTIER:
            run_id = run_id or self._live_run_id
        if self._home.missions.exists():
            with self._open() as store:
                if row := store.row(mission_id, run_id):
                    return MissionRecord(
                        **self._fields_of(store, [row])[0],
                        results=store.results.page(mission_id, results),
                        failed_tasks=store.results.failures(mission_id),
                    )
        where = f" in the run {run_id!r}" if run_id and run_id != self._live_run_id else ""
        raise RefusedError(ErrorCode.NOT_FOUND, f"there is no mission {mission_id!r}{where}")

    def _open(self) -> "closing[MissionStore]":
        return closing(MissionStore(self._home.missions, self._live_run_id or ""))

    def _fields_of(
        self, store: MissionStore, rows: list[tuple[int, StoredMission]]
    ) -> list[dict[str, Any]]:
        is_stale = any(e.is_open and e.run_id != self._live_run_id for _, e in rows)
        ended = abandoned(store.open_ones(), self._live_run_id) if is_stale else []
        by_key = {_key_of(entry): entry for entry in ended}
        rows = [(sequence, by_key.get(_key_of(entry), entry)) for sequence, entry in rows]
        has_ended = [_key_of(entry) for _, entry in rows if not entry.is_open]
        verdicts = read_verdicts(self._home, has_ended) if has_ended else {}
        return [
            dict(entry, sequence=sequence, verdict=verdicts.get(_key_of(entry)))
            for sequence, entry in rows
        ]


def _key_of(entry: Mission) -> MissionKey:
    return entry.run_id, entry.id
