"""`run --against` through the real command, in real git."""

import json
import signal
import tempfile
from pathlib import Path

import psutil
import pytest

import evalyard
from evalyard.model.errors import UsageError
from evalyard.testing import ScriptedModel
from tests.against.kit import EVAL, against, cases, clone, commit, git, kinds, shop, snapshot
from tests.support import wait_for

CONFIG = """
    from evalyard import define_config
    from evalyard.reporters import Markdown

    config = define_config(reporters=[Markdown("summary.md")])
"""


def test_a_pull_request_in_a_shallow_clone_with_an_agent_that_passes_85_percent(project, tmp_path):
    base = shop(project, evals=20, rate=0.85, broken=["q3"], files={"evalyard_config.py": CONFIG})
    git(project.root, "switch", "-qc", "change")
    # Today's helper and data must be used on the base too: the base knows neither.
    helper = "def ask(row):\n    return row['id']\n"
    change = {"helpers.py": helper, "evals/ask_eval.py": EVAL.replace("question", "ask")}
    commit(
        project, change | {"data/cases.csv": cases(22), "shop.py": "BROKEN = ['q3', 'q7', 'q21']"}
    )
    ci = clone(project, tmp_path / "ci", "--depth=1", "--branch=change")
    before = snapshot(ci.root)

    part, found = against(ci, "main", code=1)

    assert part["regressed"] == ["ask/q7", "ask/q21"]
    assert (found["verdict"], found["commit"], found["shared"]) == ("worse", base, [])
    assert kinds(found)["ask/q3"] == "failing_on_both" and "flaky" in kinds(found).values()
    assert [one["eval_id"] for one in part["verdicts"] if one["verdict"] != "passed"] == part[
        "regressed"
    ]
    assert snapshot(ci.root) == before
    rows = ci.rows("attempts", "purpose, outcome")
    planned = [row["outcome"] for row in rows if row["purpose"] == "planned"]
    assert part["pass_rate"] == pytest.approx(planned.count("passed") / 22)
    assert part["cost_usd"] == pytest.approx(0.01 * len(rows))
    assert found["base_attempts"] == sum(row["purpose"] == "base" for row in rows) > 0
    heading, table, *_ = (ci.root / "summary.md").read_text().split("\n\n")
    assert heading == f"## Evalyard failed: Worse than main ({base[:8]})."
    assert "| ask/q7 | " in table and "includes" in table
    assert "Regressed: ask/q7 (the base passed" in ci.cli("report").stdout

    ci.write({"shop.py": "BROKEN = ['q3']\nNEW = 1\n"})  # Not committed.
    part, found = against(ci, "HEAD~1", code=0)
    assert (found["verdict"], found["commit"]) == ("no regression", base)


def test_an_acceptance_lets_one_regression_through_and_no_later_one(project):
    shop(project)
    project.write({"shop.py": "BROKEN = ['q1', 'q2']"})
    project.cli("run", code=1)
    project.cli("accept", "ask")
    part, _ = against(project, "main", code=0)
    assert part["run"]["findings"]["accepted"] == ["ask/q1", "ask/q2"]

    commit(project, {"shop.py": "BROKEN = ['q2']"}, "Mend q1, and leave it in the file")
    project.write({"shop.py": "BROKEN = ['q1', 'q2']"})
    part, _ = against(project, "main", code=1)
    assert (part["regressed"], part["run"]["findings"]["accepted"]) == (["ask/q1"], ["ask/q2"])


def test_a_score_that_falls_is_worse_though_every_eval_passes(project):
    scored = EVAL + "        t.metric('recall', float(t.reply.split()[1]))\n"
    agent = """
        from evalyard import define_agent, define_experiment
        experiment = define_experiment(agent=define_agent(lambda input, ctx: "right {}"))
    """
    files = {"evals/ask_eval.py": scored, "experiments/shop.py": agent.format(1.0)}
    shop(project, evals=12, files=files)
    project.write({"experiments/shop.py": agent.format(0.2)})
    part, found = against(project, "main", code=1)
    recall = found["scores"]["recall"]
    assert (found["verdict"], recall["a"], found["base_attempts"]) == ("worse", 1.0, 12)
    assert recall["b"] == part["scores"]["recall"]["value"] == pytest.approx(0.2)
    assert "against the base" in project.cli("report").stdout


@pytest.mark.slow
def test_a_fork_replays_both_sides_with_no_key(project):
    chat = """
        import os
        from evalyard import define_agent, define_experiment
        from openai import OpenAI
        from shop import BROKEN

        @define_agent
        def agent(input, ctx):
            messages = [{"role": "user", "content": input.text}]
            client = OpenAI(base_url=os.environ["URL"])
            said = client.chat.completions.create(model="m", messages=messages)
            return "wrong" if input.text in BROKEN else said.choices[0].message.content

        experiment = define_experiment(agent=agent)
    """
    shop(project, evals=3, broken=["q0"], files={"experiments/shop.py": chat})
    with ScriptedModel(lambda request: "right") as model:
        project.env["URL"] = model.url
        project.cli("run", "--record", code=1, env={"OPENAI_API_KEY": "sk-0123456789abcdef"})
        commit(project, {}, "Record")
        project.write({"shop.py": "BROKEN = ['q0', 'q1']"})
        _, found = against(project, "main", "--replay", code=1)
    assert kinds(found) == {"ask/q0": "failing_on_both", "ask/q1": "regressed"}
    assert len(model.requests) == 3


def test_the_base_may_be_another_experiment_or_a_stored_run(project):
    other = "from experiments.shop import experiment\n"
    candidate = """
        from evalyard import define_agent, define_experiment
        agent = define_agent(lambda input, ctx: "wrong" if input.text < "q2" else "right")
        experiment = define_experiment(agent=agent)
    """
    files = {"experiments/production.py": other, "experiments/candidate.py": candidate}
    shop(project, broken=["q0"], files=files)
    options = {"project": project.root, "quiet": True}

    (part,) = evalyard.run("candidate", against="production", **options).experiments
    assert (part.regressed, part.ok, part.run.base.kind) == (("ask/q1",), False, "experiment")

    stored = evalyard.run("production", **options).run_id
    (part,) = evalyard.run("candidate", against=stored, **options).experiments
    assert (part.regressed, part.run.base.stored_only) == (("ask/q1",), True)
    assert part.run.base.evals[0].kind == "failing_on_both"

    git(project.root, "branch", "production")
    for base, message in [
        ("production", "both an experiment and a git ref"),
        ("candidate", "cannot be its own base"),
        ("mian", "Did you mean 'main'"),
    ]:
        with pytest.raises(UsageError, match=message):
            evalyard.run("candidate", against=base, **options)


@pytest.mark.slow
def test_after_kill_9_the_tree_is_untouched_and_the_run_resumes(project, tmp_path):
    hanging = f"""
        import os, pathlib, time
        BROKEN = []
        if os.environ.get("HANG"):
            pathlib.Path({str(tmp_path / "pid")!r}).write_text(str(os.getpid()))
            class Slow(list):
                def __contains__(self, text):
                    time.sleep(1)
                    return False
            BROKEN = Slow()
    """
    shop(project, files={"shop.py": hanging})
    project.write({"shop.py": "BROKEN = ['q1']"})
    before, scratch = snapshot(project.root), Path(tempfile.mkdtemp(dir=tmp_path))
    project.env["TMPDIR"] = str(scratch)
    with project.start("run", "--against", "main", env={"HANG": "1"}) as process:
        worker = psutil.Process(
            int(wait_for(lambda: "".join(p.read_text() for p in tmp_path.glob("pid"))))
        )
        process.send_signal(signal.SIGKILL)
    wait_for(lambda: not worker.is_running() or worker.status() == "zombie")
    assert snapshot(project.root) == before
    assert list(scratch.glob("evalyard-checkouts.*"))

    summary = json.loads(project.cli("run", "--resume", "--json", code=1).stdout)
    assert summary["regressed"] == ["ask/q1"]
    assert not list(scratch.glob("evalyard-checkouts.*"))
