"""Finds when each mission was submitted, began and ended, from the evidence itself."""

from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, get_args

from qualia_arena_recorder.sealed import Record, RunEvidence
from qualia_arena_recorder.segment_index import END_OF_TIME_NS, Gap, recorded_runs
from qualia_core.errors import QualiaError
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.missions import Ended
from qualia_core.state.home import Home
from qualia_core.storage.database import DISK_ERRORS, open_database
from qualia_ros.topics import MISSION
from qualia_runners.missions.store import MIGRATIONS

LEAD_IN_NS = 15 * NS_PER_S
MAX_WAIT_NS = 60 * NS_PER_S  # of its time in the queue, which may have been other missions' time


@dataclass
class MissionSpan:
    """A mission as its run's evidence shows it. The times are log times."""

    run_id: str
    id: str
    last: Record
    """The message that ended it, or else its newest."""
    submitted_ns: int
    """If that part of the evidence cannot be used, the earliest that it can have been."""
    is_whole: bool
    """Its first message is there."""
    started_ns: int | None = None
    ended_ns: int | None = None

    @property
    def from_ns(self) -> int:
        """Where its story begins: what made it fail may have begun before it did."""
        waited_from_ns = self.started_ns - MAX_WAIT_NS if self.started_ns and self.is_whole else 0
        return max(max(self.submitted_ns, waited_from_ns) - LEAD_IN_NS, 0)

    @property
    def to_ns(self) -> int:
        return END_OF_TIME_NS if self.ended_ns is None else self.ended_ns

    @property
    def message(self) -> Any:
        """Old evidence has no `title` or `code`."""
        return self.last.decoded()


def find_mission(home: Home, mission_id: str, run_id: str | None = None) -> MissionSpan | None:
    """The newest with that id. None if no usable segment has a word of it."""
    run_id = run_id or indexed_run(home, mission_id)
    for each in [run_id] if run_id else recorded_runs(home):
        if span := mission_in(RunEvidence(home, each), mission_id):
            return span
    return None


def indexed_run(home: Home, mission_id: str) -> str | None:
    """The mission store spares a search through every run. A mirror has none."""
    query = "SELECT run_id FROM missions WHERE id = ? ORDER BY sequence DESC LIMIT 1"
    if home.missions.exists():
        with (
            suppress(QualiaError, *DISK_ERRORS),
            closing(open_database(home.missions, MIGRATIONS)) as database,
        ):
            for (run_id,) in database.execute(query, (mission_id,)):
                return str(run_id)
    return None


def mission_in(evidence: RunEvidence, mission_id: str) -> MissionSpan | None:
    """Reads back from the run's end, as far as the mission's first message."""
    found: list[Record] = []
    gaps: list[Gap] = []
    is_in_gap, wanted = False, mission_id.encode(errors="replace") + b"\0"
    for entry in evidence.index.newest_first():
        gap, records = entry if isinstance(entry, Gap) else None, []
        if not isinstance(entry, Gap):
            with evidence.open(entry) as file:
                gap = file.gap
                records = [r for r, _ in file.records([MISSION.name]) if _id_of(r) == wanted]
        if records:
            found, gaps = _changes([*records, *found]), []
        elif gap and (is_in_gap or not gaps):
            gaps.append(gap)
        elif not gap and found and _is_first(found[0].decoded()):
            break
        is_in_gap = bool(gap) and gap in gaps[-1:]
    spans = missions_among(evidence.run_id, [*reversed(gaps), *found])
    return spans[0] if spans else None


def missions_among(run_id: str, items: Iterable[Record | Gap]) -> list[MissionSpan]:
    """From a run's `mission` messages and its gaps, in order."""
    spans: dict[str, MissionSpan] = {}
    gap_from_ns: int | None = None
    for item in items:
        if isinstance(item, Gap):
            gap_from_ns = item.from_ns if gap_from_ns is None else gap_from_ns
            continue
        message = item.decoded()
        if not (span := spans.get(message.id)):
            is_whole = _is_first(message)
            if message.status == "interrupted" and gap_from_ns is None:
                continue  # an earlier run left it open
            submitted_ns = item.time_ns if is_whole or gap_from_ns is None else gap_from_ns
            span = spans[message.id] = MissionSpan(run_id, message.id, item, submitted_ns, is_whole)
        gap_from_ns = None
        if span.ended_ns is None:
            span.last = item
            if message.status == "running" and span.started_ns is None:
                span.started_ns = item.time_ns
            elif message.status in get_args(Ended):
                span.ended_ns = item.time_ns
    return list(spans.values())


def _id_of(record: Record) -> bytes:
    """The first field, with its terminator."""
    size = int.from_bytes(record.data[4:8], "little" if record.data[1] else "big")
    return record.data[8 : 8 + size]


def _changes(records: list[Record]) -> list[Record]:
    """The first, the first that is running, and the first that is ended or else the last."""
    kept = {"first": records[0]}
    for record in records:
        kept["last"] = record
        if (status := record.decoded().status) == "running":
            kept.setdefault("running", record)
        elif status in get_args(Ended):
            break
    return sorted(set(kept.values()), key=records.index)


def _is_first(message: Any) -> bool:
    return message.status in ("queued", "running") and not message.elapsed_s
