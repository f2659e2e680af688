"""A rehearsal's report, as lines for a terminal."""

from collections.abc import Iterator

from qualia_sim.rehearsal.intervals import LEVEL, SIGNIFICANCE, Interval
from qualia_sim.rehearsal.report import Comparison, Report, Summary
from qualia_sim.rehearsal.spots import Spot
from qualia_sim.rehearsal.variant import Variant

MAX_SPOTS = 10
AT_PLACE_M = 0.3


def lines(report: Report) -> Iterator[str]:
    yield f"{report.title}, from ({report.start.x:.2f}, {report.start.y:.2f}) in {report.map}"
    yield from report.notes
    if report.against and report.comparison:
        yield from ("", f"A: {report.settings}", *_summary(report))
        yield from ("", f"B: {report.against.settings}", *_summary(report.against))
        yield from ("", "B against A, on the same seeds", *_comparison(report.comparison, report))
    else:
        yield from ("", *_summary(report))


def outcome(variant: Variant) -> str:
    codes = ", ".join(dict.fromkeys(trouble.code for trouble in variant.troubles))
    return f"{codes or 'succeeded'}, {variant.time_s:.1f} s"


def _summary(side: Summary) -> Iterator[str]:
    success, time, (low, high) = side.success, side.time, side.success.interval
    yield (
        f"Success    {success.count} of {success.runs}: a chance of {success.chance:.0%} "
        f"({LEVEL:.0%} interval {low:.0%} to {high:.0%})"
    )
    if not time:
        yield "Time       unknown, since no variant succeeded"
    elif not (time.mean_interval_s and time.one_run_interval_s):
        yield f"Time       {time.mean_s:.1f} s; one success is too few for an interval"
    else:
        yield f"Mean time  {time.mean_s:.1f} s ({LEVEL:.0%} interval {_span(time.mean_interval_s)})"
        yield f"One run    {_span(time.one_run_interval_s)}, in {LEVEL:.0%} of runs that succeed"

    yield from ("", "Seed  People   Driven  Outcome")
    for each in side.variants:
        people = "yes" if each.conditions.people else "no"
        bumped = f"; people who walked into it: {each.contacts}" * bool(each.contacts)
        said = f": {each.reason}" * each.succeeded + bumped
        yield f"{each.seed:>4}  {people:<6}  {each.distance_m:>5.1f} m  {outcome(each)}{said}"

    if side.spots:
        yield from ("", "Where variants fail")
    for number, spot in enumerate(side.spots[:MAX_SPOTS], start=1):
        codes = ", ".join(f"{code} × {count}" for code, count in spot.codes.items())
        yield f"{number:>2}. {_where(spot)}: {len(spot.seeds)} of {success.runs} ({codes})"
        yield f"    {spot.reason}"
    if more := len(side.spots[MAX_SPOTS:]):
        yield f"    and {more} more, which --json lists"


def _comparison(comparison: Comparison, report: Report) -> Iterator[str]:
    success, time, letters = comparison.success, comparison.time, {"first": "A", "against": "B"}
    unsure = f"{report.success.runs} runs cannot tell them apart"
    verdict = f"{letters[success.better]} succeeds more often" if success.better else unsure
    yield (
        f"Success    {verdict}: only A succeeded on {success.only_first} of the seeds, and only B "
        f"on {success.only_against} ({_p(success.p_value)})"
    )
    if not time:
        yield f"Time       {unsure}: both succeeded on fewer than two seeds"
        return
    verdict = f"{letters[time.faster]} is faster" if time.faster else unsure
    yield (
        f"Time       {verdict}: B less A is {time.mean_s:+.1f} s over {time.pairs} seeds "
        f"({1 - SIGNIFICANCE:.0%} interval {_span(time.interval_s)}, {_p(time.p_value)})"
    )


def _where(spot: Spot) -> str:
    position = f"({spot.x:.2f}, {spot.y:.2f})"
    if spot.near_m is None:
        return position
    how_near = "at" if spot.near_m < AT_PLACE_M else f"{spot.near_m:.1f} m from"
    return f"{position}, {how_near} {spot.near}"


def _span(interval: Interval) -> str:
    return f"{interval.low:.1f} to {interval.high:.1f} s"


def _p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"
