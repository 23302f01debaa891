import csv
import gzip
import json

import pytest


def suite(letters, count, prefix="e"):
    return {f"{prefix}{number}": letters for number in range(count)}


def test_tau_bench(data, nights):
    with gzip.open(data / "tau-bench" / "gpt-4o-airline.json.gz") as file:
        conversations = sorted(json.load(file), key=lambda one: one["trial"])
    tasks = {}
    for one in conversations:
        tasks[str(one["task_id"])] = tasks.get(str(one["task_id"]), "") + "FP"[one["reward"] == 1]
    nights.add(tasks)
    summary = nights.latest()
    assert list(summary.pass_hat_k.values()) == pytest.approx([0.42, 0.273, 0.22, 0.2], abs=5e-4)
    assert list(summary.pass_at_k.values()) == pytest.approx([0.42, 0.5667, 0.66, 0.72], abs=5e-5)
    assert summary.stderr == pytest.approx(0.05222, abs=5e-6)
    for trial in (0, 1):
        nights.add({task: letters[trial] for task, letters in tasks.items()})
    found = nights.compare("previous", "latest")
    assert (found.verdict, found.difference, found.p_value) == ("no clear change", 0.02, 1)
    assert found.ok


def test_bayes_evals_through_the_command(data, project, nights):
    with open(data / "bayes-evals" / "langchain_data_tool_use_FULL.csv") as file:
        rows = list(csv.DictReader(file))
    for experiment, column in {"claude": "claude-2.1", "gpt": "gpt-4-0613 (functions)"}.items():
        evals = {str(number): "FP"[float(row[column]) == 1] for number, row in enumerate(rows)}
        nights.add(evals, experiment=experiment)
    found = json.loads(project.cli("compare", "claude", "gpt", "--json", code=1).stdout)
    assert (found["verdict"], found["difference"]) == ("worse", -0.6)
    assert found["p_value"] == pytest.approx(0.000488, abs=5e-7)
    assert (len(found["suspect"]), found["regressed"]) == (12, [])
    assert "Better, by more than chance" in project.cli("compare", "gpt", "claude").stdout


def test_each_changed_eval_is_named_for_what_it_is(nights):
    steady = suite("P" * 8, 20)
    before = {"broke": "P" * 8, "mended": "F" * 8, "slid": "P" * 8, "coin": "PF" * 4}
    after = {"broke": "E" * 8, "mended": "P" * 8, "slid": "PF" * 4, "coin": "PPPFFFFF"}
    nights.add(steady | before, fields={"broke": {"cost_usd": 1}})
    nights.add(steady | after, fields={"broke": {"cost_usd": 3}})
    found = nights.compare()
    assert found.verdict == "no clear change"
    assert (found.regressed, found.fixed) == (("broke",), ("mended",))
    assert (found.suspect, found.flaky) == (("slid",), ("coin",))
    assert found.changes[0].model_dump() == {
        "eval_id": "broke",
        "kind": "regressed",
        "a": (8, 8),
        "b": (0, 8),
    }
    assert not found.ok
    assert "some evals regressed" in found.sentences[0]
    assert (found.cost_change_usd, found.duration_change_s) == (2, 0)
    assert "Errored attempts: 0 in A, 8 in B." in found.sentences


def test_only_equal_rows_that_ran_on_both_sides_pair(nights):
    nights.add({"same": "P", "moved": "P", "gone": "P", "skipped": "P"})
    nights.add(
        {"same": "R", "moved": "F", "new": "P", "skipped": "S"},
        fields={"moved": {"row_hash": "other"}},
    )
    found = nights.compare()
    assert (found.paired, found.difference, found.different_rows) == (1, 0, ("moved",))
    assert (set(found.only_in_a), found.only_in_b) == ({"gone", "skipped"}, ("new",))
    assert found.ci95[0] < 0 < found.ci95[1]
    assert found.smallest_detectable is None
    assert "Attempts that passed only after a retry: 0 in A, 1 in B." in found.sentences


def test_infrastructure_errors_are_left_out_until_they_are_more_than_a_tenth(nights):
    nights.add(suite("PP", 10))
    nights.add(suite("PI", 10) | suite("II", 1))
    found = nights.compare()
    assert (found.verdict, found.difference, found.left_out) == ("no clear change", 0, ("e0",))
    nights.add(suite("PP", 10) | suite("II", 2))
    found = nights.compare()
    assert (found.verdict, found.ok, found.suspect) == ("inconclusive", False, ())
    assert "left out 2 of 10" in found.sentences[0]


def test_the_smallest_detectable_change_is_where_the_verdict_turns(nights):
    nights.add(suite("P", 20))
    nights.add(suite("P", 20) | suite("F", 5))
    found = nights.compare()
    assert (found.verdict, found.smallest_detectable) == ("no clear change", 0.3)
    nights.add(suite("P", 20) | suite("F", 6))
    assert (nights.compare().verdict, nights.compare().difference) == ("worse", -0.3)


def test_runs_that_cannot_be_compared_are_inconclusive(nights):
    nights.add({"a": "PF"})
    nights.add({"b": "PF"})
    nights.add({"a": "CC"}, reused=1)
    nights.add({"a": "FFP"}, settings={"early_exit": True})
    found = [nights.compare(b=run) for run in ("r002", "r003", "r004")]
    assert [one.obstacle for one in found] == ["no_pairs", "side_reused", "unlike_early_exit"]
    assert {(one.verdict, one.difference) for one in found} == {("inconclusive", None)}


def test_early_exit_on_one_side_compares_whether_any_attempt_passed(nights):
    nights.add(suite("PFF", 10))
    nights.add(suite("P--", 10), settings={"early_exit": True})
    found = nights.compare()
    assert (found.verdict, found.difference, found.early_exit) == ("no clear change", 0, True)


def test_runs_of_several_experiments_lead_with_the_gravest_answer(project, nights):
    for run_id, letter in (("r1", "P"), ("r2", "F")):
        nights.add(suite("P", 8), run_id=run_id, experiment="fine")
        nights.add(suite(letter, 8), run_id=run_id, experiment="hurt")
    found = json.loads(project.cli("compare", "previous", "latest", "--json", code=1).stdout)
    assert (found["b"]["experiment"], found["verdict"]) == ("hurt", "worse")
    assert [other["verdict"] for other in found["others"]] == ["no clear change"]
    assert "hurt" not in project.cli("compare", "r1", "r2", "--experiment", "fine").stdout
    assert "'hurt'?" in project.cli("compare", "fine", "hrut", code=2).stderr


def test_a_run_that_stopped_short_of_its_evals_is_inconclusive(nights):
    nights.add(suite("P", 20))
    nights.add(suite("-", 20) | suite("P", 3), status="budget")
    nights.add(suite("P", 3), eval_ids=list(suite("P", 20)), status="killed")
    for a, b in [("r001", "r002"), ("r001", "r003"), ("r003", "r001"), ("r002", "r003")]:
        found = nights.compare(a, b)
        assert (found.verdict, found.paired, len(found.left_out)) == ("inconclusive", 3, 17)
