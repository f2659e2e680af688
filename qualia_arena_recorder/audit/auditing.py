"""Audits a subject: reads its evidence a window at a time, and puts the report together."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from heapq import nlargest
from operator import attrgetter
from typing import NamedTuple

from qualia_arena_recorder.audit import wording
from qualia_arena_recorder.audit.cause import diagnose
from qualia_arena_recorder.audit.citations import cite
from qualia_arena_recorder.audit.claims import Cause, Citation, Diagnosis, Episode, Stage
from qualia_arena_recorder.audit.findings import Finding, Review
from qualia_arena_recorder.audit.recording import STATES
from qualia_arena_recorder.audit.report import UNFINISHED, AuditedMission, Report, UsedSegment
from qualia_arena_recorder.audit.review import review
from qualia_arena_recorder.audit.scene import Scene, scene_of
from qualia_arena_recorder.audit.selection import Selection
from qualia_arena_recorder.audit.signals import SignalReader, Signals
from qualia_arena_recorder.audit.subject import Subject
from qualia_arena_recorder.audit.verdicts import SHUT_DOWN, Outcome, went_wrong
from qualia_arena_recorder.audit.verifier import RefusedReportError, verify
from qualia_arena_recorder.audit.windows import Entry, merged, windows_of
from qualia_arena_recorder.mission_spans import MissionSpan, missions_among, noting_gaps
from qualia_arena_recorder.payloads import THINNED_TOPIC
from qualia_arena_recorder.sealed import RunEvidence
from qualia_arena_recorder.segment_index import (
    Gap,
    Problem,
    SealedSegment,
    SegmentIndex,
    recorded_runs,
)
from qualia_core import __version__
from qualia_core.state.home import Home
from qualia_core.state.private_paths import PrivatePaths
from qualia_ros.topics import MISSION

MAX_EPISODES = MAX_MISSIONS = 200
_ROUTINE = (Problem.EXPIRED, Problem.UNSEALED)  # at the two ends of any long run


class Audit(NamedTuple):
    report: Report
    scene: Scene | None


def audit(
    home: Home,
    subject: Subject,
    notes: Iterable[str] = (),
    on_progress: Callable[[float], None] = lambda _: None,
) -> Audit:
    """The report has been verified, and holds no path of the home."""
    notes = list(notes)
    with suppress(RefusedReportError):  # retention may have taken a segment meanwhile
        return _Auditor(home, subject, notes).run(on_progress)
    return _Auditor(home, subject, notes).run(on_progress)


class _Auditor:
    def __init__(self, home: Home, subject: Subject, notes: list[str]) -> None:
        self._home, self._subject, self._notes = home, subject, list(notes)
        self._evidence = RunEvidence(home, subject.run_id)
        is_live = subject.is_live
        self._is_live = _may_be_live(home, subject.run_id) if is_live is None else is_live
        self._gaps = list(subject.lost)
        self._spans: dict[str, MissionSpan] = {}
        self._missions: dict[str, AuditedMission] = {}
        self._story: deque[Episode] = deque(maxlen=MAX_EPISODES)
        self._episodes = 0
        self._cause: Cause | None = None
        self._explains_a_mission = self._has_evidence = False
        self._scene: Scene | None = None
        self._review, self._findings = Review(), dict[str, Finding]()

    def run(self, on_progress: Callable[[float], None]) -> Audit:
        subject, entries = self._subject, list[Entry]()
        if subject.span or not subject.mission_id:
            entries = list(self._evidence.index.between(subject.from_ns, subject.to_ns))
            self._find_missions(entries)
        elif not subject.lost:
            self._notes.append(
                "The history lists this mission, but no segment does. Either it was not recorded, "
                "or the run's last segments were removed, which a mirror of the evidence shows"
            )
        unusable = {gap.sha256: gap for gap in self._gaps}
        entries = [e if isinstance(e, Gap) else unusable.get(e.sha256, e) for e in entries]
        ranges = ((span.from_ns, span.last.time_ns) for span in self._spans.values())
        windows = windows_of(entries, ranges)
        for done, window in enumerate(windows):
            on_progress(done / len(windows))
            self._audit_window(window, is_last=window is windows[-1])
        report = self._report(self._intact(entries))
        paths = PrivatePaths.of(self._home, self._evidence.recorded_homes)
        report = Report.model_validate(_hidden(report.model_dump(mode="json"), paths))
        verify(self._home, report, self._findings.values())
        return Audit(report, self._scene)

    def _find_missions(self, entries: list[Entry]) -> None:
        """This pass hashes every segment, so it also finds those that cannot be used."""
        subject = self._subject
        items = self._evidence.read_segments(
            entries, subject.from_ns, subject.to_ns, [MISSION.name]
        )
        spans = missions_among(subject.run_id, noting_gaps(items, self._gaps))
        if subject.span:
            spans = [subject.span]
        spans = [span for span in spans if span.to_ns >= subject.from_ns]
        missions = map(self._described, spans)
        kept = nlargest(MAX_MISSIONS, missions, key=attrgetter("went_wrong", "submitted_ns"))
        if len(spans) > len(kept):
            self._notes.append(
                f"Of {len(spans):,} missions, {len(kept)} are listed: the last that went wrong, "
                "and then the last of the others."
            )
        kept.sort(key=lambda each: each.submitted_ns)
        self._missions = {each.id: each for each in kept}
        self._spans = {span.id: span for span in spans if span.id in self._missions}

    def _described(self, span: MissionSpan) -> AuditedMission:
        message = span.message
        status, reason, code = message.status, message.reason, getattr(message, "code", "")
        is_left_open = span.ended_ns is None and (not self._is_live or self._subject.lacks_its_end)
        if is_left_open:
            reason = f"the evidence does not hold its end; it was last {status}" + (
                f": {reason}" if reason else ""
            )
            status = UNFINISHED
        return AuditedMission(
            id=span.id,
            title=getattr(message, "title", "") or message.kind,
            status=status,
            reason=reason,
            code=code,
            skipped=message.skipped,
            submitted_ns=span.submitted_ns,
            ended_ns=span.ended_ns,
            went_wrong=is_left_open or went_wrong(status, code, message.skipped),
            citations=(cite(span.last),),
        )

    def _audit_window(self, window: list[Entry], *, is_last: bool) -> None:
        sealed = self._intact(window)
        from_ns = max(sealed[0].start_ns, self._subject.from_ns)
        to_ns = min(sealed[-1].end_ns, self._subject.to_ns)
        signals = self._signals(window, from_ns, to_ns)
        if not (signals and (sealed := self._intact(window))):
            return
        self._has_evidence = True
        diagnosis = diagnose(signals, self._subject.mission_id or "")
        self._story += diagnosis.story
        self._episodes += len(diagnosis.story)
        of_missions = list(self._explain_missions(signals, diagnosis, from_ns, to_ns))
        troubles = [each for each in of_missions if each.symptom != SHUT_DOWN]
        of_mission = next(reversed(of_missions if self._subject.mission_id else troubles), None)
        of_run = None if self._subject.mission_id else diagnosis.cause
        cause = of_mission or self._doubted(of_run, from_ns, to_ns)
        if of_mission or (cause and not self._explains_a_mission):
            self._cause, self._explains_a_mission = cause, of_mission is not None
            self._scene = scene_of(signals.map, signals.times_ns, signals.poses, cause)
        elif is_last and not self._cause:
            self._scene = scene_of(signals.map, signals.times_ns, signals.poses, None)

        gaps = merged(self._gaps) if is_last else [e for e in window if isinstance(e, Gap)]
        selection = Selection(self._evidence, from_ns, to_ns, sealed, gaps)
        diagnosis = Diagnosis(cause=None if of_mission else cause, story=diagnosis.story)
        self._note_review(review(self._home, selection, signals, diagnosis, troubles))

    def _signals(self, window: list[Entry], from_ns: int, to_ns: int) -> Signals | None:
        """None if it holds nothing but state, such as the map."""
        reader, seen = SignalReader(), set()
        for item in self._evidence.read_segments(window, from_ns, to_ns, SignalReader.TOPICS):
            if isinstance(item, Gap):
                self._gaps.append(item)
                reader.add_gap(item)
            else:
                reader.add(item)
                seen.add(item.topic)
        return reader.finish() if seen.difference(STATES, [THINNED_TOPIC]) else None

    def _explain_missions(
        self, signals: Signals, whole: Diagnosis, from_ns: int, to_ns: int
    ) -> Iterator[Cause]:
        """Gives a cause to each that went wrong in the window, and yields it."""
        for mission in self._missions.values():
            span = self._spans[mission.id]
            if self._subject.mission_id:
                cause = whole.cause
            elif mission.went_wrong and span.submitted_ns <= to_ns and span.last.time_ns >= from_ns:
                cause = diagnose(signals, mission.id).cause
            else:
                continue
            if cause := self._doubted(cause, span.submitted_ns, span.last.time_ns):
                self._missions[mission.id] = mission.model_copy(update={"cause": cause})
                yield cause

    def _doubted(self, cause: Cause | None, from_ns: int, to_ns: int) -> Cause | None:
        """Something else may have gone wrong first, in what cannot be used."""
        if not cause:
            return None
        gaps = [
            gap
            for gap in self._gaps
            if gap.from_ns < to_ns and gap.to_ns > from_ns
            if gap.problem is not Problem.UNRECORDED or cause.stage is not Stage.COMPUTE
        ]
        if gaps and all(each.topic == MISSION.name for each in cause.citations):
            return None  # it rests on the absence of any other symptom
        is_doubted = any(gap.from_ns < cause.start_ns for gap in gaps)
        return cause.model_copy(update={"is_sure": False}) if is_doubted else cause

    def _note_review(self, newer: Review) -> None:
        """The newest drift stands, and a finding was seen here if it was in any window."""
        for finding in newer.findings:
            was_seen = (earlier := self._findings.get(finding.id)) and earlier.seen_here
            seen = {"seen_here": bool(was_seen or finding.seen_here)}
            self._findings[finding.id] = finding.model_copy(update=seen)
        if newer.drifts or not self._review.drifts:
            self._review = newer

    def _intact(self, entries: list[Entry]) -> list[SealedSegment]:
        unusable = {gap.sha256 for gap in self._gaps}
        return [e for e in entries if not isinstance(e, Gap) and e.sha256 not in unusable]

    def _outcome(self) -> Outcome:
        if not self._has_evidence:
            return Outcome.NO_EVIDENCE
        if self._cause:
            return Outcome.CAUSE
        troubled = [self._spans[each.id] for each in self._missions.values() if each.is_unexplained]
        if span := self._subject.span:
            is_open = self._missions[span.id].ended_ns is None and self._is_live
            hiding = (
                gap.to_ns > span.submitted_ns and not (is_open and gap.problem is Problem.UNSEALED)
                for gap in self._gaps
            )
        else:
            hiding = (
                gap.problem not in _ROUTINE
                or any(gap.from_ns < s.to_ns and gap.to_ns > s.submitted_ns for s in troubled)
                for gap in self._gaps
            )
        if any(hiding) or self._subject.lacks_its_end:
            return Outcome.INCOMPLETE
        return Outcome.UNEXPLAINED if troubled else Outcome.CLEAN

    def _report(self, read: list[SealedSegment]) -> Report:
        subject, gaps = self._subject, merged(self._gaps)
        outcome = self._outcome()
        missions = tuple(self._missions.values())
        findings = sorted(self._findings.values(), key=lambda finding: not finding.seen_here)
        if self._episodes > MAX_EPISODES:
            self._notes.append(f"Of {self._episodes:,} episodes, the last {MAX_EPISODES} are told.")
        used = [UsedSegment(run_id=subject.run_id, name=s.path.name, sha256=s.sha256) for s in read]
        cited = [each for drift in self._review.drifts for each in drift.citations]
        cited += (each for finding in findings for each in finding.citations)
        return Report(
            qualia_version=__version__,
            run_id=subject.run_id,
            mission_id=subject.mission_id,
            outcome=outcome,
            summary=wording.summary(outcome, self._cause, missions, gaps),
            cause=self._cause,
            from_ns=max(read[0].start_ns, subject.from_ns) if read else None,
            to_ns=min(read[-1].end_ns, subject.to_ns) if read else None,
            unusable=tuple(gaps),
            missions=missions,
            story=tuple(self._story),
            drifts=self._review.drifts,
            findings=tuple(findings),
            findings_given=tuple(self._findings),
            notes=(*self._notes, *self._review.notes),
            segments=(*used, *_other_segments(self._home, cited, used)),
        )


def _may_be_live(home: Home, run_id: str) -> bool:
    """A mirror is often pulled in the middle of a mission."""
    return run_id in (recorded_runs(home)[:1] if home.is_mirror() else [home.live_run_id()])


def _other_segments(
    home: Home, citations: Iterable[Citation], known: list[UsedSegment]
) -> Iterator[UsedSegment]:
    """A citation names no run, so the segment is looked up by its time in each."""
    times_ns = {citation.sha256: citation.time_ns for citation in citations}
    for segment in known:
        times_ns.pop(segment.sha256, None)
    for run_id in recorded_runs(home) if times_ns else ():
        index = SegmentIndex(home, run_id)
        for sha256, time_ns in list(times_ns.items()):
            for entry in index.between(time_ns, time_ns):
                if not isinstance(entry, Gap) and entry.sha256 == sha256:
                    del times_ns[sha256]
                    yield UsedSegment(run_id=run_id, name=entry.path.name, sha256=sha256)
        if not times_ns:
            return


def _hidden(value: object, paths: PrivatePaths) -> object:
    """In sentences only: a topic's name may look like a path."""
    if isinstance(value, dict):
        return {k: v if k == "citations" else _hidden(v, paths) for k, v in value.items()}
    if isinstance(value, list):
        return [_hidden(each, paths) for each in value]
    return paths.hide(value) if isinstance(value, str) else value
