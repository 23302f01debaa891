"""Interrupts, kills, and taking the run up again."""

import json
import random
import signal
import threading
import time
from collections import Counter

import pytest

from evalyard.results import Results
from evalyard.results.store.writer import Store
from tests.running.kit import THOROUGH, http_project, last_run, outcomes, read_until
from tests.support import wait_for

WITNESS = """
    import os
    from evalyard import define_config

    class Witness:
        def on_eval_complete(self, result):
            if result.outcome:
                with open("finished.txt", "a") as file:
                    print(result.run_id, result.eval_id, file=file)

    config = define_config(reporters=[Witness()])
"""


@pytest.mark.parametrize(
    ("how", "processes"), [("SIGINT", 1), ("SIGTERM", 2), ("SIGHUP", 1), ("Cancel in Prefect", 1)]
)
def test_an_interrupt_saves_the_run_and_resume_runs_the_rest(
    project, service, prefect, how, processes
):
    go_on = threading.Event()
    service.behave = lambda text, headers: time.sleep(0 * (int(text[5:]) < 4 or go_on.wait()))
    http_project(project, service.url, 12, "max_concurrency=4")
    with project.start("run", "--processes", processes) as process:
        flow_run_id = read_until(process, "in Prefect")[-1].strip().rpartition("/")[2]
        wait_for(lambda: len(service.calls) == 8)
        if how.startswith("SIG"):
            process.send_signal(getattr(signal, how))
        else:
            prefect.post(f"/flow_runs/{flow_run_id}/set_state", state={"type": "CANCELLING"})
        output = process.communicate()
    assert process.returncode == 130, output
    assert last_run(project)["status"] == "interrupted"
    assert Counter(outcomes(project).values()) == {"passed": 4, "interrupted": 8}
    states = Counter(task["state_name"] for task in prefect.task_runs(flow_run_id, 8).values())
    assert states == {"Passed": 4, "Interrupted": 4}
    assert prefect.flow_run(flow_run_id)["state_type"] == "CANCELLED"
    go_on.set()
    service.calls.clear()
    if how == "SIGINT":
        source = project.root / "evals/echo_eval.py"
        source.write_text((original := source.read_text()) + "# changed\n")
        assert "has changed since it ran" in project.cli("run", "--resume", code=2).stderr
        source.write_text(original)
        project.cli("run", "--resume")
        assert sorted(int(text[5:]) for text, _ in service.calls) == list(range(4, 12))
        assert [row["outcome"] for row in project.rows("attempts")] == ["passed"] * 12


def test_resuming_a_live_run_leaves_its_finished_experiment_alone(project, service):
    go_on = threading.Event()
    service.behave = lambda text, headers: time.sleep(0 * (len(service.calls) < 2 or go_on.wait()))
    http_project(project, service.url, 1)
    project.write({"experiments/f.py": "from experiments.e import experiment"})
    with project.start("run", "--max-concurrency", 1) as process:
        try:
            wait_for(lambda: len(service.calls) == 2)
            assert "is still going" in project.cli("run", "--resume", code=2).stderr
        finally:
            go_on.set()
        output = process.communicate()
    assert process.returncode == 0 and "killed" not in output[0], output


@pytest.mark.slow
def test_a_run_that_stopped_while_confirming_goes_on_with_that(project, service):
    http_project(project, service.url, 2).cli("run", "--runs", 10)
    failing = """
        import os
        from evalyard import define_agent, define_experiment

        @define_agent
        async def agent(input, ctx):
            if ctx.attempt == 2 and os.environ.get("DIE"):
                os._exit(9)
            return "case 0"

        experiment = define_experiment(agent=agent, confirm=True)
    """
    project.write({"experiments/e.py": failing}).cli("run", code=9, env={"DIE": "1"})
    summary = json.loads(project.cli("run", "--resume", "--json", code=1).stdout)
    assert summary["regressed"] == ["echo/0001"]
    rows = project.rows("attempts", rest=f"where run_id = '{summary['run_id']}' order by attempt")
    assert [row["purpose"] for row in rows][:3] == ["planned", "planned", "confirm"]
    assert [row["attempt"] for row in rows] == [0, *range(len(rows) - 1)]


def test_a_second_signal_does_not_wait_for_cleanup(project, service):
    http_project(project, service.url, 1)
    lingering = """
        import time
        from evalyard import define_eval

        def cleanup():
            print("cleaning up", flush=True)
            time.sleep(600)

        @define_eval(setup=lambda sandbox: cleanup)
        async def test(t):
            t.skip("nothing to do")
    """
    with project.write({"evals/echo_eval.py": lingering}).start("run") as process:
        read_until(process, "cleaning up")
        process.send_signal(signal.SIGINT)
        read_until(process, "A second signal")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert json.loads(project.cli("sql", "--json", "select status from runs").stdout) == [
        {"status": "killed"}
    ]


def stored(project):
    with Results(Store(str(project.root / ".evalyard"))) as results:
        finished = results.rows("select run_id, eval_id from attempts where outcome is not null")
        return [(row["run_id"], row["eval_id"]) for row in finished]


@pytest.mark.timeout(1500)
def test_kills_at_random_moments_lose_and_double_nothing(project, service, prefect):
    rng, evals, flow_runs = random.Random(7), 120, []
    service.behave = lambda text, headers: time.sleep(0.02)
    http_project(project, service.url, evals, "max_concurrency=4")
    witness = (
        project.write({"evalyard_config.py": WITNESS, "finished.txt": ""}).root / "finished.txt"
    )
    kills, left = 0, set()
    while left or kills < (50 if THOROUGH else 4):
        service.calls.clear()
        expected = left or set(range(evals))
        with project.start("run", *["--resume"][: len(left)]) as process:
            link = read_until(process, "in Prefect")[-1]
            if kills < (50 if THOROUGH else 4):
                # Half of the kills come after the last reply, while Parquet is being written.
                calls = rng.choice([len(expected), rng.randint(0, len(expected))])
                wait_for(lambda: len(service.calls) >= calls)  # noqa: B023
                time.sleep(rng.random() * 0.15)
                process.kill()
            process.communicate()
        if process.returncode == -signal.SIGKILL:
            kills += 1
            flow_runs.append(link.strip().rpartition("/")[2])
        wait_for(lambda: not service.busy)
        called = [int(text[5:]) for text, _ in service.calls]
        assert len(called) == len(set(called)) and set(called) <= expected
        rows = stored(project)
        assert len(rows) == len(set(rows))
        assert {tuple(line.split()) for line in witness.read_text().splitlines()} <= set(rows)
        done = {int(id[5:]) for run_id, id in rows if run_id == max(rows)[0]} if rows else set()
        left = set(range(evals)) - done if len(rows) % evals or not rows else set()
    project.cli("run", "e", "echo/0000")
    assert len(project.rows("attempts", rest="where outcome = 'passed'")) % evals == 1
    wait_for(lambda: all(prefect.flow_run(id)["state_type"] != "RUNNING" for id in flow_runs))


def test_the_watchdog_breaks_neither_a_slow_print_nor_a_cleanup_that_blocks(project):
    experiment = """
        import asyncio, time
        from evalyard import define_agent, define_experiment

        async def teardown(ctx):
            time.sleep(1)
            print("torn down", flush=True)

        @define_agent(teardown=teardown)
        async def agent(input, ctx):
            print("flooding", "x\\n" * 200_000, "waiting", flush=True)
            await asyncio.sleep(600)

        experiment = define_experiment(agent=agent)
    """
    http_project(project, "", 1).write({"experiments/e.py": experiment})
    with project.start("run", env={"PYTHONUNBUFFERED": ""}) as process:
        read_until(process, "flooding")
        time.sleep(2)  # As a pager does.
        before = "".join(line for line in read_until(process, "waiting") if line != "x\n")
        process.send_signal(signal.SIGINT)
        said = before + process.stdout.read()
    assert "torn down" in said and "Retrying" not in said
    assert "in agent blocks the event loop" in said
    assert process.returncode == 130
