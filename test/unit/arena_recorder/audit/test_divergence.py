import numpy as np
import pytest
from scipy.signal import lfilter

from qualia_arena_recorder.audit.divergence import compare
from qualia_arena_recorder.audit.findings import Trend


def noise(random, count, sigma, correlation=0.0):
    """An AR(1) series, after it has settled."""
    steps = random.normal(0, sigma * np.sqrt(1 - correlation**2), count + 200)
    return lfilter([1], [1, -correlation], steps)[200:]


@pytest.mark.parametrize(
    ("before", "now", "trend"),
    [
        (1.0, 1.0, Trend.STEADY),
        (1.0, 0.98, Trend.STEADY),
        (1.0, 0.96, Trend.UNSURE),
        (1.0, 0.93, Trend.WORSE),
        (1.0, 1.07, Trend.WORSE),
        (1.0, -50.0, Trend.WORSE),
        (0.9, 0.99, Trend.BETTER),
    ],
)
def test_only_a_move_away_from_the_ideal_by_the_tolerance_is_worse(before, now, trend):
    random = np.random.default_rng(0)
    found = compare(now + noise(random, 30, 0.01), before + noise(random, 60, 0.01), 0.05, 1.0)
    assert found.trend is trend


def test_the_divergence_is_that_of_two_gaussians():
    random = np.random.default_rng(0)
    found = compare(1 + noise(random, 3000, 1), noise(random, 3000, 1), 0.5, 0)
    assert found.kl_nats == pytest.approx(0.5 / (1 + 0.25**2), rel=0.15)


@pytest.mark.parametrize("counts", [(4, 12), (12, 24), (60, 120)])
@pytest.mark.parametrize("correlation", [0, 0.9])
def test_few_or_correlated_samples_of_a_noisy_signal_seldom_alarm(counts, correlation):
    random = np.random.default_rng(1)
    pairs = [[5 + noise(random, count, 2, correlation) for count in counts] for _ in range(300)]
    assert sum(compare(*pair, 1, 0).trend is Trend.WORSE for pair in pairs) <= 6


def test_a_sample_that_is_far_worse_does_not_hide_a_decay():
    before, now = np.tile([0.02, 0.08], 10), np.tile([1.5, 1.7, 2.0], 4)
    now[1] = 10
    assert compare(now, before, 1, 0).trend is Trend.WORSE


def test_one_bad_stretch_is_no_drift_but_bursts_throughout_are():
    before, once, bursts = np.zeros(120), np.zeros(60), np.zeros(60)
    once[15:45] = bursts[::2] = 6
    assert compare(once, before, 1, 0).trend is Trend.UNSURE
    assert compare(bursts, before, 1, 0).trend is Trend.WORSE
