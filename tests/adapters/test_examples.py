"""The examples, through the real command."""

import json
from collections import Counter

import pytest
from pytest import approx

from evalyard.datasets import load_rows
from evalyard.testing.loopback import Loopback, Response
from tests.adapters.shop import ai_sdk_steps, helpdesk


@pytest.mark.slow
def test_every_framework_passes_the_same_evals(project, serve):
    serve(helpdesk)
    route = Loopback(0, lambda *request: Response(200, {}, json.dumps(ai_sdk_steps()["parcel"])))
    project.copy_example("frameworks")
    # test_claude_sdk runs this one, where its program has no network.
    (project.root / "experiments/claude_agent.py").unlink()
    try:
        project.cli("run", env={"AI_SDK_URL": f"http://127.0.0.1:{route.server_port}"})
    finally:
        route.stop()
    attempts = project.rows("attempts")
    assert Counter((one["eval_id"], one["outcome"]) for one in attempts) == {
        ("parcel", "passed"): 7,
        ("refund/approve", "passed"): 3,
        ("refund/reject", "passed"): 3,
    }
    assert {(one["input_tokens"], one["output_tokens"]) for one in attempts} == {(200, 40)}
    assert all(one["cost_usd"] > 0 for one in attempts)


def test_tau_bench_gives_every_call_its_result_and_the_published_figures(project, data):
    file = data / "tau-bench/gpt-4o-airline.json.gz"
    project.env = {"TAU_BENCH_FILE": str(file)}
    project.copy_example("tau_bench").cli("run", code=1)

    def rows(table):
        return project.rows(table, rest="where experiment = 'replay'")

    assert Counter(one["outcome"] for one in rows("attempts")) == {"passed": 84, "failed": 116}

    recorded = Counter(
        (f"airline/{record['task_id']:02}", record["trial"], message["name"], message["content"])
        for record in load_rows(file)
        for message in record["traj"]
        if message["role"] == "tool"
    )
    calls = rows("tool_calls")
    assert (len(calls), {call["status"] for call in calls}) == (1164, {"completed"})
    stored = [
        (one["eval_id"], one["attempt"], one["name"], json.loads(one["output"])) for one in calls
    ]
    assert Counter(stored) == recorded

    held = Counter(one["name"] for one in rows("assertions") if one["score"])
    assert (held["called_tool"], held["used_no_tools"]) == (48, 18)

    reports = json.loads(project.cli("report", "--json").stdout)["experiments"]
    [report] = [one for one in reports if one["experiment"] == "replay"]
    assert list(report["pass_hat_k"].values()) == approx([0.420, 0.273, 0.220, 0.200], abs=5e-4)
    assert list(report["pass_at_k"].values()) == approx([0.42, 0.5667, 0.66, 0.72], abs=5e-5)
    assert report["stderr"] == approx(0.05222, abs=5e-6)

    change = json.loads(project.cli("compare", "trials/trial_0", "trials/trial_1", "--json").stdout)
    assert (change["verdict"], change["p_value"]) == ("no clear change", 1)
    assert change["difference"] == approx(0.02)
