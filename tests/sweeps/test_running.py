"""Sweeps and races on a real Prefect server."""

import asyncio
import json
from collections import Counter

import pytest

import evalyard
from evalyard import Turn, Usage, define_agent, define_eval, define_experiment
from evalyard.flows.connection import use_server
from evalyard.flows.deployed import experiment_flow
from tests.running.kit import Prefect

RACE = """
    import asyncio
    from evalyard import Turn, Usage, define_agent, define_experiment

    @define_agent
    async def agent(input, ctx):
        right = int(input.text) % 10 < ctx.flags["skill"]
        await asyncio.sleep(0.01)
        events = [{"type": "message", "role": "assistant", "text": "right" if right else "wrong"}]
        return Turn(events=events, usage=Usage(input_tokens=1, output_tokens=1, cost_usd=0.01))

    experiment = define_experiment(agent=agent, matrix={"skill": [0, 1, 6, 9]}, max_concurrency=4)
"""
EVALS = """
    from evalyard import define_eval

    @define_eval(rows=range(100))
    async def test(t, number):
        await t.send(str(number))
        assert t.reply == "right"
"""


def numbers(count):
    @define_eval(rows=range(count))
    async def echo(t, number):
        await t.send(str(number))
        assert t.reply == "right"

    return echo


@pytest.mark.slow
def test_the_example_is_one_screen_and_every_command_takes_its_cells(project):
    project.copy_example("sweep")
    lines = project.cli("run", "sweep", "sums/000", code=1).stdout.splitlines()
    assert len(lines) <= 24 and max(len(line) for line in lines if "sweep/" in line) <= 120
    ranking = json.loads(project.cli("report", "sweep", "--json").stdout)["ranking"]
    assert [line.split()[1] for line in lines if line.startswith("  ")][1:] == ranking
    listed = json.loads(project.cli("list", "--json").stdout)["experiments"]
    assert len(ranking) == 12 and {one["id"] for one in listed} == set(ranking)
    rescored = project.cli("rescore", "--experiment", ranking[-1], "--json", code=None)
    assert [one["experiment"] for one in json.loads(rescored.stdout)["experiments"]] == ranking[-1:]


@pytest.mark.parametrize("settings", [{"max_concurrency": 3}, {"limits": {"sweep-test": 3}}])
def test_cells_share_their_slots_and_budget_and_keep_in_step(project, settings):
    started, running, most = [], Counter(), Counter()

    @define_agent
    async def agent(input, ctx):
        started.append((int(input.text), ctx.model))
        running["now"] += 1
        most["at once"] = max(most["at once"], running["now"])
        await asyncio.sleep(0.05 if ctx.model == "slow" else 0.001)
        running["now"] -= 1
        events = [{"type": "message", "role": "assistant", "text": "right"}]
        return Turn(events=events, usage=Usage(input_tokens=1, output_tokens=1, cost_usd=0.1))

    matrix = {"model": ["slow", "quick", "brisk"]}
    experiment = define_experiment(agent=agent, matrix=matrix, budget=3.0, **settings)
    summary = evalyard.run(experiment, numbers(20), project=project.root)
    assert 1 < most["at once"] <= 3
    assert sorted(started) == [(n, model) for n in range(10) for model in sorted(matrix["model"])]
    assert {one.run.status for one in summary.experiments} == {"budget"}
    assert sorted(summary.ranking) == ["matrix/brisk", "matrix/quick", "matrix/slow"]


def test_a_race_stops_at_its_budget_is_resumed_and_names_the_winner(project):
    project.write({"experiments/s.py": RACE, "evals/n_eval.py": EVALS})
    stopped = evalyard.run("s", project=project.root, race=True, budget=0.9)
    assert (stopped.exit_code, stopped.leaderboard.race.winner) == (1, None)
    out = {one.experiment: one for one in stopped.experiments if one.run.status == "eliminated"}
    assert "s/skill=0" in out

    done = project.cli("run", "--resume", "--budget", "9", "--junit", "junit.xml")
    assert "Winner: s/skill=9, clearly." in done.stdout and "The race saved" in done.stdout
    assert "<error" not in (project.root / "junit.xml").read_text()
    statuses = {row["experiment"]: row["status"] for row in project.rows("runs")}
    assert statuses.pop("s/skill=9") == "completed" and set(statuses.values()) == {"eliminated"}
    rows = project.rows("attempts", "experiment, eval_id, outcome, stop_reason")
    made = Counter(row["experiment"] for row in rows if row["outcome"])
    assert len(rows) == 400 and made["s/skill=9"] == 100 and made.total() < 280
    assert {row["stop_reason"] for row in rows} == {None, "eliminated"}
    assert made["s/skill=0"] == out["s/skill=0"].attempts.failed
    ran = sorted(r["eval_id"] for r in rows if r["outcome"] and r["experiment"] == "s/skill=0")
    assert ran != [f"n/{number:04}" for number in range(len(ran))]


def test_a_dropped_cells_running_attempts_end_as_cancelled_task_runs(project):
    calls = Counter()

    @define_agent
    async def agent(input, ctx):
        calls[ctx.model] += 1
        if ctx.model == "bad" and calls["bad"] > 10:
            await asyncio.Event().wait()
        while ctx.model == "good" and calls["bad"] <= 10:
            await asyncio.sleep(0.01)
        return "right" if ctx.model == "good" else "wrong"

    experiment = define_experiment(agent=agent, matrix={"model": ["bad", "good"]})
    summary = evalyard.run(experiment, numbers(30), project=project.root, race=True)
    assert (summary.exit_code, summary.ranking) == (0, ("matrix/good", "matrix/bad"))
    prefect, flow_run = Prefect(), summary.experiments[0].run.flow_run_id
    assert prefect.flow_run(flow_run)["state"]["name"] == "Eliminated"
    states = Counter(run["state_name"] for run in prefect.task_runs(flow_run, 11).values())
    assert states["Failed"] == 10 and states["Eliminated"] >= 1


def test_a_race_on_a_metric_that_nothing_records_stops_early(project):
    @define_agent
    async def agent(input, ctx):
        return "right"

    experiment = define_experiment(agent=agent, matrix={"n": [1, 2]}, max_concurrency=2)
    summary = evalyard.run(experiment, numbers(200), project=project.root, race="pas_rate")
    assert summary.exit_code == 2
    first = summary.experiments[0]
    assert first.attempts.passed < 50 and "Did you mean 'pass_rate'?" in first.run.stop_message


@pytest.mark.slow
def test_cells_run_against_one_of_their_own_in_shards_and_as_one_deployment_run(project):
    project.write(
        {"experiments/s.py": RACE.replace("0, 1, 6, 9", "0, 9, 10"), "evals/n_eval.py": EVALS}
    )
    against = evalyard.run("s", "n/0000", project=project.root, against="s/skill=10")
    verdicts = {one.experiment: one.run.base.verdict for one in against.experiments}
    assert verdicts == {"s/skill=0": "worse", "s/skill=9": "no regression"}

    cells = ["s/skill=0", "s/skill=9"]
    sharded = evalyard.run(cells, "n/0000", project=project.root, processes=2)
    assert sharded.ranking == ("s/skill=9", "s/skill=0")

    with use_server(by_run=True):
        state = experiment_flow("s", ["n/0000"], project=str(project.root), return_state=True)
    assert state.is_failed() and "No clear best: s/skill=10 leads" in state.message
