"""`evalyard.run` and `arun` as guests: in pytest, a script, Jupyter and a user's Prefect flow."""

import asyncio
import gc
import importlib
import json
import logging
import os
import signal
import subprocess
import sys

import pytest
from jupyter_client.manager import KernelManager

import evalyard
from evalyard import define_agent, define_eval, define_experiment
from evalyard.results import open_results
from tests.running.kit import last_run, outcomes
from tests.support import Project

OBJECTS = """
import evalyard
from evalyard import define_agent, define_eval, define_experiment

@define_agent
async def parrot(input, ctx):
    return input.text

@define_eval(rows=["<b>", "no"], key=str)
async def echoes(t, word):
    await t.send(word)
    assert t.reply == "<b>"

experiment = define_experiment(agent=parrot)
"""


def shop(folder, word):
    """Two of these have the same file names, and differ in what each file holds."""
    return Project(folder).write(
        {
            ".env": f"SHOP_WORD={word}",
            "shop_words.py": f"WORD = {word!r}",
            "experiments/e.py": """
                import os
                import shop_words
                from evalyard import define_agent, define_experiment
                from evalyard.results import open_results

                open_results().close()

                @define_agent(revision="1")
                async def agent(input, ctx):
                    open_results().close()
                    os.chdir("/")
                    return f"{shop_words.WORD} {os.environ['SHOP_WORD']}"

                experiment = define_experiment(agent=agent)
            """,
            "evals/word_eval.py": f"""
                from evalyard import define_eval

                @define_eval(tags=["smoke"])
                async def test(t):
                    await t.send("Which word?")
                    assert t.reply == "{word} {word}"
            """,
        }
    )


def state_of_the_process():
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGURG)
    return (
        [*map(signal.getsignal, numbers)],
        (gc.isenabled(), gc.get_threshold()),
        (os.getcwd(), dict(os.environ), list(sys.path), importlib.import_module, sys.stdout),
        {name: sys.modules.get(name) for name in ("shop_words", "experiments.e", "evals")},
        logging.getLogger("prefect.flow_runs").level,
    )


def test_two_projects_do_not_mix_and_the_process_is_left_as_it_was(tmp_path, monkeypatch):
    one, two = shop(tmp_path / "one", "one"), shop(tmp_path / "two", "two")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(one.root)
        words = importlib.import_module("shop_words")
    monkeypatch.setitem(sys.modules, "shop_words", sys.modules.pop("shop_words"))
    before, frozen = state_of_the_process(), gc.get_freeze_count()

    summary = evalyard.run("e", ["word"], project=two.root, runs=2, tag="smoke")
    assert (summary.exit_code, summary.experiments[0].pass_rate) == (0, 1)
    assert summary.table().select(["eval_id", "attempt"]).to_pylist() == [
        {"eval_id": "word", "attempt": 0},
        {"eval_id": "word", "attempt": 1},
    ]
    assert evalyard.run(project=str(one.root)).exit_code == 0
    assert evalyard.run(project=two.root, dry=True).experiments[0].attempts == 0
    # The caller's own module is shared, so its patch holds, and no earlier pass stands in.
    words.WORD = "patched"
    assert evalyard.run(project=one.root).exit_code == 1
    with open_results(two.root) as results:
        assert results.run_ids() == [summary.run_id]
    assert state_of_the_process() == before
    assert 0 < gc.get_freeze_count() <= frozen  # The session froze its imports, and some are freed.


async def test_arun_uses_the_callers_loop_and_runs_take_turns(tmp_path, project):
    loop, expected = asyncio.get_running_loop(), "hello"

    @define_agent
    async def local(input, ctx):
        return input.text if asyncio.get_running_loop() is loop else "another loop"

    @define_eval
    async def greets(t):
        await t.send("hello")
        assert t.reply == expected

    @define_eval
    async def leaves(t):
        sys.exit(1)

    experiment = define_experiment(agent=local)
    given, found = await asyncio.gather(
        evalyard.arun({"mine": experiment}, [greets, leaves], project=project.root),
        evalyard.arun(project=shop(tmp_path / "other", "other").root),
    )
    assert (given.experiments[0].experiment, found.exit_code) == ("mine", 0)
    assert outcomes(project) == {("greets", 0): "passed", ("leaves", 0): "errored"}
    assert project.rows("assertions")[0]["source"] == "assert t.reply == expected"


async def test_cancelling_arun_saves_the_run(project):
    started = asyncio.Event()

    @define_agent
    async def slow(input, ctx):
        started.set()
        await asyncio.sleep(600)

    @define_eval
    async def waits(t):
        await t.send("hello")

    running = asyncio.create_task(
        evalyard.arun(define_experiment(agent=slow), waits, project=project.root)
    )
    await started.wait()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert last_run(project)["status"] == "interrupted"


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((), {"run": 3}, "unknown field 'run'. Did you mean 'runs'"),
        ((), {"runs": 0}, "runs is 0"),
        (("f",), {}, "There is no experiment or group 'f'"),
        (("e", "nothing"), {}, "No eval's id is or starts with 'nothing'"),
        ((3,), {}, "what define_experiment returns, not a int"),
        (([],), {}, "experiments is empty"),
        (("e",), {"resume": True}, "--resume takes no selector"),
    ],
)
def test_bad_arguments_raise_the_commands_errors(tmp_path, arguments, options, message):
    with pytest.raises(evalyard.UsageError, match=message):
        evalyard.run(*arguments, project=shop(tmp_path, "one").root, **options)


def test_a_script_needs_no_project_and_its_flow_gets_a_subflow(project, prefect):
    script = f"""{OBJECTS}
from prefect import flow, runtime

@flow
def release():
    return runtime.flow_run.id, evalyard.run(experiment, echoes).exit_code

print(evalyard.run(experiment, echoes, quiet=True).exit_code, *release())
"""
    project.write({"script.py": script})
    done = subprocess.run(
        [sys.executable, "script.py"],
        cwd=project.root,
        env=os.environ | prefect.variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    alone, parent, inside = done.stdout.splitlines()[-1].split()
    assert (alone, inside) == ("1", "1")
    child = prefect.flow_run(last_run(project)["flow_run_id"])
    tracking = prefect.api.get(f"/task_runs/{child['parent_task_run_id']}").json()
    assert tracking["flow_run_id"] == parent
    assert len(prefect.task_runs(child["id"], 2)) == 2
    assert prefect.flow_run(parent)["state_type"] == "COMPLETED"


def test_a_notebook_shows_a_table(project, tmp_path):
    manager = KernelManager(transport="ipc", connection_file=str(tmp_path / "kernel.json"))
    manager.start_kernel(cwd=project.root, env=os.environ | {"IPYTHONDIR": str(tmp_path / "ipy")})
    client = manager.client()
    shown = []

    def execute(cell):
        reply = client.execute_interactive(cell, output_hook=shown.append, timeout=250)
        assert reply["content"]["status"] == "ok", json.dumps(reply["content"], indent=1)
        results = [it["content"]["data"] for it in shown if it["msg_type"] == "execute_result"]
        return results[-1] if results else None

    try:
        client.start_channels()
        client.wait_for_ready(timeout=120)
        execute(OBJECTS)
        for call in ("evalyard.run", "await evalyard.arun"):
            table = execute(f"summary = {call}(experiment, echoes)\nsummary")["text/html"]
            assert "1 passed, 1 failed" in table and "echoes/no" in table
            assert execute("summary.table().num_rows")["text/plain"] == "2"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert outcomes(project) == {("echoes/<b>", 0): "passed", ("echoes/no", 0): "failed"}
