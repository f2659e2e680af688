"""Which part of a run's evidence is a mission's, and what that part lacks."""

from collections.abc import Iterable
from dataclasses import dataclass

from qualia_agent.replay.views import Extent, GapView
from qualia_arena_recorder.mission_spans import MissionSpan, find_mission
from qualia_arena_recorder.sealed import RunEvidence
from qualia_arena_recorder.segment_index import END_OF_TIME_NS, Gap, Problem, SealedSegment
from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.geometry.pose import NS_PER_MS, NS_PER_S
from qualia_core.missions import Mission
from qualia_core.rfc3339 import unix_ns_of
from qualia_core.state.home import Home

SILENCE_NS = 3 * NS_PER_S  # between two segments. Every node reports its health each second
LAST_MAP_NS = NS_PER_S  # the recorder adds the map to the segment that a mission's end closes
MAX_NAMED = 5
THINNED = "the robot stood idle, so only samples were recorded"
UNRECORDED = "nothing was recorded"


@dataclass(frozen=True)
class MissionEvidence:
    """By the receipts alone: no segment has been checked against its hash."""

    run: RunEvidence
    from_ns: int
    to_ns: int
    started_ns: int | None
    has_end: bool
    entries: list[SealedSegment | Gap]

    def extent(self) -> Extent:
        return Extent(
            from_ms=self.from_ns // NS_PER_MS,
            to_ms=-(-self.to_ns // NS_PER_MS),
            started_ms=self.started_ns and self.started_ns // NS_PER_MS,
            gaps=gaps_in(self.entries, self.from_ns, self.to_ns),
        )


def evidence_of(home: Home, mission: Mission) -> MissionEvidence:
    """Raises `RefusedError`, which says what became of it, if there is none to use."""
    span = find_mission(home, mission.id, mission.run_id)
    run = RunEvidence(home, mission.run_id)  # afterwards, so that it has all that was found
    if not span:
        raise _why_none(run, mission)
    to_ns = _end_ns(run, span, mission)
    entries = _present(run, span.from_ns, to_ns)
    ends_ns = (each.end_ns for each in entries if isinstance(each, SealedSegment))
    to_ns = next((end_ns for end_ns in ends_ns if 0 <= end_ns - to_ns <= LAST_MAP_NS), to_ns)
    # The time before the mission is given only as far back as it is unbroken.
    from_ns = max(span.from_ns, _start_ns(entries[0]))
    created_ns = unix_ns_of(mission.created_at)
    if not span.is_whole and created_ns and created_ns < span.last.time_ns:
        from_ns = max(from_ns, min(created_ns, _first_sealed(entries).start_ns))
    from_ns = from_ns or _first_sealed(entries).start_ns - NS_PER_S
    for gap in gaps_in(entries, from_ns, to_ns):
        if gap.kind != "thinned" and span.is_whole and gap.to_ms <= span.submitted_ns // NS_PER_MS:
            from_ns = min((gap.to_ms + 1) * NS_PER_MS, span.submitted_ns)
    entries = _present(run, from_ns, to_ns)
    return MissionEvidence(run, from_ns, to_ns, span.started_ns, span.ended_ns is not None, entries)


def gaps_in(entries: Iterable[SealedSegment | Gap], from_ns: int, to_ns: int) -> list[GapView]:
    """The unusable, the thinned and the unrecorded times between segments, cut to a range."""
    gaps, reached_ns = [], None
    for entry in _joined(entries):
        if reached_ns is not None and _start_ns(entry) - reached_ns > SILENCE_NS:
            gaps.append((reached_ns, _start_ns(entry), "unrecorded", UNRECORDED))
        if isinstance(entry, Gap):
            gaps.append((entry.from_ns, entry.to_ns, entry.problem.value, str(entry)))
        elif entry.thinned:
            gaps.append((entry.start_ns, entry.end_ns, "thinned", THINNED))
        reached_ns = entry.to_ns if isinstance(entry, Gap) else entry.end_ns
    if reached_ns is not None and to_ns - reached_ns > SILENCE_NS:
        gaps.append((reached_ns, to_ns, "unrecorded", UNRECORDED))
    return [
        GapView(
            from_ms=max(start_ns, from_ns) // NS_PER_MS,
            to_ms=min(end_ns, to_ns) // NS_PER_MS,
            kind=kind,  # type: ignore[arg-type]
            reason=reason,
        )
        for start_ns, end_ns, kind, reason in gaps
        if start_ns < to_ns and end_ns > from_ns
    ]


def named(reasons: list[str]) -> str:
    more = len(reasons) - MAX_NAMED
    return "; ".join(reasons[:MAX_NAMED]) + (f"; and {more:,} more" if more > 0 else "")


def _joined(entries: Iterable[SealedSegment | Gap]) -> list[SealedSegment | Gap]:
    """Segments in a row with one problem are one gap."""
    joined: list[SealedSegment | Gap] = []
    for entry in entries:
        last = joined[-1] if joined else None
        if isinstance(entry, Gap) and isinstance(last, Gap) and last.problem is entry.problem:
            joined[-1] = last.model_copy(
                update={"last_name": entry.last_name, "to_ns": entry.to_ns}
            )
        else:
            joined.append(entry)
    return joined


def _present(run: RunEvidence, from_ns: int, to_ns: int) -> list[SealedSegment | Gap]:
    """A receipt may outlast its file."""
    return [
        each if isinstance(each, Gap) or each.path.exists() else run.check(each) or each
        for each in run.index.between(from_ns, to_ns)
    ]


def _end_ns(run: RunEvidence, span: MissionSpan, mission: Mission) -> int:
    """If the evidence lacks its end, the record tells how much is lost."""
    if span.ended_ns is not None:
        return span.ended_ns
    newest = run.index.newest()
    sealed_ns = newest.end_ns if newest else span.last.time_ns
    created_ns, ended_ns = unix_ns_of(mission.created_at), unix_ns_of(mission.ended_at)
    if mission.status == "interrupted" or not (created_ns and ended_ns):
        return sealed_ns
    step_ns = span.submitted_ns - created_ns if span.is_whole else 0  # the wall clock's
    return max(ended_ns + step_ns, span.last.time_ns) + LAST_MAP_NS


def _why_none(run: RunEvidence, mission: Mission) -> RefusedError:
    from_ns = unix_ns_of(mission.created_at)
    to_ns = unix_ns_of(mission.ended_at) or END_OF_TIME_NS
    checked = (e if isinstance(e, Gap) else run.check(e) for e in run.index.between(from_ns, to_ns))
    gaps = list(filter(None, checked))
    problems = {gap.problem for gap in gaps}
    if problems - {Problem.EXPIRED}:
        reasons = named(list(map(str, gaps)))
        return RefusedError(ErrorCode.CONFLICT, f"none of its evidence can be used: {reasons}")
    if problems:
        return RefusedError(ErrorCode.NOT_FOUND, "its evidence has expired")
    if not run.index:
        return RefusedError(ErrorCode.NOT_FOUND, "its run has no evidence, or no longer")
    return RefusedError(ErrorCode.NOT_FOUND, "it was not recorded, or its evidence was removed")


def _first_sealed(entries: list[SealedSegment | Gap]) -> SealedSegment:
    return next(each for each in entries if isinstance(each, SealedSegment))


def _start_ns(entry: SealedSegment | Gap) -> int:
    return entry.from_ns if isinstance(entry, Gap) else entry.start_ns
