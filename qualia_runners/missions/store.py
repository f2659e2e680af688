"""Missions in SQLite. Any process may read them; only the broker writes."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from pydantic import Field, ValidationError

from qualia_braid.events import Event, MissionClosed, MissionOpened
from qualia_core.errors import CorruptFileError, ErrorCode, RefusedError
from qualia_core.missions import Code, Ended, Ending, Mission, name_of
from qualia_core.state.run import EXPLORE_FRONTIER
from qualia_core.storage.database import open_database, used_bytes
from qualia_core.storage.files import explain
from qualia_core.waypoint_results import ResultPose
from qualia_runners.missions.tasks.results import RESULTS_MIGRATION, ResultStore

MIGRATIONS = (
    """
    CREATE TABLE missions (
        sequence INTEGER PRIMARY KEY,
        run_id TEXT NOT NULL,
        id TEXT NOT NULL,
        key TEXT UNIQUE,
        is_open INTEGER NOT NULL,
        reported INTEGER NOT NULL,
        record TEXT NOT NULL,
        UNIQUE (id, run_id)
    );
    CREATE INDEX open_missions ON missions (sequence) WHERE is_open;
    CREATE INDEX unreported_missions ON missions (sequence) WHERE NOT reported
    """,
    RESULTS_MIGRATION,
)
MISSIONS_KEPT = 10_000
MAX_SEQUENCE = 2**63 - 1
MAX_BYTES = 64_000_000  # usual records take a quarter of this


def event_key(run_id: str, mission_id: str, what: str) -> str:
    return f"mission/{run_id}/{mission_id}/{what}"


class StoredMission(Mission):
    """A mission, with the fields that only the broker uses."""

    key: str | None = None
    ends_as: Ended | None = None
    end_code: str = ""
    """With `ends_as`, the code and the status that a stopping mission will end with."""
    ordered_ns: int = 0
    """When it was submitted or last resumed, on the steady clock."""
    last_halt_ns: int = 0
    """The newest stop or disarm that the broker has taken account of."""
    attempt: int = 1
    is_goal: bool = False
    """A newer goal replaces it. That is a goto from a click, or the goal of a ROS action."""
    has_client: bool = False
    """A ROS action's client waits for it, so it ends where another mission would be paused."""
    paused_on_request: bool = False
    missed: dict[int, str] = Field(default={})
    """The code of each waypoint that was skipped, by its index."""
    goes_first: bool = False
    """The others wait for it: a trip to charge, or the undocking that they need."""
    seen_at: str | None = None
    seen_pose: ResultPose | None = None
    seen_near: str | None = None
    """While it is open, when it was last stored and where the robot was, in case the run dies."""

    def changed(self, **changes: object) -> "StoredMission":
        return self.model_copy(update=changes)

    def paused(self, reason: str) -> "StoredMission":
        return self.changed(status="paused", reason=reason, paused_on_request=False)

    def ended(self, status: Ended, reason: str, code: Code) -> "StoredMission":
        ended = self.changed(
            status=status, reason=reason, stopping=False, ends_as=None, end_code=""
        )
        if status == "completed":
            return ended.changed(progress=1.0)
        return ended.changed(code=name_of(code or Ending.UNSPECIFIED))


class MissionStore:
    def __init__(self, path: Path, run_id: str, *, owner: bool = False) -> None:
        self._database = open_database(path, MIGRATIONS, check=owner)
        self._path, self.run_id = path, run_id
        self.results = ResultStore(self._database, path)
        if owner:
            self.prune()

    def prune(self) -> None:
        with self._database:
            self._database.execute(
                "DELETE FROM missions WHERE reported AND NOT is_open "
                "AND sequence <= (SELECT max(sequence) FROM missions) - ?",
                (MISSIONS_KEPT,),
            )
            oldest = "SELECT min(sequence) FROM missions WHERE reported AND NOT is_open"
            while used_bytes(self._database) > MAX_BYTES and (
                self._database.execute(f"DELETE FROM missions WHERE sequence = ({oldest})").rowcount
            ):
                pass

    def find(self, mission_id: str) -> StoredMission:
        for entry in self._select("id = ?", mission_id, newest=1):
            # Every run has an explore-frontier of its own. Other ids are never used twice.
            if entry.run_id == self.run_id or mission_id != EXPLORE_FRONTIER:
                return entry
        raise RefusedError(ErrorCode.NOT_FOUND, f"there is no mission {mission_id!r}")

    def outcome_of(self, mission_id: str) -> str:
        """A mission that is not in the store counts as interrupted."""
        entries = self._select("id = ? AND run_id = ?", mission_id, self.run_id)
        return entries[0].status if entries else "interrupted"

    def with_key(self, key: str) -> StoredMission | None:
        return next(iter(self._select("key = ?", key)), None)

    def open_ones(self) -> list[StoredMission]:
        return self._select("is_open")

    def recent(self, count: int) -> list[StoredMission]:
        """This run's newest missions, oldest first."""
        return self._select("run_id = ?", self.run_id, newest=count)

    def page(
        self, limit: int, before: int = MAX_SEQUENCE, run_id: str | None = None
    ) -> list[tuple[int, StoredMission]]:
        """Of one run or of all, newest first, each with its sequence number."""
        if run_id is None:
            return self._rows("sequence < ?", before, newest=limit)
        return self._rows("sequence < ? AND run_id = ?", before, run_id, newest=limit)

    def row(self, mission_id: str, run_id: str | None = None) -> tuple[int, StoredMission] | None:
        """The newest with this id, with its sequence number."""
        condition = "id = ?" if run_id is None else "id = ? AND run_id = ?"
        values = (mission_id,) if run_id is None else (mission_id, run_id)
        return next(iter(self._rows(condition, *values, newest=1)), None)

    def write(self, entries: Iterable[StoredMission]) -> None:
        """Store all of them or none."""
        with self._database:
            self._database.executemany(
                "INSERT INTO missions VALUES (NULL, ?, ?, ?, ?, 0, ?) ON CONFLICT (id, run_id) "
                "DO UPDATE SET record = excluded.record, is_open = excluded.is_open, "
                "reported = reported AND is_open = excluded.is_open",
                [(e.run_id, e.id, e.key, e.is_open, e.model_dump_json()) for e in entries],
            )

    def report(self, report: Callable[[Event, str], None]) -> None:
        """Report what the braid lacks. The keys make a repeat after a crash harmless."""
        unreported = self._select("NOT reported")
        for entry in unreported:
            key = partial(event_key, entry.run_id, entry.id)
            report(MissionOpened(mission_id=entry.id), key("opened"))
            if not entry.is_open:
                report(MissionClosed(mission_id=entry.id, outcome=entry.status), key("closed"))
        if unreported:
            with self._database:
                self._database.execute("UPDATE missions SET reported = 1 WHERE NOT reported")

    def close(self) -> None:
        self._database.close()

    def _select(self, condition: str, *values: str, newest: int = -1) -> list[StoredMission]:
        return [entry for _, entry in reversed(self._rows(condition, *values, newest=newest))]

    def _rows(
        self, condition: str, *values: str | int, newest: int
    ) -> list[tuple[int, StoredMission]]:
        query = f"SELECT sequence, record FROM missions WHERE {condition} ORDER BY 1 DESC LIMIT ?"
        rows = self._database.execute(query, (*values, newest)).fetchall()
        try:
            return [(number, StoredMission.model_validate_json(record)) for number, record in rows]
        except ValidationError as error:
            raise CorruptFileError(self._path, explain(error)) from error
