import json
import subprocess
import sys

import pytest

from evalyard.results import Results, trend
from evalyard.results.analysis.history import newest_verdicts
from tests.store import samples


def verdicts(summary):
    return {one.eval_id: one.verdict for one in summary.verdicts}


def said(summary):
    return "\n".join(summary.sentences)


def test_errors_count_against_a_rate_and_skips_and_scored_only_attempts_do_not_count(nights):
    nights.add({"z": "PR", "b": "PF", "c": "PI", "d": "SS", "e": "OO", "f": "FS"})
    summary = nights.latest()
    assert list(verdicts(summary).items()) == [
        ("z", "passed"),
        ("b", "failed"),
        ("c", "errored"),
        ("d", "skipped"),
        ("e", "passed"),
        ("f", "failed"),
    ]
    assert (summary.evals, summary.pass_rate) == (4, 0.5)
    assert list(summary.pass_at_k) == [1]
    assert summary.flaky == ("b",)
    assert not summary.ok
    assert summary.sentences[0].startswith("Pass rate 50.0% (95% interval ")
    assert "errored attempts: 1" in summary.sentences[0]
    assert "scored only, and are in no rate: 2" in said(summary)
    assert "only after a retry: 1" in said(summary)


def test_one_eval_has_an_interval_but_no_standard_error(nights):
    nights.add({"a": "P"})
    summary = nights.latest()
    assert (summary.pass_rate, summary.stderr, summary.ok) == (1, None, True)
    assert summary.ci95 == pytest.approx((0.2065, 1), abs=1e-4)
    assert "no earlier complete run" in said(summary)


def test_early_exit_gives_only_pass_at_runs_and_only_once_every_eval_is_decided(nights):
    nights.add({"a": "P--", "b": "FFP", "c": "FFF", "d": "FP"}, settings={"early_exit": True})
    summary = nights.latest()
    assert summary.pass_at_k == {3: 0.75}
    assert (summary.pass_rate, summary.stderr, summary.ci95) == (None, None, None)
    assert summary.pass_hat_k == {}
    nights.add({"a": "P--", "b": "F--"}, settings={"early_exit": True}, status="interrupted")
    assert nights.latest().pass_at_k == {}
    assert nights.summary().exit_code == 130


def test_a_run_that_reused_anything_has_verdicts_but_no_rates_and_is_no_history(nights):
    nights.add({"a": "P", "b": "F"})
    nights.add({"a": "C", "b": "P"}, reused=1, fields={"a": {"cost_usd": 3}})
    summary = nights.latest()
    assert summary.ok
    assert summary.verdicts[0].cached
    assert (summary.pass_rate, summary.ci95, summary.change, summary.cost_usd) == (None,) * 4
    assert "no rates" in said(summary)
    nights.add({"a": "P", "b": "P"})
    assert nights.latest().change.a.run_id == "r001"
    assert "Since the previous run: No clear change overall: 50.0% to 100.0%" in said(
        nights.latest()
    )


def test_missing_attempts_never_pass_in_a_live_run(nights):
    run = samples.run(eval_ids=["a", "b"])
    writer = nights.store.begin(run, {})
    assert verdicts(nights.latest()) == {"a": "incomplete", "b": "incomplete"}
    writer.append(samples.attempt("a"))
    assert verdicts(nights.latest()) == {"a": "passed", "b": "incomplete"}
    assert nights.summary().exit_code == 1
    assert "not finished, and are in no rate: 1" in said(nights.latest())
    writer.finish(samples.ended(run))


def test_spending_and_soft_scores(nights):
    def soft(score):
        return {"name": "tone", "severity": "soft", "status": "passed", "score": score}

    priced = {"cost_usd": 0.1, "judge_cost_usd": 0.01, "usage": {"input_tokens": 7}}
    fields = {
        "a": priced | {"assertions": [soft(1)]},
        "b": {"assertions": [soft(0), soft(None)]},
    }
    nights.add({"a": "PR", "b": "P"}, fields=fields)
    summary = nights.latest()
    assert summary.cost_usd == pytest.approx(0.72)
    assert summary.cost_partial
    assert (summary.tokens.input_tokens, summary.tokens.output_tokens) == (14, None)
    assert summary.mean_attempt_s == 0.5
    assert summary.soft_scores["tone"].model_dump() == {"mean": 0.5, "count": 3}


def test_the_trend_agrees_with_each_runs_summary(nights):
    nights.add({"a": "PR", "b": "PE", "c": "OO"})
    nights.add({"a": "FF", "b": "PP", "c": "OO"}, reruns={"a": "R"})
    nights.add({"a": "FP", "b": "FF"}, settings={"early_exit": True})
    nights.add({"a": "C", "b": "F"}, reused=1)
    with Results(nights.store) as results:
        points = trend(results)
        assert trend(results, run_ids=["r002"]) == points[1:2]
        assert trend(results, "other") == []
    assert len(points) == 4
    for point in points:
        (summary,) = nights.summary(point.run_id).experiments
        shared = {"evals", "pass_rate", "ci95", "pass_at_k", "cost_usd", "cost_partial"}
        assert point.model_dump(include=shared) == summary.model_dump(include=shared)
        assert point.errored == summary.attempts.errored


def test_newest_verdicts_look_past_runs_that_did_not_judge_an_eval(nights):
    nights.add({"a": "PP", "b": "PP", "c": "PF"}, fields={"a": {"inputs": {"x.csv": "1"}}})
    nights.add({"a": "--", "b": "F-"}, status="interrupted")
    nights.add({"c": "PP"}, rescored_from="r001")
    nights.add({"c": "PP"}, experiment="other")
    with Results(nights.store) as results:
        newest = newest_verdicts(results, "baseline")
        assert newest_verdicts(results, "never run") == {}
    assert {name: (one.verdict, one.run_id, one.attempts) for name, one in newest.items()} == {
        "a": ("passed", "r001", 2),
        "b": ("failed", "r002", 1),
        "c": ("failed", "r001", 2),
    }
    assert newest["a"].inputs == {"x.csv": "1"}


def test_report_command(project, nights):
    nights.add({"a": "PP", "b\x1b[2J": "PF"})
    nights.add({"a": "PP"}, run_id="r001", experiment="it's/other")
    report = json.loads(project.cli("report", "--json").stdout)
    first, second = report["experiments"]
    assert (first["experiment"], first["evals"], first["pass_rate"]) == ("baseline", 2, 0.75)
    assert first["pass_hat_k"] == {"1": 0.75, "2": 0.5}
    assert (second["experiment"], second["pass_rate"]) == ("it's/other", 1)
    text = project.cli("report", "r0", "--experiment", "baseline").stdout
    assert "Pass rate 75.0%" in text
    assert "b\\x1b[2J" in text
    assert "other" not in text
    assert "'baseline'?" in project.cli("report", "--experiment", "baselin", code=2).stderr


def test_a_summary_loads_no_heavy_library(nights):
    nights.add({"a": "PP", "b": "PF"})
    nights.add({"a": "PF", "b": "FF"})
    script = """
import sys
from evalyard.results import Results, summarise
assert summarise(Results(sys.argv[1]), "r002").experiments[0].change
assert not {"scipy", "numpy", "prefect"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script, nights.store.location], check=True)
