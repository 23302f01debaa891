"""Pacing, metering and budgets through the real command."""

import pytest

from evalyard.testing import HttpError, ScriptedModel, ToolUse

CONFIG = """
import os
from evalyard import define_config

os.environ["JUDGE_KEY"] = "unused"
judge = {"model": "m", "base_url": os.environ["URL"], "api_key_env": "JUDGE_KEY"}
price = {"input_per_mtok": 1000, "output_per_mtok": 0}
config = define_config(judge=judge, pricing={"m": price}, rate_limits=%r)
"""
EXPERIMENT = """
import os
from evalyard import define_experiment
from evalyard.adapters import chat_agent

async def look() -> str:
    return "nothing"

agent = chat_agent(os.environ["URL"], tools=[look], max_steps=1000)
experiment = define_experiment(agent=agent, model="m", %s)
"""
EVAL = """
from evalyard import define_eval

@define_eval(rows=range(%d))
async def test(t, row):
    await t.send("Hi")
    assert t.reply == "Hello."
"""
JUDGED = """
from evalyard import define_eval
from evalyard.adapters import simulated_user

@define_eval
async def test(t):
    await t.converse(simulated_user("Say hi."), max_turns=1)
    t.judge.closed_qa("Polite?").gate()
"""


def write(project, eval, rate_limits=None, **experiments):
    project.write({"evalyard_config.py": CONFIG % (rate_limits or {}), "evals/a_eval.py": eval})
    project.write({f"experiments/{n}.py": EXPERIMENT % more for n, more in experiments.items()})


def test_every_role_is_metered_and_waiting_is_no_latency(project):
    verdict = ToolUse("select_choice", {"choice": "Y", "reasons": "It is."})
    script = [verdict, "Hi", HttpError(429, retry_after=1.5), "Hello.", verdict]
    write(project, JUDGED, chat="")
    with ScriptedModel(script) as model:
        project.cli("run", env={"URL": model.url})
    user, agent, judge = project.rows("model_calls", rest="order by position")
    assert [call["role"] for call in (user, agent, judge)] == ["user", "agent", "judge"]
    assert (agent["retries"], agent["turn"], agent["model"]) == (1, 0, "m")
    assert agent["wait_s"] >= 1 and agent["endpoint"] == model.url
    [attempt] = project.rows("attempts")
    assert (attempt["retries"], attempt["spent_usd"]) == (0, pytest.approx(0.3))
    [turn] = project.rows("turns")
    # By the wall clock the turn ends before the judge starts, and that includes the wait.
    [gap] = project.rows("model_calls", "epoch(max(started_at) - min(started_at)) as seconds")
    assert turn["duration_s"] <= gap["seconds"] - agent["wait_s"] + 0.01


def test_budgets_stop_a_runaway_agent_in_every_process(project):
    write(project, EVAL % 2, each="attempt_budget=0.25", together="budget=0.95")
    with ScriptedModel(lambda request: ToolUse("look")) as model:
        project.cli("run", "--processes", "2", env={"URL": model.url}, code=1)
    for attempt in project.rows("attempts", rest="where experiment = 'each'"):
        assert (attempt["error_kind"], attempt["cost_usd"]) == ("agent", pytest.approx(0.3))
        assert "attempt_budget is $0.25" in attempt["error"]
    stopped = project.rows("attempts", rest="where experiment = 'together'")
    assert [attempt["stop_reason"] for attempt in stopped] == ["budget"] * 2
    # The other process may have one call under way when the budget runs out.
    assert round(sum(attempt["spent_usd"] or 0 for attempt in stopped), 6) in (1, 1.1)
    of_the_agent = [request for request in model.requests if "look" in request.tools]
    assert len(project.rows("model_calls")) == len(of_the_agent)
    assert project.rows("runs", "status", "where experiment = 'together'") == [{"status": "budget"}]


def test_processes_share_a_stated_limit(project):
    write(project, EVAL % 8, {"m": {"requests_per_minute": 240}}, chat="")
    with ScriptedModel(lambda request: "Hello.") as model:
        project.cli("run", "--processes", "2", env={"URL": model.url})
    sent = "started_at + to_microseconds((wait_s * 1e6)::bigint)"
    [calls] = project.rows("model_calls", f"epoch(max({sent}) - min(started_at)) as seconds")
    assert calls["seconds"] >= (8 - 3) / 4  # Three may go at once, and then four a second.


def test_an_account_without_credit_halts_the_experiment_at_once(project):
    write(project, EVAL % 30, chat="max_concurrency=1")
    with ScriptedModel(lambda request: HttpError(429, "insufficient_quota")) as model:
        project.write({"evalyard_config.py": "from evalyard import *\nconfig = define_config()"})
        done = project.cli("run", env={"URL": model.url}, code=1)
    assert len(model.requests) == 1 and "out of credit" in done.stdout


def test_rate_limits_that_name_no_called_model_are_pointed_out(project):
    write(project, JUDGED, {"misspelt": {"requests_per_minute": 60}}, chat="")
    verdict = ToolUse("select_choice", {"choice": "Y", "reasons": "It is."})
    with ScriptedModel([verdict, "Hi", "Hello.", verdict]) as model:
        done = project.cli("run", env={"URL": model.url})
    assert "No key of rate_limits names a model that this run called: m at" in done.stdout
