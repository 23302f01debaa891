"""`evalyard serve` from an installed wheel, with the shipped automations listening."""

import json
import os
import shutil
import signal

import pytest

from tests.deployments.harness import AGENT, Site, an_eval, an_experiment, poll, unique
from tests.running.kit import THOROUGH
from tests.support import wait_for


def serve(site, last):
    process = site.background("evalyard", "serve", start_new_session=True)
    wait_for(lambda: last in process.log.read_text() or process.poll() is not None)
    assert process.poll() is None
    return process


def outcomes(site, experiment):
    """Each run's planned attempts, oldest first."""
    rows = site.rows(
        "attempts",
        "list(eval_id || ' ' || coalesce(outcome, stop_reason) order by eval_id) as found",
        f"where experiment = '{experiment}' and purpose = 'planned' "
        "group by run_id order by run_id",
    )
    return [row["found"] for row in rows]


def test_a_served_experiment_gives_its_verdict_sees_edits_and_raises_alerts(site, webhook, wheel):
    group = unique("team")
    experiment, name = f"{group}/nightly", f"{group}-nightly"
    site.write(
        {
            f"experiments/{experiment}.py": an_experiment("confirm=True"),
            "evals/answer_eval.py": an_eval(),
            "evals/edited_eval.py": an_eval(),
            "evals/slow_eval.py": an_eval(send="hang"),
        }
    )
    serving = serve(site, name)
    site.automations(webhook, f"{group}/*")

    # Another project on the server, with the same experiment, is kept apart.
    other = Site(site.root.parent / "other", wheel, site.server).write(
        {
            "agent.py": AGENT,
            f"experiments/{experiment}.py": an_experiment(),
            "evals/a_eval.py": an_eval("False"),
        }
    )
    with other.stack:
        other.cli("run", code=1)
        theirs = f"{name}-{other.rows('runs')[0]['project']}"
        serve(other, theirs)
        assert other.deployment(theirs)["parameters"]["project"] == str(other.root)

    site.watch(name, 'evals=["answer", "edited"]', "runs=8")
    site.write(
        {
            "agent.py": AGENT.replace('"right"', '"wrong"'),
            "evals/edited_eval.py": an_eval('t.reply == "wrong"'),
        }
    )
    site.watch(name, 'evals=["answer", "edited"]', code=1)

    assert outcomes(site, experiment) == [
        ["answer passed"] * 8 + ["edited passed"] * 8,
        ["answer failed", "edited passed"],
    ]
    last = site.rows("runs", "run_id, project, flow_run_id, flow_run_url", "order by run_id")[-1]
    failed, regressed = webhook.alerts(2)
    assert failed[0] == f"project: {experiment} failed"
    assert failed[-2:] == ["Started by: deployment", last["flow_run_url"]]
    assert regressed[0] == f"project: {experiment} regressed: answer"
    flow_run = site.call("GET", f"/flow_runs/{last['flow_run_id']}")
    assert flow_run["name"] == f"{experiment} {last['run_id']}"
    assert sorted(flow_run["tags"]) == [
        f"evalyard-project:{last['project']}",
        "evalyard-started-by:deployment",
    ]
    of_the_run = {"flow_run_id": {"any_": [last["flow_run_id"]]}}
    artifacts = {
        a["type"]: a["data"] for a in site.call("POST", "/artifacts/filter", artifacts=of_the_run)
    }
    assert artifacts["progress"] == 100
    assert "| answer | failed |" in artifacts["markdown"]
    assert 'assert t.reply == "right"' in artifacts["markdown"]

    deployment = site.deployment(name)
    mistaken = site.trigger(deployment, parameters={"tags": ["absent"]})
    site.trigger(deployment, state={"type": "CRASHED", "name": "Crashed", "message": "It died."})
    assert site.ending(mistaken)["message"] == "No eval has the tag 'absent'."
    told = [lines[:2] for lines in webhook.alerts(4)]
    assert [f"project: {name} crashed", "It died."] in told
    assert [f"project: {experiment} failed", "No eval has the tag 'absent'."] in told

    clone = shutil.copytree(site.root, site.root.parent / "elsewhere" / site.root.name)
    refusal = site.cli("serve", "--project", clone, code=2).stderr
    assert f"is served already, for {site.root}" in refusal

    slow = site.trigger(deployment, parameters={"evals": ["slow"]})
    wait_for((site.root / "hanging").exists)
    os.killpg(serving.pid, signal.SIGINT)  # As Ctrl-C does.
    assert serving.wait(90) == 0
    assert site.ending(slow)["type"] == "CANCELLED"
    assert outcomes(site, experiment)[-1] == ["slow interrupted"]
    assert site.deployment(name)["paused"]


@pytest.mark.slow
def test_a_schedule_fires_and_cancel_cleans_up_and_saves(site):
    name = unique("often")
    site.write(
        {
            f"experiments/{name}.py": an_experiment('schedule="* * * * * */15", max_concurrency=1'),
            "evals/a_eval.py": an_eval(),
            "evals/b_eval.py": an_eval(send="hang"),
            "evals/c_eval.py": an_eval(),
        }
    )
    serve(site, name)
    deployment = site.deployment(name)
    claimed = {
        "deployment_id": {"any_": [deployment["id"]]},
        "state": {"type": {"not_any_": ["SCHEDULED"]}},
    }
    run = poll(lambda: site.call("POST", "/flow_runs/filter", flow_runs=claimed))[0]
    site.call("POST", f"/deployments/{deployment['id']}/pause_deployment")
    assert run["auto_scheduled"]

    wait_for((site.root / "hanging").exists)
    site.call("POST", f"/flow_runs/{run['id']}/set_state", state={"type": "CANCELLING"})

    assert site.ending(run["id"])["type"] == "CANCELLED"
    assert (site.root / "evals/b_eval.cleaned").exists()
    assert site.rows("runs", "status") == [{"status": "interrupted"}]
    assert outcomes(site, name) == [["a passed", "b interrupted", "c interrupted"]]

    (site.root / "awake").touch()
    resumed = site.trigger(deployment, parameters={"resume": True, "max_concurrency": 2})
    assert site.ending(resumed)["type"] == "COMPLETED"
    assert outcomes(site, name) == [["a passed", "b passed", "c passed"]]
    based = site.trigger(deployment, parameters={"against": "latest", "confirm": True})
    assert site.ending(based)["type"] == "COMPLETED"
    assert site.rows("runs", rest="order by run_id")[-1]["base"]


@pytest.mark.timeout(900)
@pytest.mark.slow
def test_the_schedule_goes_on_after_the_server_is_killed_frozen_or_corrupted(tmp_path, wheel):
    home = tmp_path / "home"
    site = Site(tmp_path / "project", wheel, {"PREFECT_API_URL": ""}).write(
        {
            "agent.py": AGENT,
            "experiments/often.py": an_experiment('schedule="* * * * * */20"'),
            "evals/a_eval.py": an_eval(),
        }
    )
    site.env["EVALYARD_HOME"] = str(home)

    def status():
        return json.loads(site.cli("server", "status", "--json").stdout)

    def runs_again(restarts):
        poll(lambda: serving.log.read_text().count("was started again") == restarts)
        if restarts < 3 and not THOROUGH:
            return
        stored = site.root / ".evalyard" / "results" / "runs"
        before = len(list(stored.glob("*.parquet")))
        poll(lambda: len(list(stored.glob("*.parquet"))) > before)

    def corrupt():
        for file in home.glob("server/prefect-*/prefect.db*"):
            if not file.name.endswith("-shm"):
                with file.open("r+b") as opened:
                    opened.write(b"rubbish!" * (file.stat().st_size // 8))

    with site.stack:
        site.stack.callback(site.cli, "server", "stop")
        serving = site.background("evalyard", "serve", start_new_session=True)
        poll(lambda: "Serving" in serving.log.read_text())
        os.kill(status()["pid"], signal.SIGKILL)
        runs_again(1)

        frozen = status()["pid"]
        serving.send_signal(signal.SIGSTOP)  # Or it would be quicker than `status`.
        os.kill(frozen, signal.SIGSTOP)
        assert status() == {"running": False, "frozen": True, "pid": frozen}
        serving.send_signal(signal.SIGCONT)
        runs_again(2)

        corrupt()
        runs_again(3)

        os.kill(status()["pid"], signal.SIGKILL)
        serving.terminate()
        assert serving.wait(200) == 0
        said = serving.log.read_text()
        assert said.count("had a corrupt database") == 1
        assert len(list(home.glob("server/prefect-*/corrupt-*/prefect.db"))) == 1
        assert "never retrieved" not in said
