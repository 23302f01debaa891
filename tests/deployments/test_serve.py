"""`evalyard serve` from an installed wheel, with the shipped automations listening."""

import json
import os
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.deployments.harness import AGENT, DEPLOYMENTS, an_eval, an_experiment, poll, unique
from tests.support import Project, wait_for


@pytest.fixture
def webhook():
    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.texts.append(json.loads(body)["text"])
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.texts, server.url = [], f"http://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def serve(site, last):
    process = site.background("evalyard", "serve", start_new_session=True)
    wait_for(lambda: last in process.log.read_text() or process.poll() is not None)
    assert process.poll() is None
    return process


def alerts(webhook, group, count):
    """The lines of each, once there are this many. The server is shared with other tests."""

    def ours():
        return sorted(text.splitlines() for text in webhook.texts if text.startswith(group))

    wait_for(lambda: len(ours()) >= count)
    assert len(ours()) == count
    return ours()


def outcomes(site, experiment):
    """Each run's planned attempts, oldest first."""
    rows = site.rows(
        "attempts",
        "list(eval_id || ' ' || coalesce(outcome, stop_reason) order by eval_id) as found",
        f"where experiment = '{experiment}' and purpose = 'planned' "
        "group by run_id order by run_id",
    )
    return [row["found"] for row in rows]


def test_a_served_experiment_gives_its_verdict_sees_edits_and_raises_alerts(site, webhook):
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
    site.run(
        "python", DEPLOYMENTS / "automations.py", f"{group}/*", env={"WEBHOOK_URL": webhook.url}
    )
    for automation in site.call("POST", "/automations/filter"):
        if automation["name"].startswith("Evalyard: "):
            site.delete_later(f"/automations/{automation['id']}")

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
    last = site.rows("runs", "flow_run_id, flow_run_url", "order by run_id")[-1]
    failed, regressed = alerts(webhook, group, 2)
    assert (failed[0], failed[-1]) == (f"{experiment} failed", last["flow_run_url"])
    assert regressed[0] == f"{experiment} regressed: answer"
    of_the_run = {"flow_run_id": {"any_": [last["flow_run_id"]]}}
    artifacts = {
        a["type"]: a["data"] for a in site.call("POST", "/artifacts/filter", artifacts=of_the_run)
    }
    assert artifacts["progress"] == 100
    assert "| answer | failed |" in artifacts["markdown"]

    deployment = site.deployment(name)
    mistaken = site.trigger(deployment, parameters={"tags": ["absent"]})
    site.trigger(deployment, state={"type": "CRASHED", "name": "Crashed", "message": "It died."})
    assert site.ending(mistaken)["message"] == "No eval has the tag 'absent'."
    told = [lines[:2] for lines in alerts(webhook, group, 4)]
    assert [f"{name} crashed", "It died."] in told
    assert [f"{experiment} failed", "No eval has the tag 'absent'."] in told

    other = Project(site.root.parent / "other").write(
        {"agent.py": AGENT, f"experiments/{name}.py": an_experiment(), "evals/a_eval.py": an_eval()}
    )
    assert f"is served already, for {site.root}" in other.cli("serve", code=2).stderr

    slow = site.trigger(deployment, parameters={"evals": ["slow"]})
    wait_for((site.root / "hanging").exists)
    os.killpg(serving.pid, signal.SIGINT)  # As Ctrl-C does.
    assert serving.wait(90) == 0
    assert site.ending(slow)["type"] == "CANCELLED"
    assert outcomes(site, experiment)[-1] == ["slow interrupted"]
    assert site.deployment(name)["paused"]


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
