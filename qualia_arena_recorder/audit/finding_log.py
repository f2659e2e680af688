"""Findings from audit to audit: which are the same, how often each was seen, and when it is gone.

Audits come in any order, and a board's clock may be wrong. So "later" goes by the evidence's chain.
"""

import math
from collections.abc import Callable
from datetime import date
from typing import Literal, NamedTuple

from pydantic import BaseModel

from qualia_arena_recorder.audit.findings import Deferral, Finding, Place, State
from qualia_arena_recorder.audit.origins import Origin, Origins
from qualia_arena_recorder.segment_index import Gap

MAX_FINDINGS, MAX_SPANS = 200, 50
SAME_PLACE_M = 2.0


class Moment(NamedTuple):
    sequence: int
    """Of the segment."""
    time_ns: int


class Span(NamedTuple):
    run_id: str
    start: Moment
    end_ns: int

    def overlaps(self, other: "Span") -> bool:
        start_ns = max(self.start.time_ns, other.start.time_ns)
        return self.run_id == other.run_id and start_ns < min(self.end_ns, other.end_ns)


class Sighting(BaseModel):
    """What one audit saw, and what a later one must show for it to be gone."""

    finding: Finding
    origins: list[Origin]
    """Of the citations."""
    span: Span
    """Sightings that overlap count once."""
    audited_to: Moment
    key: str = ""
    """A drift must be steady under these conditions."""
    needs_driving_s: float = 0
    """A cause with no place must stay away for this long."""
    gaps: list[Gap] = []
    """Evidence must be whole again, or have expired."""


class Tracked(BaseModel):
    latest: Sighting
    first_seen_ns: int
    count: int = 0
    spans: list[Span] = []
    forgotten_to: Moment = Moment(0, 0)
    """Of the spans that no longer fit. What began before this may have been counted."""
    watched_to: Moment = Moment(0, 0)
    clean_driving_s: float = 0
    """From the latest sighting up to `watched_to`."""
    gone_at: Moment | None = None

    def add(self, sighting: Sighting) -> None:
        span, known = sighting.span, self.latest.span
        if span.start > self.forgotten_to and not any(map(span.overlaps, self.spans)):
            self.count += 1
            self.spans = sorted([*self.spans, span], key=lambda each: each.start)
            if len(self.spans) > MAX_SPANS:
                oldest = self.spans.pop(0)
                self.forgotten_to = Moment(oldest.start.sequence, oldest.end_ns)
        self.first_seen_ns = min(self.first_seen_ns, sighting.finding.first_seen_ns)
        is_same = span.overlaps(known)
        if sighting.gaps:  # damage is as it is now, whenever it was recorded
            self.gone_at = None
        if span.end_ns < known.end_ns if is_same else span.start < known.start:
            return
        self.latest, self.watched_to = sighting, max(self.watched_to, sighting.audited_to)
        if not is_same:
            self.clean_driving_s = 0
        if self.gone_at and sighting.audited_to > self.gone_at:
            self.gone_at = self.gone_at if is_same and span.end_ns < self.gone_at.time_ns else None

    def as_finding(
        self, origins: Origins, deferral: Deferral | None, today: date, seen: Sighting | None = None
    ) -> Finding:
        """With what this audit has `seen`, or else with the citations that still resolve."""
        finding = (seen or self.latest).finding
        problems = {
            o: problem for o in (seen or self.latest).origins if (problem := origins.problem(o))
        }
        unusable = {origin.sha256 for origin in problems}
        citations = tuple(each for each in finding.citations if each.sha256 not in unusable)
        why = "; ".join(f"{origin.name}: {each.sentence}" for origin, each in problems.items())
        state = State.DEFERRED if deferral and today < deferral.revisit else State.OPEN
        return finding.model_copy(
            update={
                "citations": citations,
                "uncited": "" if citations else why,
                "first_seen_ns": self.first_seen_ns,
                "last_seen_ns": self.latest.finding.last_seen_ns,
                "count": self.count,
                "state": State.GONE if self.gone_at else state,
                "deferral": deferral,
                "seen_here": seen is not None,
            }
        )


class FindingLog(BaseModel):
    version: Literal[1] = 1
    findings: dict[str, Tracked] = {}

    def add(self, sighting: Sighting) -> Sighting:
        """Returns it under the id of the finding that it joined."""
        finding = self._nearby(sighting.finding) or sighting.finding
        named = sighting.finding.model_copy(update={"id": finding.id, "place": finding.place})
        sighting = sighting.model_copy(update={"finding": named})
        new = Tracked(latest=sighting, first_seen_ns=named.first_seen_ns)
        self.findings.setdefault(finding.id, new).add(sighting)
        return sighting

    def trim(self, is_protected: Callable[[str], bool]) -> None:
        """Forget those that are gone first, and then those that were seen longest ago."""

        def worth(name: str) -> tuple[bool, bool, Moment]:
            tracked = self.findings[name]
            return is_protected(name), not tracked.gone_at, tracked.latest.span.start

        for name in sorted(self.findings, key=worth)[:-MAX_FINDINGS]:
            del self.findings[name]

    def _nearby(self, new: Finding) -> Finding | None:
        """A hash of the place alone would make two findings of a door on the edge of a cell."""
        if not (place := new.place):
            return None
        distances = {
            name: distance_m(place, known.place)
            for name, tracked in self.findings.items()
            if (known := tracked.latest.finding).place
            and (known.stage, known.symptom, known.subject) == (new.stage, new.symptom, new.subject)
        }
        nearest = min(distances, key=distances.__getitem__, default="")
        is_near = nearest and distances[nearest] <= SAME_PLACE_M
        return self.findings[nearest].latest.finding if is_near else None


def distance_m(a: Place, b: Place) -> float:
    return math.hypot(a.x - b.x, a.y - b.y) if a.map == b.map else math.inf
