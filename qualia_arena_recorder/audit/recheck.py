"""Checks a report that has been elsewhere, and so may have been edited as a whole."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from qualia_arena_recorder.audit import wording
from qualia_arena_recorder.audit.auditing import audit
from qualia_arena_recorder.audit.claims import Cause, Episode
from qualia_arena_recorder.audit.finding_log import SAME_PLACE_M, distance_m
from qualia_arena_recorder.audit.findings import Finding, Kind
from qualia_arena_recorder.audit.report import UNFINISHED, Report
from qualia_arena_recorder.audit.subject import Subject, mission_subject
from qualia_arena_recorder.audit.verifier import RefusedReportError, spoiled_segments, verify
from qualia_core import __version__
from qualia_core.state.home import Home


class Recheck(NamedTuple):
    problems: list[str]
    not_compared: str = ""
    """Why its verdict could not be compared with that of a new audit."""


def recheck(home: Home, report: Report) -> Recheck:
    problems = [f"it rests on {each}" for each in spoiled_segments(home, report)]
    try:
        verify(home, report)
    except RefusedReportError as error:
        problems += error.problems
    if problems:
        return Recheck(problems)
    if report.qualia_version != __version__:
        return Recheck([], f"Qualia {report.qualia_version} made it")
    if report.to_ns is None:
        return Recheck([], "it read no evidence")
    subject = Subject(report.run_id, to_ns=report.to_ns)
    if report.mission_id:
        subject = mission_subject(home, report.mission_id, report.run_id)
    was_live = any(m.ended_ns is None and m.status != UNFINISHED for m in report.missions)
    again = audit(home, replace(subject, is_live=was_live)).report
    if again.to_ns != report.to_ns or not _read_by(again) <= _read_by(report):
        return Recheck([], "this home has evidence that it did not read")
    return Recheck(list(_differences(report, again)))


def _differences(report: Report, again: Report) -> Iterator[str]:
    """Drift is not compared, since it depends on what has been learned since."""
    for finding in again.findings:
        is_due = finding.seen_here and finding.kind is Kind.CAUSE
        if is_due and not any(_is_same(finding, held) for held in report.findings):
            yield f"it drops the finding {finding.id}"
    has_same_gaps = report.unusable in ((), again.unusable)  # one may have expired since
    has_other_outcome = has_same_gaps and again.outcome is not report.outcome
    if has_other_outcome or _gist(again.cause) != _gist(report.cause):
        yield f"its evidence gives another verdict: {again.summary}"
    elif report.summary != wording.summary(
        report.outcome, report.cause, report.missions, report.unusable
    ):
        yield "its summary is not that of its verdict"
    listed = {each.id: (each.went_wrong, _gist(each.cause)) for each in report.missions}
    for mission in again.missions:
        if listed.get(mission.id) != (mission.went_wrong, _gist(mission.cause)):
            yield f"its evidence gives another verdict on {mission.id}"
    if list(map(_gist, again.story)) != list(map(_gist, report.story)):
        yield "its evidence tells another story"


def _is_same(a: Finding, b: Finding) -> bool:
    """A place's finding takes the id of the first one nearby, so two homes can name it apart."""
    if (a.stage, a.symptom, a.subject) != (b.stage, b.symptom, b.subject):
        return False
    return distance_m(a.place, b.place) <= 2 * SAME_PLACE_M if a.place and b.place else a.id == b.id


def _read_by(report: Report) -> set[str]:
    return {each.sha256 for each in report.segments if each.run_id == report.run_id}


def _gist(episode: Episode | None) -> object:
    """As it is shown, so that another computer's last digits do not count."""
    if not episode:
        return None
    is_sure = isinstance(episode, Cause) and episode.is_sure
    what = episode.stage, episode.symptom, episode.text
    return *what, episode.start_ns, wording.where(episode), is_sure
