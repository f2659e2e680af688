"""What one audit's evidence shows of each finding: that it is there, or that it is gone."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

import numpy as np

from qualia_arena_recorder.audit.citations import cite
from qualia_arena_recorder.audit.claims import Cause, Citation, Diagnosis, Episode, Stage
from qualia_arena_recorder.audit.drift import Measured
from qualia_arena_recorder.audit.finding_log import (
    SAME_PLACE_M,
    Moment,
    Sighting,
    Span,
    Tracked,
    distance_m,
)
from qualia_arena_recorder.audit.findings import Finding, Kind, Place, State, Trend, finding_id
from qualia_arena_recorder.audit.indicators import is_driving
from qualia_arena_recorder.audit.origins import Origin, Origins
from qualia_arena_recorder.audit.selection import Selection
from qualia_arena_recorder.audit.signals import Signals
from qualia_arena_recorder.audit.timeline import STEP_S
from qualia_arena_recorder.segment_index import Gap, Problem
from qualia_core.geometry.pose import NS_PER_S

OF_A_PLACE = (Stage.WORLD, Stage.PLANNING)
DAMAGE = (Problem.CHANGED, Problem.MISSING, Problem.UNSIGNED)
PASSING_M = 0.6
MIN_CLEAN_S, MAX_CLEAN_S = 10.0, 600.0
ONSET_SLACK_NS = 2 * NS_PER_S  # audits of different ranges may place one onset differently
MAX_GAPS, MAX_NAMED = 20, 3


class Observer:
    def __init__(
        self,
        selection: Selection,
        signals: Signals,
        diagnosis: Diagnosis,
        drifts: list[Measured],
        origins: Origins,
    ) -> None:
        self._selection, self._signals, self._origins = selection, signals, origins
        self._diagnosis, self._drifts = diagnosis, drifts
        self._driving = np.flatnonzero(is_driving(signals))
        self._end = self._moment(min(selection.to_ns, selection.segments[-1].end_ns))

    def sightings(self, other_causes: Iterable[Cause]) -> Iterator[Sighting]:
        yield from map(self._of_cause, filter(None, (*other_causes, self._diagnosis.cause)))
        # Two references that show one decay make one finding, in the words of the first.
        worse = {m.key: m for m in reversed(self._drifts) if m.drift.trend is Trend.WORSE}
        yield from map(self._of_drift, worse.values())
        damage = defaultdict(list)
        for gap in self._selection.gaps:
            if gap.problem in DAMAGE:
                damage[gap.problem].append(gap)
        yield from map(self._of_damage, damage.values())

    def watch(self, tracked: Tracked) -> None:
        """For a finding that this audit has not sighted: close it, if it could have been."""
        match tracked.latest.finding.kind:
            case Kind.CAUSE:
                is_gone = self._cause_is_gone(tracked)
            case Kind.DRIFT:
                is_gone = self._drift_is_gone(tracked.latest)
            case Kind.EVIDENCE:
                is_gone = all(self._is_mended(tracked.latest, gap) for gap in tracked.latest.gaps)
        if is_gone:
            tracked.gone_at = self._end

    def _of_cause(self, cause: Cause) -> Sighting:
        place = self._place(cause)
        cell = (place.map, math.floor(place.x), math.floor(place.y)) if place else ()
        text = cause.text if cause.is_sure else f"Unsure: {cause.text}"
        what = Kind.CAUSE, cause.stage, cause.symptom, cause.subject
        finding = _finding(*what, text, cause.citations, cause.start_ns, cause.end_ns, place, cell)
        before_s = np.count_nonzero(self._signals.times_ns[self._driving] < cause.start_ns) * STEP_S
        needs_s = min(max(before_s, MIN_CLEAN_S), MAX_CLEAN_S)
        return self._sighting(finding, ONSET_SLACK_NS, needs_driving_s=needs_s)

    def _of_drift(self, measured: Measured) -> Sighting:
        drift, key, from_ns, to_ns = measured
        what = Kind.DRIFT, drift.stage, drift.signal, ""
        return self._sighting(_finding(*what, drift.text, drift.citations, from_ns, to_ns), key=key)

    def _of_damage(self, gaps: list[Gap]) -> Sighting:
        """One finding for a run, however many segments. It cites the evidence next to the gap."""
        text = "; ".join(map(str, gaps[:MAX_NAMED]))
        if len(gaps) > MAX_NAMED:
            text += f"; and {len(gaps) - MAX_NAMED} more"
        segments = self._selection.segments
        from_ns = gaps[0].from_ns or segments[0].start_ns - 1
        to_ns = gaps[-1].to_ns if gaps[-1].to_ns < 2**62 else segments[-1].end_ns
        what = Kind.EVIDENCE, None, gaps[0].problem.value, self._selection.evidence.run_id
        finding = _finding(*what, text, self._beside(from_ns), from_ns, max(to_ns, from_ns + 1))
        return self._sighting(finding, gaps=gaps[:MAX_GAPS])

    def _beside(self, time_ns: int) -> tuple[Citation, ...]:
        segments = self._selection.segments
        after = [each for each in segments if each.start_ns >= time_ns]
        with self._selection.evidence.open(after[0] if after else segments[-1]) as file:
            from_ns = 0 if after else segments[-1].end_ns
            return next(((cite(record),) for record, _ in file.records(None, from_ns)), ())

    def _sighting(self, finding: Finding, slack_ns: int = 0, **to_be_gone: Any) -> Sighting:
        cited = {citation.sha256 for citation in finding.citations}
        start, end_ns = self._moment(finding.first_seen_ns), finding.last_seen_ns + slack_ns
        return Sighting(
            finding=finding,
            origins=[Origin.of(each) for each in self._selection.segments if each.sha256 in cited],
            span=Span(self._selection.evidence.run_id, start, end_ns),
            audited_to=self._end,
            **to_be_gone,
        )

    def _cause_is_gone(self, tracked: Tracked) -> bool:
        """The robot has since got through the place, or has driven as long as it did before it."""
        if self._end <= tracked.watched_to:
            return False
        finding, times_ns = tracked.latest.finding, self._signals.times_ns[self._driving]
        is_same_run = tracked.watched_to.sequence >= self._selection.segments[0].sequence
        since_ns = tracked.watched_to.time_ns if is_same_run else 0
        tracked.watched_to, steps = self._end, self._driving[times_ns > since_ns]
        if any(e.end_ns > since_ns and self._shows(e, finding) for e in self._diagnosis.story):
            tracked.clean_driving_s = 0
            return False
        if place := finding.place:
            gaps_m = np.hypot(*(self._signals.poses[steps, :2] - (place.x, place.y)).T)
            return place.map == self._map_name() and bool((gaps_m <= PASSING_M).any())
        tracked.clean_driving_s += len(steps) * STEP_S
        return tracked.clean_driving_s >= tracked.latest.needs_driving_s

    def _shows(self, episode: Episode, finding: Finding) -> bool:
        """Even as a consequence of something else, which makes no finding."""
        if finding.place:
            place = self._place(episode)
            return place is not None and distance_m(place, finding.place) <= SAME_PLACE_M
        what = episode.stage, episode.symptom, episode.subject
        return what == (finding.stage, finding.symptom, finding.subject)

    def _drift_is_gone(self, sighting: Sighting) -> bool:
        measured = [each for each in self._drifts if each.key == sighting.key]
        is_later = bool(measured) and self._moment(measured[0].from_ns) > sighting.span.start
        return is_later and all(m.drift.trend in (Trend.STEADY, Trend.BETTER) for m in measured)

    def _is_mended(self, sighting: Sighting, gap: Gap) -> bool:
        """Looks for itself, since an old run is seldom audited again."""
        evidence = self._origins.run(sighting.span.run_id)
        if not (entries := list(evidence.index.between(gap.from_ns, gap.to_ns))):
            return all(self._origins.problem(each) is Problem.EXPIRED for each in sighting.origins)
        found = (each if isinstance(each, Gap) else evidence.check(each) for each in entries)
        return not any(each and each.problem in DAMAGE for each in found)

    def _place(self, episode: Episode) -> Place | None:
        if episode.stage in OF_A_PLACE and (pose := episode.blocked_at or episode.pose):
            return Place(map=self._map_name(), x=round(pose.x, 2), y=round(pose.y, 2))
        return None

    def _map_name(self) -> str:
        """A saved map is a folder with `map.yaml` in it."""
        path = PurePath(self._signals.run.get("map_path") or "")
        return path.parent.name if path.stem == "map" else path.stem

    def _moment(self, time_ns: int) -> Moment:
        segments = self._selection.segments
        begun = [each for each in segments if each.start_ns <= time_ns] or segments[:1]
        return Moment(begun[-1].sequence, time_ns)


def _finding(
    kind: Kind,
    stage: Stage | None,
    symptom: str,
    subject: str,
    text: str,
    citations: tuple[Citation, ...],
    from_ns: int,
    to_ns: int,
    place: Place | None = None,
    cell: tuple[str | int, ...] = (),
) -> Finding:
    return Finding(
        id=finding_id(kind.value, stage.value if stage else "", symptom, subject, *cell),
        kind=kind,
        stage=stage,
        symptom=symptom,
        subject=subject,
        place=place,
        text=text,
        citations=citations,
        first_seen_ns=from_ns,
        last_seen_ns=to_ns,
        count=1,
        state=State.OPEN,
    )
