"""Intervals and paired tests for a handful of runs."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev
from typing import NamedTuple

from scipy import special

LEVEL = 0.9
SIGNIFICANCE = 0.05  # stricter, since a comparison makes two tests
RESOLUTION_S = 0.1  # a mission ends on a scan, so equal times do not show that there is no spread


class Interval(NamedTuple):
    low: float
    high: float


def wilson(successes: int, runs: int) -> Interval:
    z, share = NormalDist().inv_cdf((1 + LEVEL) / 2), successes / runs
    middle = (successes + z**2 / 2) / (runs + z**2)
    half = z * math.sqrt(runs * share * (1 - share) + z**2 / 4) / (runs + z**2)
    return Interval(max(middle - half, 0.0), min(middle + half, 1.0))


def of_mean(times_s: Sequence[float], level: float = LEVEL) -> Interval:
    """Student's t. It needs two values."""
    half = _t(len(times_s), level) * max(stdev(times_s), RESOLUTION_S) / math.sqrt(len(times_s))
    return Interval(fmean(times_s) - half, fmean(times_s) + half)


def of_one_run(times_s: Sequence[float]) -> Interval:
    """A prediction interval, on the logarithms: a run can be far slower, but not far faster."""
    logs = [math.log(max(time_s, RESOLUTION_S)) for time_s in times_s]
    spread = max(stdev(logs), RESOLUTION_S / math.exp(fmean(logs)))
    half = _t(len(logs), LEVEL) * spread * math.sqrt(1 + 1 / len(logs))
    return Interval(math.exp(fmean(logs) - half), math.exp(fmean(logs) + half))


def paired_t(differences_s: Sequence[float]) -> float:
    """The two-sided p-value for a mean difference of zero. It needs two values."""
    count, spread = len(differences_s), max(stdev(differences_s), RESOLUTION_S)
    t = abs(fmean(differences_s)) / spread * math.sqrt(count)
    return 2 * float(special.stdtr(count - 1, -t))


def mcnemar(only_first: int, only_second: int) -> float:
    """The exact two-sided p-value, from the pairs in which only one side succeeded."""
    pairs = only_first + only_second
    as_uneven = sum(math.comb(pairs, k) for k in range(min(only_first, only_second) + 1))
    return min(2 * as_uneven / (1 << pairs), 1.0)


def _t(count: int, level: float) -> float:
    return float(special.stdtrit(count - 1, (1 + level) / 2))
