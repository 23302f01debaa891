import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalyard.model.run import RunSettings
from evalyard.results.analysis.tallies import Tally
from evalyard.scoring.verdict import exit_code, fold


def verdict(letters, **settings):
    outcomes = Tally(*map(letters.count, "PFES"))
    return fold(outcomes, RunSettings(agent="shop", runs=len(letters), **settings))


@pytest.mark.parametrize(
    ("letters", "settings", "expected"),
    [
        ("PPP", {}, "passed"),
        ("PPS", {}, "passed"),
        ("PPF", {}, "failed"),
        ("PEF", {}, "failed"),
        ("PPE", {}, "errored"),
        ("SSS", {}, "skipped"),
        ("SS-", {}, "incomplete"),
        ("PP-", {}, "incomplete"),
        ("---", {}, "incomplete"),
        ("F--", {}, "failed"),
        ("PPPFFFFFFF", {"min_pass_rate": 0.3}, "passed"),
        ("PPE", {"min_pass_rate": 0.6}, "passed"),
        ("PP-", {"min_pass_rate": 0.6}, "passed"),
        ("PF-", {"min_pass_rate": 0.6}, "incomplete"),
        ("FF-", {"min_pass_rate": 0.6}, "failed"),
        ("FF", {"min_pass_rate": 0}, "passed"),
        ("EE", {"min_pass_rate": 0}, "errored"),
        ("FP-", {"early_exit": True}, "passed"),
        ("EP-", {"early_exit": True}, "passed"),
        ("FF-", {"early_exit": True}, "incomplete"),
        ("FFE", {"early_exit": True}, "failed"),
    ],
)
def test_fold(letters, settings, expected):
    assert verdict(letters, **settings) == expected


@given(st.text("PFES-", min_size=1, max_size=6), st.floats(0, 1), st.booleans(), st.data())
def test_unfinished_attempts_can_neither_undo_a_pass_nor_rescue_a_failure(
    letters, rate, early_exit, data
):
    settings = {"min_pass_rate": rate, "early_exit": early_exit}
    finished = "".join(data.draw(st.sampled_from("PFE")) if c == "-" else c for c in letters)
    if (so_far := verdict(letters, **settings)) != "incomplete":
        assert (so_far == "passed") == (verdict(finished, **settings) == "passed")


def test_exit_code():
    assert exit_code(["passed", "skipped"]) == 0
    assert exit_code(["skipped"]) == 1
    assert [exit_code(["passed", bad]) for bad in ("failed", "errored", "incomplete")] == [1, 1, 1]
    assert exit_code(["passed"], suite_failed=True) == 1
    assert exit_code(["failed"], interrupted=True) == 130
