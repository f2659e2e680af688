"""A report as lines for a terminal."""

from collections.abc import Iterable, Iterator

from qualia_arena_recorder.audit import wording
from qualia_arena_recorder.audit.claims import Citation
from qualia_arena_recorder.audit.report import Report
from qualia_core.text import printable

INDENT = "  "
CITED = 3  # of the cause: those at its start


def as_text(report: Report) -> str:
    """Control characters, as in a place's name, are escaped."""
    lines = [wording.heading(report), "", report.summary, *_facts(report)]
    sections = {
        "Evidence that cannot be used": map(wording.unusable, report.unusable),
        "Mission" if report.mission_id else "Missions": _missions(report),
        "Story": _story(report),
        "Findings": _findings(report),
        "Drift": _drifts(report),
        "Notes": report.notes,
    }
    for title, section in sections.items():
        if body := [INDENT + line for line in section]:
            lines += "", title, *body
    return "\n".join(map(printable, lines))


def _facts(report: Report) -> Iterator[str]:
    if cause := report.cause:
        yield f"{INDENT}when      {wording.when(cause, report)}"
        yield f"{INDENT}where     {wording.where(cause)}"
        yield f"{INDENT}odds      {wording.odds(cause)}"
        yield from (f"{INDENT}cites     {wording.cited(each)}" for each in cause.citations[:CITED])
    yield f"{INDENT}evidence  {wording.extent(report)}"


def _missions(report: Report) -> Iterator[str]:
    shown, folded = wording.unfolded(report)
    if folded:
        yield f"--json also lists {wording.earlier(folded)}"
    for mission in shown:
        yield f"{wording.date_and_time(mission.submitted_ns)}  {mission.id}"
        yield INDENT + wording.ending(mission)
        yield from _cites(mission.citations)
        if mission.cause and not report.mission_id:
            yield f"{INDENT}{wording.blame(mission.cause)}: {mission.cause.text}"
            yield from _cites(mission.cause.citations)


def _story(report: Report) -> Iterator[str]:
    for episode in report.story:
        start = wording.moment(episode.start_ns, report)
        yield f"{start}  {episode.stage.value}, for {wording.length(episode)}: {episode.text}"
        yield from _cites(episode.citations)


def _drifts(report: Report) -> Iterator[str]:
    for drift in wording.changes(report.drifts):
        yield f"{drift.trend.value}: {drift.text}"
        yield from _cites(drift.citations)
    for line, group in wording.steady(report.drifts).items():
        yield f"steady: {line}"
        yield from _cites(citation for drift in group for citation in drift.citations)


def _findings(report: Report) -> Iterator[str]:
    for finding in report.findings:
        yield f"{finding.id}  {finding.text}"
        yield INDENT + wording.standing(finding)
        if finding.citations:
            yield from _cites(finding.citations)
        else:
            yield INDENT + wording.uncited(finding)


def _cites(citations: Iterable[Citation]) -> Iterator[str]:
    """The first one: `--json` has them all."""
    first, *others = citations
    yield f"{INDENT}cites {wording.cited(first)}" + f", and {len(others)} more" * bool(others)
