"""Checks a report that has been elsewhere, and so may have been edited as a whole."""

from collections.abc import Iterator

from qualia_arena_recorder.audit.auditing import audit
from qualia_arena_recorder.audit.findings import Kind
from qualia_arena_recorder.audit.report import Report
from qualia_arena_recorder.audit.subject import Subject, mission_subject
from qualia_arena_recorder.audit.verifier import RefusedReportError, spoiled_segments, verify
from qualia_core.state.home import Home


def problems_of(home: Home, report: Report) -> list[str]:
    problems = [f"it rests on {each}" for each in spoiled_segments(home, report)]
    try:
        verify(home, report)
    except RefusedReportError as error:
        problems += error.problems
    return problems or list(_differences(home, report))


def _differences(home: Home, report: Report) -> Iterator[str]:
    """From a new audit of the same evidence. Drift depends on what has been learned since."""
    if report.from_ns is None or report.to_ns is None:
        return
    subject = Subject(report.run_id, report.from_ns, report.to_ns)
    if report.mission_id:
        subject = mission_subject(home, report.mission_id, report.run_id)
    again = audit(home, subject).report
    is_comparable = again.qualia_version == report.qualia_version and again.to_ns == report.to_ns
    if not is_comparable or not _read_by(again) <= _read_by(report):
        return
    held = {finding.id for finding in report.findings}
    for finding in again.findings:
        if finding.seen_here and finding.kind is Kind.CAUSE and finding.id not in held:
            yield f"it drops the finding {finding.id}"
    if _gist(again) != _gist(report):
        yield f"its evidence gives another verdict: {again.summary}"


def _read_by(report: Report) -> set[str]:
    return {each.sha256 for each in report.segments if each.run_id == report.run_id}


def _gist(report: Report) -> object:
    return (cause.stage, cause.symptom, cause.start_ns) if (cause := report.cause) else None
