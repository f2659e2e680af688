"""A report as one HTML file. It has no script, and fetches nothing."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from qualia_arena_recorder.audit import wording
from qualia_arena_recorder.audit.claims import Citation
from qualia_arena_recorder.audit.figures import map_figure, timeline
from qualia_arena_recorder.audit.markup import Child, Markup, tag
from qualia_arena_recorder.audit.report import HTML_POLICY, AuditedMission, Report
from qualia_arena_recorder.audit.scene import Scene

STYLE = Path(__file__).with_name("page.css")


def as_html(report: Report, scene: Scene | None) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=HTML_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", wording.heading(report)),
        tag("style", Markup(STYLE.read_text())),
    )
    figures = [map_figure(scene, report)] if scene else []
    if report.from_ns is not None and report.to_ns is not None:
        figures.append(timeline(report, report.from_ns, report.to_ns))
    is_of_mission = bool(report.mission_id and report.missions)
    body = tag(
        "body",
        tag("p", wording.heading(report), class_="faint"),
        tag("h1", wording.ending(report.missions[0])) if is_of_mission else None,
        _verdict(report),
        _section("Evidence that cannot be used", _plain(map(wording.unusable, report.unusable))),
        tag("div", *figures, class_="figures"),
        _section("Story", _story(report)),
        _section("Mission" if is_of_mission else "Missions", _missions(report)),
        _section("Findings", _findings(report)),
        _section("Drift", _drifts(report)),
        _section("Notes", _plain(report.notes)),
        _segments(report),
    )
    return f"<!doctype html>\n{tag('html', head, body, lang='en').source}\n"


def _verdict(report: Report) -> Markup:
    facts = {}
    if cause := report.cause:
        facts = {
            "When": wording.when(cause, report),
            "Where": wording.where(cause),
            "Odds": wording.odds(cause),
        }
    facts["Evidence"] = wording.extent(report)
    listed = (each for key, text in facts.items() for each in (tag("dt", key), tag("dd", text)))
    parts = tag("h2", report.summary), tag("dl", *listed), _cites(cause.citations if cause else ())
    return tag("section", *parts, id="verdict", data_outcome=report.outcome.value)


def _story(report: Report) -> Iterator[Markup]:
    for episode in report.story:
        when = f"{wording.moment(episode.start_ns, report)}, for {wording.length(episode)}"
        yield _item(episode.stage.value, episode.text, when, _cites(episode.citations))


def _missions(report: Report) -> Iterator[Markup]:
    def item(mission: AuditedMission) -> Markup:
        more: list[Child] = [_cites(mission.citations)]
        if (cause := mission.cause) and not report.mission_id:
            more += tag("p", f"{wording.blame(cause)}: {cause.text}"), _cites(cause.citations)
        about = f"{mission.id}, sent {wording.date_and_time(mission.submitted_ns)}"
        label = f"{mission.skipped} skipped" if mission.skipped else mission.status
        return _item(label, wording.ending(mission), about, *more)

    shown, folded = wording.unfolded(report)
    if folded:
        listed = tag("ul", *map(item, folded))
        yield tag("li", tag("details", tag("summary", wording.earlier(folded)), listed))
    yield from map(item, shown)


def _findings(report: Report) -> Iterator[Markup]:
    for finding in report.findings:
        basis = _cites(finding.citations) or tag("p", wording.uncited(finding), class_="faint")
        yield _item(finding.id, finding.text, wording.standing(finding), basis)


def _drifts(report: Report) -> Iterator[Markup]:
    for drift in wording.changes(report.drifts):
        yield _item(drift.trend.value, drift.text, "", _cites(drift.citations))
    for line, group in wording.steady(report.drifts).items():
        each = (part for drift in group for part in (tag("p", drift.text), _cites(drift.citations)))
        yield _item("steady", line, "", tag("details", tag("summary", "Each signal"), *each))


def _segments(report: Report) -> Markup:
    listed = (tag("li", each.name, " ", tag("code", each.sha256)) for each in report.segments)
    title = f"The SHA-256 of each segment. Audited by Qualia {report.qualia_version}"
    return tag("details", tag("summary", title), tag("ul", *listed), id="segments")


def _section(title: str, items: Iterable[Markup]) -> Markup | None:
    listed = list(items)
    return tag("section", tag("h2", title), tag("ul", *listed)) if listed else None


def _plain(lines: Iterable[str]) -> Iterator[Markup]:
    return (tag("li", line) for line in lines)


def _item(label: str, text: str, about: str, *more: Child) -> Markup:
    return tag("li", tag("p", tag("b", label), " ", text), tag("p", about, class_="faint"), *more)


def _cites(citations: Sequence[Citation]) -> Markup | None:
    if not citations:
        return None
    title = f"{len(citations)} citation{'s' * (len(citations) > 1)}"
    lines = (tag("p", tag("code", wording.cited(each))) for each in citations)
    return tag("details", tag("summary", title), *lines)
