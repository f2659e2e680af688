"""Refuses a report that cites what is not in the sealed evidence, or that drops a finding."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from qualia_arena_recorder.audit.citations import unresolved
from qualia_arena_recorder.audit.claims import Citation
from qualia_arena_recorder.audit.findings import Finding
from qualia_arena_recorder.audit.report import Report, UsedSegment
from qualia_arena_recorder.audit.verdicts import Outcome
from qualia_arena_recorder.sealed import RunEvidence
from qualia_arena_recorder.segment_index import END_OF_TIME_NS, Gap
from qualia_core.errors import QualiaError
from qualia_core.state.home import Home


class RefusedReportError(QualiaError):
    def __init__(self, problems: list[str]) -> None:
        others = f", and {len(problems) - 1} more" * (len(problems) > 1)
        super().__init__(f"the report is refused: {problems[0]}{others}")
        self.problems = problems


def verify(home: Home, report: Report, given: Iterable[Finding] = ()) -> None:
    """`given` is what the report was made from, beside what it says that it was given."""
    found = (*_dropped(report, given), *_unfounded(report), *_unresolved(home, report))
    if problems := list(dict.fromkeys(found)):
        raise RefusedReportError(problems)


def spoiled_segments(home: Home, report: Report) -> list[str]:
    """Of those that were read. That nothing went wrong earlier rests on them all, cited or not."""
    evidence = RunEvidence(home, report.run_id)
    wanted = {each.sha256: each.name for each in report.segments if each.run_id == report.run_id}
    problems = []
    for entry in evidence.index.between(0, END_OF_TIME_NS):
        if not isinstance(entry, Gap) and entry.sha256 in wanted:
            del wanted[entry.sha256]
            problems += [str(gap)] if (gap := evidence.check(entry)) else []
    return problems + [f"{name}: expired or missing, with its receipt" for name in wanted.values()]


def _dropped(report: Report, given: Iterable[Finding]) -> Iterator[str]:
    held = {finding.id for finding in report.findings}
    for finding_id in (*report.findings_given, *(finding.id for finding in given)):
        if finding_id not in held:
            yield f"it drops the finding {finding_id}"


def _unfounded(report: Report) -> Iterator[str]:
    if (report.cause is not None) != (report.outcome is Outcome.CAUSE):
        yield f"its outcome, {report.outcome.value}, disagrees with its cause"
    if report.outcome is Outcome.UNEXPLAINED and not any(m.is_unexplained for m in report.missions):
        yield "its outcome, unexplained, disagrees with its missions"
    own = {each.sha256 for each in report.segments if each.run_id == report.run_id}
    if report.outcome.is_verdict and not own:
        yield "it gives a verdict with no evidence"
    for citation in report.citations(of_other_runs=False):
        if citation.sha256 not in own:
            yield f"{_named(citation)} is not of a segment that it read"
    for finding in report.findings:
        if not (finding.citations or finding.uncited):
            yield f"the finding {finding.id} cites nothing"


def _unresolved(home: Home, report: Report) -> Iterator[str]:
    segments: dict[str, UsedSegment] = {each.sha256: each for each in report.segments}
    by_run: dict[str, list[Citation]] = defaultdict(list)
    for citation in report.citations():
        if citation.sha256 in segments:
            by_run[segments[citation.sha256].run_id].append(citation)
        else:
            yield f"{_named(citation)} is not of a segment that it read"
    for run_id, citations in by_run.items():
        for citation, gap in unresolved(RunEvidence(home, run_id), citations).items():
            name = segments[citation.sha256].name
            yield f"it cites {gap}" if gap else f"{_named(citation)} does not resolve in {name}"


def _named(citation: Citation) -> str:
    place = f"{citation.sha256[:12]}@{citation.offset}+{citation.offset_in_chunk}"
    return f"the citation {place} of {citation.topic} at {citation.time_ns}"
