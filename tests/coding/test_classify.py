"""`evalyard run --classify`."""

from evalyard.testing import HttpError, ScriptedModel, ToolUse
from tests.coding.programs import KEY
from tests.support import needs

PROJECT = {
    "evals/job_eval.py": """
        from evalyard import define_eval

        JOBS = {
            "passes": "touch wanted",
            "wrong": "touch other; echo MISREAD '{{#<b>}}' $DUMMY_KEY",
            "stranded": "echo NO-COMPILER",
            "unlabelled": "echo PUZZLING",
        }

        @define_eval(rows=list(JOBS), key=str)
        async def test(t, job):
            await t.send(JOBS[job])
            t.sandbox.file_changed("wanted")
    """,
    "experiments/shell.py": """
        from evalyard import define_experiment
        from evalyard.adapters import command_agent
        from evalyard.sandboxes import local_sandbox

        agent = command_agent(["sh"], api_key_env="DUMMY_KEY")
        experiment = define_experiment(agent=agent, sandbox=local_sandbox())
    """,
}


def judge(request):
    if "PUZZLING" in request.text:
        return HttpError(400, "The judge is out.")
    [tool] = request.tools
    label = "infra" if "NO-COMPILER" in request.text else "model"
    return ToolUse(tool, {"reasons": f"It looks like {label}.", "choice": label})


@needs("bwrap")
def test_each_failed_attempt_gets_a_label_that_changes_no_outcome(project):
    with ScriptedModel(judge) as model:
        settings = {"model": "gpt-4o", "base_url": model.url, "api_key_env": "DUMMY_KEY"}
        config = f"from evalyard import define_config\nconfig = define_config(judge={settings})"
        project.write(PROJECT | {"evalyard_config.py": config})
        done = project.cli("run", "--classify", code=1)

    rows = {row["eval_id"].removeprefix("job/"): row for row in project.rows("attempts")}
    assert {job: (row["outcome"], row["failure_class"]) for job, row in rows.items()} == {
        "passes": ("passed", None),
        "wrong": ("failed", "model"),
        "stranded": ("failed", "infra"),
        "unlabelled": ("failed", None),
    }
    assert "classified as infra: It looks like infra." in done.stdout
    assert "not classified" in rows["unlabelled"]["diagnostics"][0]
    assert rows["wrong"]["judge_cost_usd"] > 0
    assert not any("touch wanted" in request.text for request in model.requests)
    [asked] = [request.text for request in model.requests if "MISREAD" in request.text]
    assert all(
        part in asked for part in ("{{#<b>}}", "added other", 'file_changed("wanted")', "[masked]")
    )
    assert KEY not in asked
