"""Whether a signal's samples have moved away from a reference: KL divergence, and a t-test.

The divergence says how different they are. Alone it would also flag an improvement, a difference
too small to matter, and the chance shape of a few samples that follow one another.
"""

import math
from typing import NamedTuple

import numpy as np

from qualia_arena_recorder.audit.findings import Trend
from qualia_core.geometry.pose import Floats

MIN_KL_NATS = 0.5  # as for a shift of one standard deviation
NEGLIGIBLE_KL_NATS = 0.1
Z_WORSE, Z_STEADY = 3.1, 1.7  # one-sided: 0.1% and 5%
MIN_CORRELATION = 0.3  # samples that follow one another share a room
LONG_REFERENCE = 50  # a shorter one cannot show how slowly a signal wanders: assume the worst
NUGGET = 0.25  # of the tolerance
BINS = 200
FLOOR = 1e-4  # spread over the reference's bins, so that the divergence is finite
REACH_TOLERANCES, REACH_SIGMAS = 2.5, 4
"""An outlier counts as if it were this far out: its variance would hide the shift of the rest."""
SIGMAS_PER_MAD = 1.4826


class Comparison(NamedTuple):
    kl_nats: float
    trend: Trend


def compare(samples: Floats, reference: Floats, tolerance: float, ideal: float) -> Comparison:
    """Both are in the order of time. A shift of under `tolerance` is never a decay."""
    centre = float(np.median(reference))
    sigma = SIGMAS_PER_MAD * float(np.median(np.abs(reference - centre)))
    reach = REACH_TOLERANCES * tolerance + REACH_SIGMAS * sigma
    is_further = abs(samples.mean() - ideal) > abs(reference.mean() - ideal)
    now, before = (np.clip(each - centre, -reach, reach) for each in (samples, reference))

    bins = np.linspace(-reach - 2 * tolerance, reach + 2 * tolerance, BINS)
    width = max(tolerance / 2, sigma / 4)
    p = _histogram(now, bins, width)
    q = (1 - FLOOR) * _histogram(before, bins, width) + FLOOR / BINS
    kl_nats = max(float(p @ np.log(np.maximum(p, 1e-300) / q)), 0.0)

    shift = abs(float(now.mean() - before.mean()))
    error, freedom = _standard_error(now, before, NUGGET * tolerance)
    is_sure = shift - _student(Z_WORSE, freedom) * error >= tolerance / 2
    if kl_nats >= MIN_KL_NATS and shift >= tolerance and is_sure:
        return Comparison(kl_nats, Trend.WORSE if is_further else Trend.BETTER)
    worsening = shift if is_further else -shift
    is_within = worsening + _student(Z_STEADY, freedom) * error < tolerance
    is_steady = (is_within and worsening < tolerance / 2) or kl_nats < NEGLIGIBLE_KL_NATS
    return Comparison(kl_nats, Trend.STEADY if is_steady else Trend.UNSURE)


def _histogram(values: Floats, bins: Floats, width: float) -> Floats:
    """Smoothed by a Gaussian kernel, so that differences far below the tolerance vanish."""
    weights: Floats = np.exp(-0.5 * ((bins[:, None] - values) / width) ** 2).sum(axis=1)
    return weights / float(weights.sum())


def _standard_error(now: Floats, before: Floats, nugget: float) -> tuple[float, float]:
    """Of the difference of the means, and its degrees of freedom, by the effective sample sizes.

    A few samples understate their own spread and autocorrelation, so the reference's are a floor.
    """
    found_before = _autocorrelation(before, nugget)
    found_now = max(found_before, _autocorrelation(now, nugget))
    least = max(MIN_CORRELATION, 1 - len(before) / LONG_REFERENCE)
    variance = float(before.var(ddof=1))
    error = math.sqrt(
        variance / _effective_count(len(before), max(found_before, least))
        + max(variance, float(now.var(ddof=1))) / _effective_count(len(now), max(found_now, least))
    )
    # Squares, from which a variance is estimated, have the square of the autocorrelation.
    counts = (
        _effective_count(len(before), found_before**2),
        _effective_count(len(now), found_now**2),
    )
    return error, max(sum(counts) - 2, 1.0)


def _autocorrelation(values: Floats, nugget: float) -> float:
    """At lag 1, corrected for the bias of a short series.

    The nugget is as of white noise, so that a step between runs that is too small to matter does
    not make them all count as one sample.
    """
    centred = values - values.mean()
    found = float(centred[1:] @ centred[:-1] / (centred @ centred + len(values) * nugget**2))
    return min(max(found + (1 + 3 * found) / len(values), 0.0), 1.0)


def _effective_count(count: int, correlation: float) -> float:
    return max(count * (1 - correlation) / (1 + correlation), 1.0)


def _student(z: float, freedom: float) -> float:
    """Student's quantile from the normal's, by the first terms of its Cornish-Fisher expansion."""
    return z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
