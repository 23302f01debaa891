"""One experiment over several processes of this machine."""

import pytest

from tests.running.kit import echo_evals, last_run, outcomes

AGENT = """
    import asyncio, ctypes, os, pathlib, time
    from evalyard import define_agent, define_experiment

    @define_agent
    async def agent(input, ctx):
        pathlib.Path(f"process-{{os.getpid()}}").touch()
        {body}
        return input.text

    experiment = define_experiment(agent=agent, {settings})
"""


def write(project, evals, body, settings):
    experiment = AGENT.format(body=body, settings=settings)
    return project.write({"experiments/e.py": experiment, "evals/echo_eval.py": echo_evals(evals)})


def test_shards_run_under_one_flow_run_and_exit_early(project, prefect):
    body = "await asyncio.sleep(0.05 if ctx.attempt == 0 else 600)"
    write(project, 20, body, "runs=2, early_exit=True").cli("run", "--processes", 2)
    assert outcomes(project) == {
        (f"echo/{n:04}", attempt): end
        for n in range(20)
        for attempt, end in enumerate(["passed", "early_exit"])
    }
    assert len(list(project.root.glob("process-*"))) == 2
    made = project.rows("attempts", "task_run_id")
    tasks = prefect.task_runs(last_run(project)["flow_run_id"], len(made))
    assert {task["id"] for task in tasks.values()} == {row["task_run_id"] for row in made}


@pytest.mark.slow
def test_a_segfault_costs_only_the_attempt_that_always_causes_it(project):
    body = """
        await asyncio.sleep(0.02)
        once = input.text == "case 4" and not os.path.exists("crashed")
        if once or input.text == "case 11":
            pathlib.Path("crashed" if once else "again").touch()
            ctypes.string_at(0)"""
    done = write(project, 30, body, "max_concurrency=4").cli("run", "--processes", 2, code=1)
    assert "signal SIGSEGV" in done.stdout
    rows = project.rows("attempts", "eval_id, outcome")
    assert len(rows) == 30
    assert [row for row in rows if row["outcome"] != "passed"] == [
        {"eval_id": "echo/0011", "outcome": "errored"}
    ]


@pytest.mark.slow
def test_a_dead_shards_attempts_are_made_while_the_other_shard_is_still_at_work(project):
    body = """
        if input.text == "case 0" and not os.path.exists("crashed"):
            pathlib.Path("crashed").touch()
            os._exit(1)
        pathlib.Path(input.text).touch()
        while not os.path.exists("case 0"):
            await asyncio.sleep(0.1)"""
    write(project, 2, body, "timeout=120").cli("run", "--processes", 2)
    assert list(outcomes(project).values()) == ["passed"] * 2


def test_a_busy_run_stays_in_one_process(project):
    write(project, 30, "time.sleep(0.05)", "max_concurrency=4").cli("run")
    assert len(list(project.root.glob("process-*"))) == 1
