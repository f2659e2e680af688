"""Finds when each mission was submitted, began and ended, from the evidence itself."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, get_args

from qualia_arena_recorder.sealed import Record, RunEvidence
from qualia_arena_recorder.segment_index import END_OF_TIME_NS, Gap, Problem, recorded_runs
from qualia_core.errors import QualiaError
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.missions import Ended, Mission
from qualia_core.state.home import Home
from qualia_core.state.run import EXPLORE_FRONTIER
from qualia_core.storage.database import DISK_ERRORS
from qualia_ros.topics import MISSION
from qualia_runners.missions.store import MissionStore

LEAD_IN_NS = 15 * NS_PER_S
MAX_WAIT_NS = 60 * NS_PER_S  # of its time in the queue, which may have been other missions' time
CLOCK_MARGIN_NS = 60 * NS_PER_S  # between the wall clock of a mission's record and log times
_MISSION_ID = re.compile(rf".+-[0-9a-f]{{10}}|{EXPLORE_FRONTIER}")
_ENDED = get_args(Ended)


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


def find_mission(
    home: Home, mission_id: str, run_id: str | None = None, unusable: list[Gap] | None = None
) -> MissionSpan | None:
    """The newest with that id. None if no usable segment has a word of it.

    The gaps that the search meets are added to `unusable`.
    """
    unusable = [] if unusable is None else unusable
    if indexed := indexed_mission(home, mission_id, run_id):
        run_id = indexed.run_id
        if times_ns := likely_times(indexed):
            gaps: list[Gap] = []
            items = noting_gaps(RunEvidence(home, run_id).read(*times_ns, [MISSION.name]), gaps)
            span = next((s for s in missions_among(run_id, items) if s.id == mission_id), None)
            is_settled = (span and span.is_whole) or _has_expired(gaps, times_ns[0])
            if is_settled and (span is None or span.ended_ns is not None):
                unusable += gaps
                return span
    elif not (run_id or _MISSION_ID.fullmatch(mission_id)):
        return None
    for each in [run_id] if run_id else recorded_runs(home):
        if found := mission_in(RunEvidence(home, each), mission_id, unusable):
            return found
    return None


def indexed_mission(home: Home, mission_id: str, run_id: str | None = None) -> Mission | None:
    """The mission store spares a search through every run. A mirror has none."""
    if home.missions.exists():
        with (
            suppress(QualiaError, UnicodeError, *DISK_ERRORS),
            closing(MissionStore(home.missions, "")) as store,
        ):
            return row[1] if (row := store.row(mission_id, run_id)) else None
    return None


def likely_times(mission: Mission) -> tuple[int, int] | None:
    """Where to look in the evidence. It is wrong if the wall clock stepped during the run."""
    if not (mission.created_at and mission.ended_at):
        return None
    from_ns, to_ns = (
        int(datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp() * NS_PER_S)
        for text in (mission.created_at, mission.ended_at)
    )
    return from_ns - CLOCK_MARGIN_NS, to_ns + CLOCK_MARGIN_NS


def mission_in(
    evidence: RunEvidence, mission_id: str, unusable: list[Gap] | None = None
) -> MissionSpan | None:
    """Reads back from the run's end, as far as the mission's first message."""
    found: list[Record] = []
    gap_before: Gap | None = None  # the earliest of those in a row before the first that is found
    is_in_gap = False
    for entry in evidence.index.newest_first():
        gap, records = entry if isinstance(entry, Gap) else None, []
        if not isinstance(entry, Gap):
            with evidence.open(entry) as file:
                gap = file.gap
                messages = (record for record, _ in file.records([MISSION.name]))
                records = [each for each in messages if _id_and_status(each)[0] == mission_id]
        if gap and unusable is not None:
            unusable.append(gap)
        if records:
            found, gap_before = _changes([*records, *found]), None
        elif gap and (is_in_gap or not gap_before):
            gap_before = gap
        elif found and _is_first(found[0]):
            break
        is_in_gap = gap is not None and gap is gap_before
    spans = missions_among(evidence.run_id, [gap_before, *found] if gap_before else [*found])
    return spans[0] if spans else None


def missions_among(run_id: str, items: Iterable[Record | Gap]) -> list[MissionSpan]:
    """From a run's `mission` messages and its gaps, in order."""
    spans: dict[str, MissionSpan] = {}
    gap_from_ns: int | None = None
    for item in items:
        if isinstance(item, Gap):
            gap_from_ns = item.from_ns if gap_from_ns is None else gap_from_ns
            continue
        mission_id, status = _id_and_status(item)
        if not (span := spans.get(mission_id)):
            if status == "interrupted" and gap_from_ns is None:
                continue  # an earlier run left it open
            is_whole = _is_first(item)
            submitted_ns = item.time_ns if is_whole or gap_from_ns is None else gap_from_ns
            span = spans[mission_id] = MissionSpan(run_id, mission_id, item, submitted_ns, is_whole)
        gap_from_ns = None
        if span.ended_ns is None:
            span.last = item
            if status == "running" and span.started_ns is None:
                span.started_ns = item.time_ns
            elif status in _ENDED:
                span.ended_ns = item.time_ns
    return list(spans.values())


def noting_gaps(items: Iterable[Record | Gap], gaps: list[Gap]) -> Iterator[Record | Gap]:
    for item in items:
        if isinstance(item, Gap):
            gaps.append(item)
        yield item


def _has_expired(gaps: list[Gap], from_ns: int) -> bool:
    """The usual fate of an old mission's beginning, or of all of it. No search would find more."""
    return any(
        gap.problem is Problem.EXPIRED and gap.to_ns >= from_ns + CLOCK_MARGIN_NS for gap in gaps
    )


def _id_and_status(record: Record) -> tuple[str, str]:
    """Every version begins with the id, the kind and the status. To decode the rest is slow."""
    data, end, fields = record.data, 4, []
    for _ in range(3):
        start = end + -end % 4 + 4
        end = start + int.from_bytes(data[start - 4 : start], "little" if data[1] else "big")
        fields.append(data[start : end - 1].decode(errors="replace"))
    return fields[0], fields[2]


def _changes(records: list[Record]) -> list[Record]:
    """The first, the first that is running, and the first that is ended or else the last."""
    kept = {"first": 0}
    for index, record in enumerate(records):
        kept["last"] = index
        if (status := _id_and_status(record)[1]) == "running":
            kept.setdefault("running", index)
        elif status in _ENDED:
            break
    return [records[index] for index in sorted(set(kept.values()))]


def _is_first(record: Record) -> bool:
    message = record.decoded()
    return message.status in ("queued", "running") and not message.elapsed_s
