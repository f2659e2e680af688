import numpy as np
import pytest
from scipy import stats

from qualia_sim.rehearsal import intervals, text
from qualia_sim.rehearsal.report import Comparison, Summary, report_of
from qualia_sim.rehearsal.spots import find_spots
from support.rehearsals import SITE, scenario, variant

STUCK = ("stuck", 2.0, 1.0)


def compared(first, against):
    rehearsed = scenario({"kind": "return_home"})
    sides = [Summary.of("a.yaml", rehearsed, first), Summary.of("b.yaml", rehearsed, against)]
    report = report_of("flat", [rehearsed] * 2, sides)
    return report.comparison, "\n".join(text.lines(report))


@pytest.mark.parametrize("successes", range(9))
def test_the_chance_and_mcnemars_test_agree_with_scipy(successes):
    test = stats.binomtest(successes, 8)
    assert intervals.wilson(successes, 8) == pytest.approx(test.proportion_ci(0.9, "wilson"))
    assert intervals.mcnemar(successes, 8 - successes) == pytest.approx(test.pvalue)


def test_the_paired_test_agrees_with_scipy():
    gaps_s = [1.2, -0.4, 2.0, 0.9, 0.3]
    expected = stats.ttest_1samp(gaps_s, 0)
    assert intervals.paired_t(gaps_s) == pytest.approx(expected.pvalue)
    assert intervals.of_mean(gaps_s) == pytest.approx(expected.confidence_interval(0.9))


def test_the_interval_for_one_run_holds_nine_in_ten_of_the_next():
    times_s = np.random.default_rng(0).lognormal(3, 0.3, (1500, 9)).tolist()
    spans = ((intervals.of_one_run(each[:8]), each[8]) for each in times_s)
    assert 0.88 < np.mean([low < next_s < high for (low, high), next_s in spans]) < 0.92


def test_equal_times_still_give_an_interval_some_width():
    low, high = intervals.of_one_run([10.0] * 8)
    assert low < 9.9
    assert high > 10.1


def test_a_failed_variant_counts_against_the_chance_and_not_in_the_time():
    variants = [variant(1, 10), variant(2, 12), variant(3, 500, STUCK)]
    summary = Summary.of("", scenario({"kind": "return_home"}), variants)
    assert (summary.success.count, summary.success.runs, summary.time.mean_s) == (2, 3, 11)


def test_too_few_successes_give_no_interval():
    _, said = compared([variant(1), variant(2, 5, STUCK)], [variant(n, 5, STUCK) for n in (1, 2)])
    assert "one success is too few for an interval" in said
    assert "no variant succeeded" in said
    assert "both succeeded on fewer than two seeds" in said


def test_pairing_finds_a_difference_that_is_small_beside_the_spread():
    first = [variant(seed, 10 * seed) for seed in range(1, 9)]
    comparison, said = compared(first, [variant(n, 10 * n - 1 - n % 2 / 4) for n in range(1, 9)])
    assert (comparison.time.faster, comparison.success.better) == ("against", None)
    assert "B is faster" in said


def test_the_same_results_cannot_be_told_apart():
    same = [variant(seed, 10 + seed) for seed in range(8)]
    assert compared(same, same)[1].count("8 runs cannot tell them apart") == 2


@pytest.mark.parametrize(("failures", "better"), [(5, None), (6, "first")])
def test_six_of_eight_seeds_must_differ_for_a_verdict_on_success(failures, better):
    against = [variant(seed, 10, *[STUCK] * (seed < failures)) for seed in range(8)]
    assert Comparison.of([variant(seed) for seed in range(8)], against).success.better == better


def test_spots_count_variants_and_name_the_nearest_place():
    variants = [
        variant(1, 9, ("no_path", 4.3, 2.5), STUCK, STUCK),
        variant(2, 9, ("collision", 2.2, 1.2)),
        variant(3, 9, STUCK),
    ]
    worst, other = find_spots(variants, SITE)
    assert (worst.near, worst.seeds) == ("desk", [1, 2, 3])
    assert (worst.codes, worst.reason) == ({"stuck": 2, "collision": 1}, "stuck")
    assert (other.near, other.near_m, other.seeds) == ("safe", 0, [1])


def test_troubles_along_a_corridor_are_not_chained_into_one_spot():
    variants = [variant(seed, 9, ("blocked", 0.8 * seed, 0.0)) for seed in range(8)]
    assert len(find_spots(variants, SITE)) == 4
