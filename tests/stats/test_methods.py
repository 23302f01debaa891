"""The formulas against scipy and brute force, and their error rates in seeded simulations."""

import random
from collections import Counter
from fractions import Fraction
from itertools import product
from math import comb
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks import calibration, confirm
from evalyard.results.analysis import significance
from evalyard.results.analysis.significance import drop_p, established_drops, paired_p, suite_drop_p
from evalyard.results.analysis.statistics import Score, rates

scores = st.integers(1, 8).flatmap(lambda n: st.integers(0, n).map(lambda c: Score(c, n)))


def test_wilson_for_single_attempts():
    assert rates({Score(1, 1): 8, Score(0, 1): 2}).ci95 == pytest.approx((0.4902, 0.9433), abs=5e-5)


@given(st.lists(scores, min_size=1, max_size=12))
def test_rates_follow_their_definitions(evals):
    found = rates(Counter(evals))
    ks = range(1, min(n for _, n in evals) + 1)
    assert found.pass_at_k == pytest.approx(
        {k: fmean(1 - comb(n - c, k) / comb(n, k) for c, n in evals) for k in ks}
    )
    assert found.pass_hat_k == pytest.approx(
        {k: fmean(comb(c, k) / comb(n, k) for c, n in evals) for k in ks}
    )
    expected = stats.sem([c / n for c, n in evals]) if len(evals) > 1 else None
    assert found.stderr == pytest.approx(expected, abs=1e-9)
    low, high = found.ci95
    assert 0 <= low <= found.pass_rate <= high <= 1
    assert high > low


@given(scores, scores)
def test_drop_p_is_fishers(before, after):
    table = [[after.passes, after.failures], [before.passes, before.failures]]
    expected = stats.fisher_exact(table, alternative="less").pvalue
    assert drop_p(before, after) == pytest.approx(expected)
    assert suite_drop_p([(before, after)]) == pytest.approx(expected)


@given(st.integers(0, 3000), st.integers(1, 3000))
def test_single_attempts_get_the_exact_mcnemar_test(lost, gained):
    found = paired_p({Fraction(-1): lost, Fraction(1): gained, Fraction(0): 7})
    assert found == pytest.approx(stats.binomtest(lost, lost + gained).pvalue, 1e-9, 1e-200)


@given(st.lists(st.tuples(scores, scores), min_size=1, max_size=7))
def test_repeats_get_the_exact_permutation_test(pairs):
    differences = [Fraction(*b) - Fraction(*a) for a, b in pairs]
    sums = map(sum, product(*((value, -value) for value in differences)))
    expected = fmean(abs(total) >= abs(sum(differences)) for total in sums)
    assert paired_p(Counter(differences)) == pytest.approx(expected)


def test_the_normal_curve_stands_in_closely_for_large_suites(monkeypatch):
    chance = random.Random(0)

    def draw(rate, n):
        return Score(calibration.passes(chance, rate, n), n)

    pairs = [(draw(0.8, 10), draw(0.77, 3)) for _ in range(250)]
    differences = Counter(Fraction(*b) - Fraction(*a) for a, b in pairs)
    monkeypatch.setattr(significance, "EXACT_STEPS", 10**9)
    exact = suite_drop_p(pairs), paired_p(differences)
    monkeypatch.setattr(significance, "EXACT_STEPS", 0)
    assert (suite_drop_p(pairs), paired_p(differences)) == pytest.approx(exact, abs=0.005)


def test_only_evals_that_could_be_significant_count_towards_the_correction():
    broken = {"broken": (Score(5, 5), Score(0, 5))}
    steady = {f"steady{i}": (Score(5, 5), Score(4, 5)) for i in range(100)}
    coins = {f"coin{i}": (Score(2, 5), Score(3, 5)) for i in range(100)}
    assert established_drops(broken | steady, 0.025) == {"broken"}
    assert established_drops(broken | coins, 0.025) == set()


@pytest.mark.parametrize("shape", calibration.SHAPES)
def test_intervals_cover_the_truth(shape):
    for evals, runs, rate in product((5, 20), (2, 5), (0.05, 0.2, 0.5, 0.95)):
        assert calibration.coverage(calibration.SHAPES[shape], evals, runs, rate, 500) >= 0.9


def test_the_interval_of_a_difference_covers_the_truth():
    for share, runs in product((0, 0.1, 0.6), (1, 4)):
        assert calibration.difference_coverage(share, 10, runs, 200) >= 0.9


@pytest.mark.parametrize(("evals", "runs"), [(8, 10), (50, 1), (30, 5)])
def test_compare_rarely_fails_an_unchanged_agent(evals, runs):
    assert calibration.false_alarms(calibration.SHAPES["spread"], evals, runs, 0.6, 600) <= 0.05


@pytest.mark.parametrize(("runs", "rate"), [((1, 10), 0.97), ((10, 1), 0.03), ((3, 10), 0.97)])
def test_nor_when_the_two_runs_differ_in_their_attempts(runs, rate):
    assert calibration.false_alarms(calibration.SHAPES["all alike"], 30, runs, rate, 200) <= 0.05


def test_a_real_drop_shows_although_the_runs_differ_in_their_attempts():
    found = calibration.compared(random.Random(0), [0.95] * 50, [0.6] * 50, (10, 1))
    assert found.verdict == "worse"


def test_confirm_names_broken_evals_cheaply_and_rarely_cries_wolf():
    figures = confirm.measure(confirm.Scenario(broken=4), nights=250)
    assert figures["named"] >= 0.95
    assert figures["false alarms"] <= 0.05
    assert figures["attempts, 99th percentile"] <= 300


@pytest.mark.parametrize("history", [0, 1, 3])
def test_confirm_rarely_cries_wolf_on_a_young_history(history):
    assert confirm.measure(confirm.Scenario(history=history), nights=60)["false alarms"] <= 0.05


def test_confirm_notices_when_every_eval_drops_a_little():
    assert confirm.measure(confirm.Scenario(all_drop=0.1), nights=30)["suite drop"] >= 0.8
