"""What is to be audited: a run, its last hour, or one mission."""

import time
from contextlib import closing, suppress
from dataclasses import dataclass, field

from qualia_arena_recorder.audit.verdicts import SHUT_DOWN, went_wrong
from qualia_arena_recorder.audit.windows import WINDOW_NS
from qualia_arena_recorder.mission_spans import (
    MissionSpan,
    find_mission,
    indexed_mission,
    likely_times,
)
from qualia_arena_recorder.segment_index import END_OF_TIME_NS, Gap, SegmentIndex, recorded_runs
from qualia_core.errors import ErrorCode, QualiaError, RefusedError
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.missions import Mission
from qualia_core.state.home import Home
from qualia_core.state.run import EXPLORE_FRONTIER
from qualia_core.storage.database import DISK_ERRORS
from qualia_runners.missions.store import MissionStore

UNENDED_NS = 600 * NS_PER_S  # read after the last word of a mission whose end is not recorded
MAX_NAMED, LOOK_BACK = 5, 200
POLL_S = 0.25
_ROUTINE = EXPLORE_FRONTIER, SHUT_DOWN


@dataclass(frozen=True)
class Subject:
    run_id: str
    from_ns: int = 0
    to_ns: int = END_OF_TIME_NS
    mission_id: str | None = None
    span: MissionSpan | None = None
    """None for a mission of which no usable segment has a word."""
    lost: list[Gap] = field(default_factory=list)
    """Where such a mission may have been."""
    lacks_its_end: bool = False
    """The mission store says that it ended while its run went on, and the evidence does not."""
    is_live: bool | None = None
    """Whether a mission with no end may still be running. By default the home tells."""


def subject_named(
    home: Home, name: str | None, run_id: str | None = None, wait_s: float = 0.0
) -> Subject:
    """A run or a mission by its id. With no name, `run_id` or else the last run with evidence."""
    if not (name := name or run_id):
        if not (runs := recorded_runs(home) or home.run_ids()[-1:]):
            raise RefusedError(ErrorCode.NOT_FOUND, f"no verdict: {home.path} has no evidence")
        return Subject(runs[0])
    if name in home.run_ids() or (name.isprintable() and SegmentIndex(home, name)):
        return Subject(name)
    return once_sealed(home, name, run_id, wait_s * bool(home.live_run_id()))


def once_sealed(home: Home, mission_id: str, run_id: str | None, wait_s: float) -> Subject:
    """A mission's end is sealed a moment after it is stored, or salvaged after a power cut."""
    deadline_s, indexed = time.monotonic() + wait_s, indexed_mission(home, mission_id, run_id)
    while True:
        index = SegmentIndex(home, indexed.run_id) if indexed and not indexed.is_open else None
        is_sealing = index is not None and index.is_being_sealed()
        subject = mission_subject(home, mission_id, run_id)
        has_end = subject.span and subject.span.ended_ns is not None
        if index is None or has_end or not is_sealing or time.monotonic() >= deadline_s:
            return subject
        newest = index.newest()
        while (
            time.monotonic() < deadline_s and index.is_being_sealed() and index.newest() == newest
        ):
            time.sleep(POLL_S)
            index = SegmentIndex(home, index.run_id)


def mission_subject(home: Home, mission_id: str, run_id: str | None = None) -> Subject:
    indexed, gaps = indexed_mission(home, mission_id, run_id), list[Gap]()
    if span := find_mission(home, mission_id, run_id, gaps):
        if span.ended_ns is not None:
            return Subject(span.run_id, span.from_ns, span.ended_ns, mission_id, span)
        has_ended = bool(indexed and not indexed.is_open and indexed.status != "interrupted")
        to_ns = span.last.time_ns + UNENDED_NS
        return Subject(span.run_id, span.from_ns, to_ns, mission_id, span, lacks_its_end=has_ended)
    if indexed:
        from_ns, to_ns = likely_times(indexed) or (0, END_OF_TIME_NS)
        near = [gap for gap in gaps if gap.from_ns <= to_ns and gap.to_ns >= from_ns]
        return Subject(indexed.run_id, mission_id=mission_id, lost=near or gaps)
    problem = f"the evidence in {home.path} has no run or mission {mission_id!r}"
    if run_id and run_id != mission_id:
        problem = f"the evidence in {home.path} has no mission {mission_id!r} in the run {run_id!r}"
    if gaps:
        others = f"; and {len(gaps) - MAX_NAMED} more" * (len(gaps) > MAX_NAMED)
        named = "; ".join(map(str, gaps[:MAX_NAMED])) + others
        problem = f"no verdict: {problem}, unless in what cannot be used ({named})"
    raise RefusedError(ErrorCode.NOT_FOUND, problem)


def last_failure(home: Home) -> Mission | None:
    """By the mission store, among its newest."""
    if home.missions.exists():
        with suppress(QualiaError, *DISK_ERRORS), closing(MissionStore(home.missions, "")) as store:
            newest = (m for _, m in store.page(LOOK_BACK) if (m.id, m.code) != _ROUTINE)
            return next((m for m in newest if went_wrong(m.status, m.code, m.skipped)), None)
    return None


def last_hour(home: Home, run_id: str) -> Subject:
    newest = SegmentIndex(home, run_id).newest()
    return Subject(run_id, newest.end_ns - WINDOW_NS, newest.end_ns) if newest else Subject(run_id)
