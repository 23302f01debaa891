"""The strategies of `--against` and `bisect`, on agents whose pass rates are known."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import against, bisection
from benchmarks.simulation import play, terminal_bench
from evalyard.flows.strategies.against import BASE, Against
from evalyard.flows.strategies.bisect import CONFIDENCE, CommitSearch
from evalyard.flows.strategies.protocol import HEAD, Arm
from evalyard.results.analysis.statistics import Score

FAILED = Score(0, 1)


def kinds(strategy):
    return {one.eval_id: one.kind for one in strategy.findings()}


def scripted(strategy, answer):
    """`answer` gives an arm's evidence, or `None`. Returns every arm that was asked for."""
    asked = []
    while wanted := strategy.next_round():
        for arm in wanted:
            asked.append(arm)
            if evidence := answer(arm):
                strategy.record(arm, evidence)
    return asked


def test_against_names_what_broke_on_real_pass_rates(data):
    agents = terminal_bench(data)
    figures = against.measure(against.Scenario(agents[len(agents) // 2 :], broken=3), trials=250)
    assert figures["named"] >= 0.95
    assert figures["false alarms"] <= 0.03
    assert figures["size"] <= 2.5


def test_against_notices_when_every_eval_drops_a_little():
    assert against.measure(against.Scenario([[0.9] * 100], kept=2 / 3), trials=20)["exit 1"] >= 0.9


def test_against_tells_the_kinds_of_failure_apart():
    names = ["broke", "both", "blip", "outage", "base crashes"]
    strategy = Against(dict.fromkeys(names, FAILED), ["fine"])
    answers = {
        "broke": {BASE: "passed", HEAD: "failed"},
        "both": {BASE: "failed", HEAD: "failed"},
        "blip": {BASE: "passed", HEAD: "passed"},
        "outage": {BASE: "passed"},
        "base crashes": {BASE: "errored", HEAD: "failed"},
    }
    asked = scripted(strategy, lambda arm: answers[arm.eval_id].get(arm.side))
    assert list(kinds(strategy).values()) == [
        *("regressed", "failing_on_both", "flaky", "undecided", "undecided")
    ]
    assert Arm(HEAD, "both") not in asked


def test_a_change_that_breaks_everything_needs_few_reruns():
    strategy = Against({str(n): FAILED for n in range(50)}, [])
    asked = scripted(strategy, lambda arm: "passed" if arm.side == BASE else "failed")
    assert (set(kinds(strategy).values()), len(asked)) == ({"regressed"}, 50 * 5)


def test_errors_on_both_sides_are_excused_only_if_something_works():
    for control, kind in (("passed", "failing_on_both"), ("errored", "undecided")):
        strategy = Against({"a": FAILED}, ["b"], errored=["a"])
        scripted(strategy, lambda arm, b=control: "errored" if arm.eval_id == "a" else b)
        assert kinds(strategy) == {"a": kind}


def test_a_base_that_passes_nothing_excuses_nothing():
    strategy = Against({"a": FAILED}, list("bcdefgh"))
    scripted(strategy, lambda arm: "failed")
    assert (strategy.base_works, kinds(strategy)) == (False, {"a": "undecided"})


def test_stored_attempts_save_reruns_but_fresh_ones_outvote_them():
    stored = {"known": Score(0, 30), "drifted": Score(30, 30)}
    strategy = Against(dict.fromkeys(stored, FAILED), ["fine"], stored=stored)
    asked = scripted(strategy, lambda arm: "passed" if arm.eval_id == "fine" else "failed")
    assert not any(arm.eval_id == "known" for arm in asked)
    assert kinds(strategy)["known"] == "failing_on_both"
    assert kinds(strategy)["drifted"] not in ("regressed", "undecided")


def test_a_base_that_cannot_be_run_is_never_asked():
    stored = {"broke": Score(1, 1), "both": Score(0, 1)}
    failed = dict.fromkeys([*stored, "new"], FAILED)
    strategy = Against(failed, ["fine"], stored=stored, frozen=True)
    assert {arm.side for arm in scripted(strategy, lambda arm: "failed")} == {HEAD}
    assert list(kinds(strategy).values()) == ["regressed", "failing_on_both", "undecided"]


@given(st.randoms(use_true_random=True), st.integers(1, 30), st.booleans())
def test_against_ends_whatever_the_attempts_give(chance, evals, frozen):
    failed = {str(n): Score(chance.randint(0, 4), 5) for n in range(evals)}
    stored = {name: Score(chance.randint(0, 2), 2) for name in list(failed)[::2]}
    strategy = Against(failed, [], stored=stored, frozen=frozen)
    asked = scripted(strategy, lambda arm: chance.choice(["passed", "failed", "errored", None]))
    assert len(asked) <= 100 * evals
    assert kinds(strategy).keys() == failed.keys()


@pytest.mark.parametrize(("bad", "most"), [(0.3, 70), (0.0, 20)])
def test_bisect_finds_the_commit_without_being_told_the_rates(bad, most):
    figures = bisection.measure(0.9, bad, trials=30)
    assert figures["right"] >= 0.9
    assert figures["attempts"] <= most


def searched(rates, skipped=()):
    search = CommitSearch("a", [str(place) for place in range(len(rates))])
    for commit in skipped:
        search.skip(commit)
    play(search, lambda commit, _: rates[int(commit)], random.Random(0))
    return search.conclusion()


@pytest.mark.parametrize("rate", [0.0, 1.0])
def test_bisect_blames_no_commit_when_nothing_changed(rate):
    assert searched([rate] * 9).unchanged >= CONFIDENCE


def test_bisect_cannot_tell_apart_the_commits_that_it_could_not_try():
    rates = [1, 1, 1, None, None, 0, 0, None, 0]
    found = searched(rates, skipped="347")
    assert (found.suspects, found.probability >= CONFIDENCE) == (("3", "4", "5"), True)
