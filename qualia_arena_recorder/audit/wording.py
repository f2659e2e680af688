"""The sentences that the text and the HTML report share."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from qualia_arena_recorder.audit.claims import Cause, Citation, Episode
from qualia_arena_recorder.audit.findings import Drift, Finding, Place, Reference, Trend
from qualia_arena_recorder.audit.report import AuditedMission, Report
from qualia_arena_recorder.audit.verdicts import Outcome
from qualia_arena_recorder.segment_index import END_OF_TIME_NS, Gap
from qualia_core.geometry.pose import NS_PER_S

LEAST_ODDS = 0.05  # of a stage that is worth naming
LAST_MISSIONS = 3  # of a run, which are shown even if they went well


def summary(
    outcome: Outcome, cause: Cause | None, missions: Sequence[AuditedMission], gaps: Sequence[Gap]
) -> str:
    problems = " or ".join(Counter(gap.problem.value for gap in gaps))
    if outcome is Outcome.NO_EVIDENCE:
        return f"No verdict: its evidence is {problems}." if gaps else "No verdict: no evidence."
    if outcome is Outcome.INCOMPLETE:
        lack = f"part of the evidence is {problems}" if gaps else "the evidence lacks its end"
        return f"No verdict: {lack}, and the rest shows no cause."
    if cause:
        text = f"{blame(cause)}: {_sentence(cause.text)}"
    elif outcome is Outcome.UNEXPLAINED:
        last = [mission for mission in missions if mission.is_unexplained][-1]
        text = f"No stage is to blame, as far as the evidence shows. {_sentence(ending(last))}"
    else:
        text = (
            "Nothing went wrong in the evidence that was read." if gaps else "Nothing went wrong."
        )
    return text + f" Part of the evidence is {problems}." * bool(gaps)


def blame(cause: Cause) -> str:
    stage = cause.stage.value
    return stage.capitalize() if cause.is_sure else f"Unsure, but most likely {stage}"


def odds(cause: Cause) -> str:
    """Never 100%: the model is no proof."""
    likely = sorted(cause.odds.items(), key=lambda pair: -pair[1])
    named = [(s, p) for s, p in likely if p >= LEAST_ODDS or s is cause.stage]
    return ", ".join(f"{s.value} {'over 99%' if p > 0.99 else f'{p:.0%}'}" for s, p in named)


def ending(mission: AuditedMission) -> str:
    skipped = f", with {mission.skipped} skipped" * bool(mission.skipped)
    status = mission.status if mission.status in ("failed", "completed") else f"is {mission.status}"
    if mission.status in ("cancelled", "interrupted"):
        status = f"was {mission.status}"
    return f"{mission.title} {status}{skipped}" + f": {mission.reason}" * bool(mission.reason)


def unfolded(report: Report) -> tuple[list[AuditedMission], list[AuditedMission]]:
    """The missions to show, and those that would bury them."""
    folded = [mission for mission in report.missions[:-LAST_MISSIONS] if not mission.went_wrong]
    return [mission for mission in report.missions if mission not in folded], folded


def earlier(folded: Sequence[AuditedMission]) -> str:
    return f"{len(folded)} earlier mission{'s' * (len(folded) > 1)} that did not go wrong"


def heading(report: Report) -> str:
    if report.mission_id:
        return f"Audit of the mission {report.mission_id}, in the run {report.run_id}"
    return f"Audit of the run {report.run_id}"


def when(episode: Episode, report: Report) -> str:
    """With how far into its mission, if the report is of one."""
    text = date_and_time(episode.start_ns)
    if report.mission_id and report.missions:
        after_s = (episode.start_ns - report.missions[0].submitted_ns) / NS_PER_S
        text += f", {duration(abs(after_s))} {'after' if after_s >= 0 else 'before'} it was sent"
    return text


def where(episode: Episode) -> str:
    places = {"the robot was at": episode.pose, "the way was blocked at": episode.blocked_at}
    known = (f"{what} ({pose.x:.2f}, {pose.y:.2f})" for what, pose in places.items() if pose)
    return ", and ".join(known) or "not known"


def length(episode: Episode) -> str:
    return duration((episode.end_ns - episode.start_ns) / NS_PER_S)


def duration(seconds: float) -> str:
    for unit, unit_s in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_s:
            return f"{seconds / unit_s:.1f} {unit}"
    return f"{seconds:.1f} s"


def extent(report: Report) -> str:
    if report.from_ns is None or report.to_ns is None:
        return "none"
    count = sum(segment.run_id == report.run_id for segment in report.segments)
    return (
        f"{duration((report.to_ns - report.from_ns) / NS_PER_S)} from "
        f"{date_and_time(report.from_ns)}, in {count:,} verified segment{'s' * (count != 1)}"
    )


def unusable(gap: Gap) -> str:
    times = [f"from {date_and_time(gap.from_ns)}"] * (gap.from_ns > 0)
    times += [f"to {date_and_time(gap.to_ns)}"] * (gap.to_ns < END_OF_TIME_NS)
    return str(gap) + f" ({' '.join(times)})" * bool(times)


def cited(citation: Citation) -> str:
    place = f"{citation.sha256[:12]} at byte {citation.offset}+{citation.offset_in_chunk}"
    return f"{citation.topic} at {clock(citation.time_ns, 3)}, in {place}"


def near(place: Place) -> str:
    return f"near ({place.x:.1f}, {place.y:.1f})" + f" on {place.map}" * bool(place.map)


def uncited(finding: Finding) -> str:
    return f"its evidence can no longer be checked ({finding.uncited})"


def standing(finding: Finding) -> str:
    seen = f"seen {finding.count:,} times" if finding.count > 1 else "seen once"
    text = f"{finding.state.value}, {seen}, last at {date_and_time(finding.last_seen_ns)}"
    if finding.place:
        text += f", {near(finding.place)}"
    if not finding.seen_here:
        text += "; not in this evidence"
    if deferral := finding.deferral:
        text += f"; deferred until {deferral.revisit}: {deferral.reason}"
    return text


def changes(drifts: Sequence[Drift]) -> list[Drift]:
    """The worst first."""
    changed = (drift for drift in drifts if drift.trend is not Trend.STEADY)
    return sorted(changed, key=lambda drift: (list(Trend).index(drift.trend), -drift.kl_nats))


def steady(drifts: Sequence[Drift]) -> dict[str, list[Drift]]:
    """The rest, under a line for each reference."""
    groups = (
        [each for each in drifts if each.reference is reference and each.trend is Trend.STEADY]
        for reference in Reference
    )
    return {
        f"{len(group)} signal{'s' * (len(group) > 1)}, against {group[0].reference.noun}": group
        for group in filter(None, groups)
    }


def date_and_time(time_ns: int) -> str:
    """Local."""
    return f"{_local(time_ns):%Y-%m-%d %H:%M:%S %Z}"


def moment(time_ns: int, report: Report) -> str:
    """With its date, if the report covers more than one day."""
    days = {_local(each).date() for each in (report.from_ns, report.to_ns) if each}
    return f"{_local(time_ns):%Y-%m-%d} " * (len(days) > 1) + clock(time_ns)


def clock(time_ns: int, decimals: int = 1) -> str:
    return f"{_local(time_ns):%H:%M:%S.%f}"[: 9 + decimals].rstrip(".")


def _local(time_ns: int) -> datetime:
    return datetime.fromtimestamp(time_ns / NS_PER_S).astimezone()


def _sentence(text: str) -> str:
    return text if text.endswith(".") else f"{text}."
