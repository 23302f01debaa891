"""However a run of the real command ends, it leaves no sandbox and no process."""

import asyncio
import json
import os
import secrets
import signal
import time

import psutil
import pytest

from evalyard.runtime.root import set_project_root
from evalyard.sandboxes.lifecycle import cleanup
from evalyard.sandboxes.protocol import Order
from tests.support import wait_for

AGENT = """
import os, pathlib
from evalyard import define_experiment, define_sandbox_agent
from evalyard.sandboxes import docker_sandbox, local_sandbox

@define_sandbox_agent
async def agent(input, ctx):
    await ctx.sandbox.run_shell("sleep {mark} & setsid sleep {mark} &")
    await ctx.sandbox.run_shell(input.text)
    return "Done."

experiment = define_experiment(agent=agent, sandbox={backend}, {options})
"""
EVAL = """
import asyncio
from evalyard import define_eval

@define_eval({options})
async def test(t):
    {body}
    t.succeeded()
"""


@pytest.fixture
def mark():
    """A length of sleep that only this test's processes have."""
    return f"900.{secrets.randbelow(10**9)}"


@pytest.fixture
def write(project, backend, backend_source, mark):
    def write(evals, options=""):
        experiment = AGENT.format(mark=mark, backend=backend_source, options=options)
        project.write({"experiments/one.py": experiment})
        for name, (body, settings) in evals.items():
            project.write({f"evals/{name}_eval.py": EVAL.format(body=body, options=settings)})

    yield write
    asyncio.run(cleanup.sweep(backend, ("dead", "kept")))


def sleepers(mark):
    return [
        one for one in psutil.process_iter(["cmdline"]) if one.info["cmdline"] == ["sleep", mark]
    ]


def states(backend):
    return sorted(one.state for one in asyncio.run(cleanup.survey(backend)))


def test_a_pass_an_error_a_timeout_and_an_early_exit(project, backend, write, mark):
    write(
        {
            "passes": (f"await t.send('sleep {mark}' if t.attempt else 'true')", ""),
            "errs": ("await t.send('true'); assert t.attempt == 0; 1 / 0", ""),
            "times_out": (f"await t.send('sleep {mark}')", "timeout=3"),
        },
        "runs=2, early_exit=True",
    )
    project.cli("run", code=1)
    rows = project.rows("attempts", "coalesce(error_kind, outcome, stop_reason) as ending")
    assert {row["ending"] for row in rows} >= {"passed", "eval", "timeout", "early_exit"}
    assert (states(backend), sleepers(mark)) == ([], [])


def test_ctrl_c_then_kill_9_then_keeping(project, backend, kind, write, mark):
    write({"stuck": (f"await t.send('sleep {mark}')", ""), "fails": ("assert t.attempt", "")})
    for number in (signal.SIGINT, signal.SIGKILL):
        with project.start("run", "one", "stuck", start_new_session=True) as process:
            try:
                wait_for(lambda: len(sleepers(mark)) == 3)
                assert asyncio.run(cleanup.sweep(backend)) == [], "a live run's are spared"
                (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
                assert process.wait(120) == {signal.SIGINT: 130, signal.SIGKILL: -9}[number]
            finally:
                process.kill()
        if number == signal.SIGINT:
            assert (states(backend), sleepers(mark)) == ([], [])
    assert states(backend) == ["dead"]

    if kind == "docker":
        assert asyncio.run(cleanup.clear_up()) == 1, "as a run with no sandbox would"
    done = project.cli("run", "one", "fails", "--keep-sandbox", code=1)
    assert (states(backend), sleepers(mark)) == (["kept"], [])
    (kept,) = json.loads(project.cli("sandbox", "list", "--json").stdout)
    how = done.stdout + done.stderr
    assert kept["id"] in how
    assert ("docker exec" if kind == "docker" else "cd ") in how
    assert asyncio.run(cleanup.sweep(backend)) == []
    assert "destroyed: 1" in project.cli("sandbox", "prune", "--kept").stdout
    assert states(backend) == []


async def test_the_sweep_takes_only_this_hosts_dead_and_long_kept():
    mine = cleanup.new_labels("run")
    reused_pid = {**mine, "evalyard.owner": mine["evalyard.owner"] + "1"}
    stale, fresh = secrets.token_hex(8), secrets.token_hex(8)
    machines = {
        "live": mine,
        "dead": reused_pid,
        "other host": {**reused_pid, "evalyard.owner": "other-boot-1-1"},
        "other project": {**reused_pid, "evalyard.project": "other"},
        "not ours": {},
        stale: reused_pid,
        fresh: reused_pid,
    }

    class Backend:
        async def find(self, labels):
            return {id: its for id, its in machines.items() if labels.items() <= its.items()}

        async def destroy(self, id):
            del machines[id]

    cleanup.mark_kept(stale)
    cleanup.mark_kept(fresh)
    os.utime(cleanup._marker(stale), (0, time.time() - 25 * 3600))
    await cleanup.sweep(Backend())
    assert set(machines) == {"live", "other host", "other project", "not ours", fresh}


async def test_a_dead_runs_sandboxes_are_found_after_its_folder_is_renamed(
    backend, root, tmp_path, monkeypatch
):
    monkeypatch.setenv("EVALYARD_HOME", str(tmp_path / "home"))
    dead = cleanup.owner() + "1"
    with monkeypatch.context() as patch:
        patch.setattr(cleanup, "owner", lambda: dead)
        with cleanup.noting(backend.name):
            async with backend.open(Order(labels=cleanup.new_labels("run"), lifetime=60)) as left:
                await left.keep()
                cleanup.mark_kept(left.id)
    renamed = tmp_path / "renamed"
    set_project_root(renamed)
    assert await cleanup.survey(backend) == [], "another project's are spared"
    root.rename(renamed)
    assert await cleanup.clear_up() == 0
    assert await cleanup.survey(backend) == [(left.id, "run", "kept")]
    cleanup._marker(left.id).unlink()
    assert await cleanup.clear_up() == 1
    assert not list((tmp_path / "home" / "sandboxes-in-use").iterdir())
    set_project_root(root)
    assert await cleanup.survey(backend) == []
