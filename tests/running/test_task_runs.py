"""What becomes of an attempt, in the store and in Prefect."""

import json
import resource
import threading
import time

import pytest

from tests.running.kit import echo_evals, http_project, last_run, outcomes

MOODY = """
    import asyncio, os, sys
    from collections import Counter
    from evalyard import AgentError, define_agent, define_experiment

    calls = Counter()

    async def leave():
        sys.exit(4)

    @define_agent
    async def agent(input, ctx):
        calls[input.text] += 1
        if input.text == "shaky" and calls["shaky"] < 3:
            raise AgentError("overloaded", retryable=True)
        if input.text == "refused":
            raise AgentError("bad key", retryable=False)
        if input.text == "slow":
            ctx.log("still thinking")
            await asyncio.sleep(600)
        if input.text == "exit":
            sys.exit(3)
        if input.text == "exit-in-task":
            await asyncio.create_task(leave())
        if input.text == "keyboard":
            raise KeyboardInterrupt
        if input.text == "cancel":
            raise asyncio.CancelledError
        return "wrong" if input.text == "wrong" else input.text

    experiment = define_experiment(agent=agent)
"""
MOODS = """
    from evalyard import define_eval
    from evalyard.expect import equals

    @define_eval(rows="fine shaky refused exit exit-in-task keyboard cancel".split(), key=str)
    async def test(t, mood):
        await t.send(mood)
        t.check(t.reply, equals(mood))

    @define_eval(timeout=1)
    async def slow(t):
        await t.send("first")
        await t.send("slow")

    @define_eval
    async def wrong(t):
        await t.send("wrong")
        t.check(t.reply, equals("right"))

    @define_eval
    async def skipped(t):
        t.skip("not today")
"""


def test_each_ending_has_its_state_and_touches_no_other_attempt(project, prefect):
    project.write({"experiments/e.py": MOODY, "evals/m_eval.py": MOODS})
    done = project.cli("run", code=1)
    run = last_run(project)
    tasks = prefect.task_runs(run["flow_run_id"], 10)
    assert {name: task["state_name"] for name, task in tasks.items()} == {
        "m/fine #0": "Passed",
        "m/shaky #0": "Passed",
        "m/refused #0": "Errored",
        "m/exit #0": "Errored",
        "m/exit-in-task #0": "Errored",
        "m/keyboard #0": "Errored",
        "m/cancel #0": "Errored",
        "m/slow #0": "Errored",
        "m/wrong #0": "Failed",
        "m/skipped #0": "Skipped",
    }
    assert [tasks[f"m/{id} #0"]["run_count"] for id in ("shaky", "refused", "slow")] == [3, 1, 1]
    timed_out = tasks["m/slow #0"]["state"]
    assert (timed_out["type"], "Timed out after 1 s" in timed_out["message"]) == ("FAILED", True)

    rows = {row["eval_id"]: row for row in project.rows("attempts")}
    assert {row["task_run_id"] for row in rows.values()} == {task["id"] for task in tasks.values()}
    assert rows["m/shaky"]["retries"] == 2
    assert [rows[f"m/{id}"]["error_kind"] for id in ("refused", "slow", "exit")] == [
        "infra",
        "timeout",
        "agent",
    ]
    assert "set by the eval" in rows["m/slow"]["error"]
    assert "still thinking" in rows["m/slow"]["error"]
    assert project.rows("events", rest="where eval_id = 'm/slow'")

    assert "Retrying m/shaky" in done.stdout
    assert f"/runs/flow-run/{run['flow_run_id']}" in done.stdout
    assert done.stderr == ""
    assert prefect.flow_run(run["flow_run_id"])["state_type"] == "FAILED"
    of_run = {"flow_run_id": {"any_": [run["flow_run_id"]]}}
    artifacts = {
        it["type"]: it["data"] for it in prefect.post("/artifacts/filter", artifacts=of_run)
    }
    assert artifacts["progress"] == 100
    assert "m/wrong" in artifacts["markdown"]


def test_a_pass_cancels_its_siblings_which_clean_up(project, prefect):
    experiment = """
        import asyncio, pathlib
        from evalyard import define_agent, define_experiment

        sibling_runs = asyncio.Event()

        async def teardown(ctx):
            await asyncio.sleep(0.2)
            pathlib.Path(f"torn-down-{ctx.attempt}").touch()

        @define_agent(teardown=teardown)
        async def agent(input, ctx):
            if ctx.attempt:
                sibling_runs.set()
                await asyncio.sleep(600)
            await sibling_runs.wait()
            return input.text

        experiment = define_experiment(agent=agent, runs=4, early_exit=True, max_concurrency=2)
    """
    project.write({"experiments/e.py": experiment, "evals/echo_eval.py": echo_evals(1)})
    summary = json.loads(project.cli("run", "--json").stdout)
    assert summary["experiments"][0]["pass_rate"] is None
    assert [end for _, end in sorted(outcomes(project).items())] == ["passed", *["early_exit"] * 3]
    flow_run_id = last_run(project)["flow_run_id"]
    tasks = prefect.task_runs(flow_run_id, 4)
    for dropped in (tasks[f"echo/0000 #{number}"] for number in (1, 2, 3)):
        assert (dropped["state_type"], dropped["state_name"]) == ("CANCELLED", "EarlyExit")
    assert (project.root / "torn-down-1").exists()
    assert prefect.flow_run(flow_run_id)["state_type"] == "COMPLETED"


def test_one_at_a_time_keeps_the_order_even_with_nobody_reading(project, service):
    with http_project(project, service.url, 3, "runs=2, max_concurrency=1").start("run") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 0)
    assert [text[-1] for text, _ in service.calls] == list("012012")
    assert service.most_busy == 1


def test_more_may_run_at_once_than_the_shell_allows_open_files(project, service):
    together = threading.Barrier(100, timeout=200)
    service.behave = lambda text, headers: together.wait() and None
    few = 64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    http_project(project, service.url, 100, "max_concurrency=100")
    with project.start(
        "run", "--quiet", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, few)
    ) as process:
        output = process.communicate()
    assert (process.returncode, service.most_busy) == (0, 100), output


@pytest.mark.slow
def test_a_slow_reply_is_awaited_and_cookies_stay_in_their_attempt(project, service):
    cookies = {}

    def behave(text, headers):
        cookies[text] = headers["cookie"]
        time.sleep(20 if text == "0 again" else 0)
        return 200, {"set-cookie": f"visitor={text[0]}"}

    service.behave = behave
    http_project(project, service.url, 1, "max_concurrency=2")
    twice = """
        from evalyard import define_eval

        @define_eval(rows=range(6))
        async def test(t, number):
            await t.send(f"{number} first")
            await t.send(f"{number} again")
            assert t.reply == f"{number} again"
    """
    project.write({"evals/echo_eval.py": twice}).cli("run")
    assert len(service.calls) == 12
    assert [cookies[f"{n} first"] for n in range(6)] == [None] * 6
    assert [cookies[f"{n} again"] for n in range(6)] == [f"visitor={n}" for n in range(6)]


def test_code_that_blocks_the_loop_is_broken_and_costs_no_other_attempt(project):
    experiment = """
        import asyncio, time
        from evalyard import define_agent, define_experiment

        @define_agent
        async def agent(input, ctx):
            await asyncio.sleep(0.05)
            if input.text == "case 3":
                while True: pass
            if input.text == "case 4":
                await asyncio.to_thread(time.sleep, 3600)
            await asyncio.sleep(0.3)
            return input.text

        experiment = define_experiment(agent=agent, timeout=3)
    """
    project.write({"experiments/e.py": experiment, "evals/echo_eval.py": echo_evals(10)})
    project.cli("run", code=1)
    errored = project.rows("attempts", rest="where outcome != 'passed' order by eval_id")
    assert [(row["eval_id"], row["error_kind"]) for row in errored] == [
        ("echo/0003", "timeout"),
        ("echo/0004", "timeout"),
    ]
    assert "experiments/e.py:8 in agent was blocking" in errored[0]["error"]
    assert len(outcomes(project)) == 10


def test_cleanup_runs_in_order_and_its_failures_change_nothing(project):
    experiment = """
        from evalyard import define_agent, define_experiment

        def step(name):
            print("step", name, flush=True)
            raise OSError(name)

        @define_agent(setup=lambda _: lambda: step("cleanup"), teardown=lambda _: step("teardown"))
        def agent(input, ctx):
            return input.text

        experiment = define_experiment(agent=agent)
    """
    evals = """
        from evalyard import define_eval

        @define_eval(setup=lambda sandbox: lambda: print("step eval", flush=True))
        async def test(t):
            await t.send("hello")
            assert t.reply == "hello"
    """
    done = project.write({"experiments/e.py": experiment, "evals/a_eval.py": evals}).cli("run")
    steps = [line for line in done.stdout.splitlines() if line.startswith("step")]
    assert steps == ["step cleanup", "step teardown", "step eval"]
    assert "teardown failed" in str(project.rows("attempts")[0]["diagnostics"])
