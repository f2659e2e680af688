"""What a rehearsal found. `Report` is also the command's JSON."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from pydantic import BaseModel, Field

from qualia_core.missions import MissionRequest
from qualia_core.state.site import MapPose
from qualia_sim.rehearsal import intervals
from qualia_sim.rehearsal.intervals import SIGNIFICANCE, Interval
from qualia_sim.rehearsal.scenario import Scenario
from qualia_sim.rehearsal.spots import Spot, find_spots
from qualia_sim.rehearsal.variant import Variant

Side = Literal["first", "against"]


class Success(BaseModel):
    count: int
    runs: int
    chance: float
    interval: Interval


class Time(BaseModel):
    """Of the variants that succeeded. One alone gives no interval."""

    mean_s: float
    mean_interval_s: Interval | None
    one_run_interval_s: Interval | None


class Summary(BaseModel):
    settings: str
    success: Success
    time: Time | None
    spots: list[Spot]
    variants: list[Variant]

    @classmethod
    def of(cls, settings: str, scenario: Scenario, variants: Sequence[Variant]) -> "Summary":
        times_s = [each.time_s for each in variants if each.succeeded]
        count, runs = len(times_s), len(variants)
        interval = _rounded(intervals.wilson(count, runs), 3)
        return cls(
            settings=settings,
            success=Success(count=count, runs=runs, chance=count / runs, interval=interval),
            time=_time(times_s) if times_s else None,
            spots=find_spots(variants, scenario.site),
            variants=list(variants),
        )


class SuccessDifference(BaseModel):
    only_first: int = Field(description="Seeds on which only the first settings succeeded.")
    only_against: int
    p_value: float
    better: Side | None = Field(description="Null if these runs cannot tell.")


class TimeDifference(BaseModel):
    pairs: int = Field(description="Seeds on which both succeeded.")
    mean_s: float = Field(description="The time under `against`, less that under the first.")
    interval_s: Interval = Field(description="At 95%.")
    p_value: float
    faster: Side | None = Field(description="Null if these runs cannot tell.")


class Comparison(BaseModel):
    success: SuccessDifference
    time: TimeDifference | None = Field(description="Null with fewer than two pairs.")

    @classmethod
    def of(cls, first: Sequence[Variant], against: Sequence[Variant]) -> "Comparison":
        pairs = list(zip(first, against, strict=True))
        only_first = sum(a.succeeded and not b.succeeded for a, b in pairs)
        only_against = sum(b.succeeded and not a.succeeded for a, b in pairs)
        p_value = intervals.mcnemar(only_first, only_against)
        success = SuccessDifference(
            only_first=only_first,
            only_against=only_against,
            p_value=p_value,
            better=_winner(p_value, is_first=only_first > only_against),
        )
        gaps_s = [b.time_s - a.time_s for a, b in pairs if a.succeeded and b.succeeded]
        return cls(success=success, time=_time_difference(gaps_s) if len(gaps_s) > 1 else None)


class Report(Summary):
    title: str
    mission: MissionRequest = Field(description="As it was rehearsed.")
    map: str
    start: MapPose
    level: float = intervals.LEVEL
    notes: list[str]
    against: Summary | None = None
    comparison: Comparison | None = None


def report_of(map_name: str, scenarios: Sequence[Scenario], sides: Sequence[Summary]) -> Report:
    """Of one scenario, or of two that differ in their settings."""
    first, against = sides[0], next(iter(sides[1:]), None)
    return Report(
        **dict(first),
        title=scenarios[0].request.title,
        mission=scenarios[0].request.as_stored(),
        map=map_name,
        start=scenarios[0].start,
        notes=list(dict.fromkeys(note for each in scenarios for note in each.notes)),
        against=against,
        comparison=Comparison.of(first.variants, against.variants) if against else None,
    )


def _time(times_s: list[float]) -> Time:
    mean = one_run = None
    if len(times_s) > 1:
        low, high = intervals.of_mean(times_s)
        mean = _rounded(Interval(max(low, 0.0), high))
        one_run = _rounded(intervals.of_one_run(times_s))
    return Time(mean_s=round(fmean(times_s), 2), mean_interval_s=mean, one_run_interval_s=one_run)


def _time_difference(gaps_s: list[float]) -> TimeDifference:
    p_value = intervals.paired_t(gaps_s)
    return TimeDifference(
        pairs=len(gaps_s),
        mean_s=round(fmean(gaps_s), 2),
        interval_s=_rounded(intervals.of_mean(gaps_s, 1 - SIGNIFICANCE)),
        p_value=p_value,
        faster=_winner(p_value, is_first=fmean(gaps_s) > 0),
    )


def _winner(p_value: float, *, is_first: bool) -> Side | None:
    if p_value >= SIGNIFICANCE:
        return None
    return "first" if is_first else "against"


def _rounded(interval: Interval, digits: int = 2) -> Interval:
    return Interval(round(interval.low, digits), round(interval.high, digits))
