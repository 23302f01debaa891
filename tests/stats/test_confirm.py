"""Confirmation over a real store, with the reruns' outcomes scripted."""

import random

import pytest

from benchmarks.simulation import play
from evalyard.flows.strategies.confirm import MAX_RERUNS, Inquiry
from evalyard.model.errors import StoreError, UsageError
from evalyard.results import Results
from evalyard.results.analysis import confirm
from evalyard.results.analysis.accept import accept
from evalyard.results.analysis.confirm import Past, Tonight
from evalyard.results.analysis.statistics import Score
from evalyard.runtime.root import project_root


def history(nights, **evals):
    """One night for each letter."""
    for letters in zip(*evals.values(), strict=True):
        nights.add(dict(zip(evals, letters, strict=True)))


def accepting(nights, filters, experiment=None):
    with Results(nights.store) as results:
        return [
            one.eval_id for one in accept(results, project_root(), filters, experiment).accepted
        ]


def verdicts(summary):
    return {one.eval_id: one.verdict for one in summary.verdicts}


def test_a_night_with_every_kind_of_failure(nights):
    good = "PPPPPP"
    history(
        nights,
        **dict.fromkeys(["fine", "broke", "crashes", "blip", "outage", "hiccup", "edited"], good),
        coin="FPFPPF",
        hopeless="FFFFFF",
    )
    failing = dict.fromkeys(["broke", "blip", "outage", "edited", "coin", "hopeless", "new"], "F")
    nights.add(
        {"fine": "P", "crashes": "E", "hiccup": "E", **failing},
        fields={"edited": {"eval_hash": "new"}},
        reruns={
            "broke": "IF",
            "crashes": "E",
            "blip": "P",
            "outage": "I",
            "hiccup": "P",
            "coin": "FFP",
            **dict.fromkeys(["edited", "hopeless", "new"], "F"),
        },
    )
    summary = nights.latest()
    found = summary.run.findings
    assert found.regressed == nights.summary().regressed == ("crashes", "broke")
    assert found.excused == summary.flaky == ("blip", "coin")
    assert found.never_passed == ("edited", "hopeless", "new")
    assert found.undecided == ("outage",)
    passed = {name for name, verdict in verdicts(summary).items() if verdict == "passed"}
    assert passed == {"fine", "blip", "coin"}
    assert verdicts(summary)["hiccup"] == "errored"
    assert summary.pass_rate == pytest.approx(1 / 10)
    assert summary.confirm_attempts == sum(nights.reruns.values())
    assert (nights.reruns["blip"], nights.reruns["outage"]) == (1, 3)
    assert (nights.reruns["new"], nights.reruns["hopeless"]) == (15, 9)
    assert "Confirmed regressions: crashes, broke." in "\n".join(summary.sentences)


@pytest.mark.parametrize("past", ["", "F", "FFF"])
def test_a_flaky_eval_with_no_pass_yet_is_rerun_and_one_pass_excuses_it(nights, past):
    history(nights, a=past)
    nights.add({"a": "F"}, reruns={"a": "FFFP"})
    assert (nights.summary().exit_code, nights.latest().flaky) == (0, ("a",))
    assert nights.reruns == {"a": 4}


def test_an_eval_that_keeps_erroring_is_named_after_a_few_reruns(nights):
    history(nights, a="PP")
    nights.add({"a": "E"}, reruns={"a": "E"})
    assert (nights.reruns, nights.summary().regressed) == ({"a": 5}, ("a",))


def test_flakiness_alone_exits_0_but_an_error_beside_it_does_not(nights):
    for _ in range(3):
        nights.add({"a": "PPF"})
    nights.add({"a": "PFF"}, reruns={"a": "P"})
    assert nights.summary().exit_code == 0
    assert nights.latest().verdicts[0].excused
    nights.add({"a": "PFI"}, reruns={"a": "P"})
    assert verdicts(nights.latest()) == {"a": "errored"}


def test_a_regression_stays_one_until_it_passes_again(nights, monkeypatch):
    monkeypatch.setattr(confirm, "NIGHTS", 4)
    history(nights, a="PPP")
    nights.add({"a": "F"}, reruns={"a": "F"})
    nights.add({"a": "F"}, reruns={})
    (change,) = nights.latest().change.changes
    assert (change.kind, change.a, change.b) == ("regressed", (0, 1), (0, 1))
    for confirmed in (True, True, False, False, False, False, False, True):
        nights.add({"a": "F"}, reruns={} if confirmed else None)
        assert nights.summary().regressed == (("a",) if confirmed else ())
    nights.add({"a": "P", "b": "C"}, reused=1, filtered=True)
    history(nights, a="PP")
    nights.add({"a": "F"}, reruns={"a": "P"})
    assert (nights.summary().exit_code, nights.summary().regressed) == (0, ())


def test_the_nights_of_a_regression_do_not_excuse_the_next_one(nights):
    history(nights, a="PP")
    for _ in range(6):
        nights.add({"a": "F"}, reruns={"a": "F"})
    nights.add({"a": "P"})
    nights.add({"a": "F"}, reruns={"a": "F"})
    assert nights.summary().regressed == ("a",)


def test_reused_rescored_and_other_experiments_runs_are_no_history(nights):
    nights.add({"a": "P", "b": "C"}, reused=1)
    nights.add({"a": "P"}, rescored_from="r001")
    nights.add({"a": "P"}, experiment="other")
    nights.add({"a": "F"}, reruns={"a": "F"})
    assert nights.latest().run.findings.never_passed == ("a",)


def test_accept_makes_failures_known_until_the_eval_changes_or_recovers(nights):
    history(nights, a="PPP", b="PPP", c="FFF")
    failing = {"a": "F", "b": "P", "c": "F"}
    nights.add(failing, reruns={"a": "F", "c": "F"})
    assert accepting(nights, ["a", "b", "c"]) == ["a", "c"]
    nights.add(failing, reruns={})
    assert nights.summary().exit_code == 0
    assert (nights.latest().run.findings.accepted, nights.latest().flaky) == (("a", "c"), ())
    history(nights, a="PPP")
    nights.add(failing, reruns={"a": "F", "c": "F"}, fields={"c": {"eval_hash": "new"}})
    found = nights.latest().run.findings
    assert (found.regressed, found.never_passed, found.excused) == (("a",), ("c",), ())


def test_a_drop_of_the_whole_suite_fails_the_run_until_it_is_accepted(nights):
    names = [f"e{number}" for number in range(20)]
    history(nights, **dict.fromkeys(names, "PPPP"))
    for night in range(4):
        evals = dict.fromkeys(names, "P") | dict.fromkeys(names[night::4], "F")
        nights.add(evals, reruns=dict.fromkeys(names, "P"))
        assert set(verdicts(nights.latest()).values()) == {"passed"}
        assert (nights.summary().exit_code, nights.latest().ok) == (1, False)
    assert accepting(nights, None) == sorted(names)
    nights.add(evals, reruns={})
    assert nights.summary().exit_code == 0


def test_with_early_exit_only_an_eval_with_no_pass_is_rerun(nights):
    early = {"early_exit": True}
    for _ in range(4):
        nights.add({"slow": "P--", "broke": "P--"}, settings=early)
    nights.add({"slow": "FFP", "broke": "FFF"}, settings=early, reruns={"broke": "F"})
    assert nights.summary().regressed == ("broke",)


def test_a_regression_fails_even_an_eval_that_reaches_min_pass_rate(nights):
    nights.add({"a": "P" * 40})
    nights.add({"a": "PFFFF"}, settings={"min_pass_rate": 0.2}, reruns={"a": "F"})
    assert (verdicts(nights.latest()), nights.summary().regressed) == ({"a": "failed"}, ("a",))


def test_accept_says_what_is_wrong(nights):
    with pytest.raises(UsageError, match="no runs"):
        accepting(nights, ["a"])
    nights.add({"orders/late": "F"})
    with pytest.raises(UsageError, match="Did you mean 'orders/late'"):
        accepting(nights, ["orders/lame"])
    with pytest.raises(UsageError, match="no experiment or group 'x'"):
        accepting(nights, ["orders/late"], "x")
    nights.store.place.write("accepted/cut.json", b"{")
    with pytest.raises(StoreError, match=r"cut\.json is damaged"):
        nights.add({"orders/late": "F"}, reruns={})


def inquiry_into(past):
    nights = [Score(int(letter == "P"), 1) for letter in past]
    return Inquiry({"a": Tonight("failed", Score(0, 1))}, {"a": Past(nights)})


@pytest.mark.parametrize(
    ("past", "reruns", "excused"),
    [
        ("P", MAX_RERUNS, False),
        ("FP", MAX_RERUNS, False),
        ("PFFFFFFFFF", MAX_RERUNS, False),
        ("PFPPP" + "F" * 25, MAX_RERUNS, False),
        ("FFFPFFFFFF", 0, True),
    ],
)
def test_without_a_pass_tonight_only_a_history_of_rare_passes_excuses(past, reruns, excused):
    inquiry = inquiry_into(past)
    spent = play(inquiry, lambda side, name: 0, random.Random(0))
    found = inquiry.findings()
    assert (spent, bool(found.excused), bool(found.regressed)) == (reruns, excused, not excused)


def test_a_confirmation_that_is_cut_short_excuses_nothing():
    inquiry = inquiry_into("PFPFPP")
    assert inquiry.next_round() == {("head", "a"): 1}
    found = inquiry.findings()
    assert (found.undecided, found.excused, found.regressed) == (("a",), (), ())
