"""Whole runs: whose fault an error is, which run is the newest, and where credentials go."""

import base64
import json

import pytest

from evalyard.project.environment import is_setting
from tests.running.kit import last_run

SABOTAGE = """
    from evalyard import define_experiment, define_sandbox_agent
    from evalyard.sandboxes import {factory}

    backend = {factory}({options})
    removed = set()

    @define_sandbox_agent
    async def agent(input, ctx):
        if input.text == "bug":
            raise KeyError("order")
        if input.text not in removed:
            removed.add(input.text)
            await backend.destroy(ctx.sandbox.sandbox_id)
        try:
            return (await ctx.sandbox.run_shell("echo done")).stdout
        except Exception:
            if input.text == "raised":
                raise
            return ""

    experiment = define_experiment(agent=agent, sandbox=backend)
"""
SABOTAGED = """
    from evalyard import define_eval
    from evalyard.expect import excludes, includes

    @define_eval(rows=["swallowed", "gate", "raised", "bug"], key=str)
    async def test(t, case):
        await t.send(case)
        t.check(t.reply, includes("done") if case == "gate" else excludes("sorry"))
"""


@pytest.mark.parametrize("factory", ["local_sandbox", "docker_sandbox"])
def test_a_lost_sandbox_is_retried_and_an_agents_bug_is_not(project, request, factory):
    options = "isolated=False"
    if factory == "docker_sandbox":
        options = f"{request.getfixturevalue('docker_image')!r}, network=False"
    experiment = SABOTAGE.format(factory=factory, options=options)
    project.write({"experiments/e.py": experiment, "evals/s_eval.py": SABOTAGED})
    project.cli("run", code=1)
    rows = {row["eval_id"]: row for row in project.rows("attempts")}
    assert {id: (it["outcome"], it["error_kind"], it["retries"]) for id, it in rows.items()} == {
        "s/swallowed": ("passed", None, 1),
        "s/gate": ("passed", None, 1),
        "s/raised": ("passed", None, 1),
        "s/bug": ("errored", "agent", 0),
    }
    assert "The sandbox was lost" in rows["s/swallowed"]["tries"]


LEAKY = """
    import base64, os
    from evalyard import define_agent, define_experiment
    from evalyard.project import planning

    if os.environ.get("CLOCK_IS_FAST"):
        planning.new_run_id = lambda: "29991231-235959-999abcdef"

    @define_agent(revision="1")
    async def agent(input, ctx):
        if os.environ.get("CLOCK" + "_IS_FAST"):
            return "fine"
        basic = base64.b64encode(f"me:{os.environ['GITHUB_PAT']}".encode()).decode()
        password = os.environ["DATABASE_URL"].split(":")[2].split("@")[0]
        told = f"{password} {basic} {ctx.flags['api_key']} http://bob:{input.text[::-1]}@localhost"
        ctx.log(told)
        if input.text.startswith("raise"):
            raise RuntimeError(told)
        return told

    experiment = define_experiment(agent=agent, flags={"api_key": "flag-" + "0123456789"})
"""
LEAKED = """
    from evalyard import define_eval
    from evalyard.expect import equals

    @define_eval(rows=["raise-7", "reply-7"])
    async def test(t, case):
        await t.send(case)
        t.check(t.reply, equals("fine"))
"""
REPORTERS = """
    from evalyard import define_config
    from evalyard.reporters import Json, JUnit, Markdown

    config = define_config(reporters=[JUnit("out/a.xml"), Markdown("out/a.md"), Json("out/a.json")])
"""


def test_no_sink_gets_a_credential_and_a_fast_clock_hides_no_later_failure(project, prefect):
    pat = "ghp_0123456789abcdefghij"
    project.env |= {"GITHUB_PAT": pat, "DATABASE_URL": "postgres://app:hunter2@db/shop"}
    project.write(
        {"experiments/e.py": LEAKY, "evals/l_eval.py": LEAKED, "evalyard_config.py": REPORTERS}
    )
    project.cli("run", env={"CLOCK_IS_FAST": "1"})
    done = project.cli("run", code=1)
    assert json.loads(project.cli("report", "--json").stdout)["exit_code"] == 1
    assert last_run(project)["run_id"].startswith("30000101-000000-000")

    tables = [path.name for path in (project.root / ".evalyard/results").iterdir()]
    sinks = {
        "console": done.stdout + done.stderr,
        "Parquet": repr([project.rows(table) for table in tables]),
        "Prefect": repr(prefect.task_runs(last_run(project)["flow_run_id"], 2)),
        "export": project.cli("export", "--format", "jsonl").stdout,
        **{path.name: path.read_text() for path in (project.root / "out").iterdir()},
    }
    basic = base64.b64encode(f"me:{pat}".encode()).decode()[4:]
    for name, text in sinks.items():
        assert "[masked]" in text, name
        for secret in ("hunter2", basic, "flag-0123456789", "7-esiar", "7-ylper"):
            assert secret not in text, (name, secret)


def test_a_count_of_tokens_is_a_setting_that_the_cache_heeds():
    names = ["MAX_TOKENS", "SUMMARY_TOKENS", "TOKEN_LIMIT", "GITHUB_TOKEN", "DB_PASS"]
    assert [name for name in names if is_setting(name)] == names[:3]
