"""Two teams on a stock Prefect server and one bucket, with the `git_clone` template."""

import time

import httpx
import pytest
from prefect.events import Event

from evalyard.results import Results
from tests.deployments.harness import (
    AGENT,
    DEPLOYMENTS,
    Site,
    an_eval,
    an_experiment,
    kill_tree,
    poll,
    running,
)
from tests.running.kit import FAILING, THOROUGH, read_a_failure
from tests.s3 import KEY_ID, SECRET, free_ports

LOADED, NAMED = "loaded-as-the-agent-is-imported", "named-by-a-variable-of-the-job"
SECRETS = {
    "evalyard-s3-key-id": KEY_ID,
    "evalyard-s3-secret": SECRET,
    "openai-api-key": NAMED,
    "shop-key": LOADED,
}
SHOP = """
    import asyncio
    import os
    from pathlib import Path

    from prefect.blocks.system import Secret

    from evalyard import define_agent

    KEY = Secret.load("shop-key").get()


    @define_agent
    async def agent(input, ctx):
        if input.text == "leak":
            raise RuntimeError(f"refused {KEY} and {os.environ['OPENAI_API_KEY']}")
        if input.text == "hang":
            Path(os.environ["HANGING"]).touch()
            await asyncio.sleep(1000)
        return "right"
"""


@pytest.fixture
def stock_server(tmp_path, wheel, monkeypatch):
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}/api"
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    monkeypatch.setenv("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
    monkeypatch.setenv("PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT", "false")
    monkeypatch.setenv("PREFECT_SERVER_UI_STATIC_DIRECTORY", str(tmp_path / "ui"))
    monkeypatch.setenv("PREFECT_API_URL", url)

    def is_up():
        try:
            return httpx.get(f"{url}/health").is_success
        except httpx.TransportError:
            return False

    command = [wheel / "prefect", "server", "start", "--host", "127.0.0.1", "--port", port]
    with running(command, tmp_path / "server.log"):
        poll(is_up)
        yield {"PREFECT_API_URL": url}


def deploy(site, store, files):
    template = (DEPLOYMENTS / "prefect-git.yaml").read_text()
    template = template.replace("https://git.example.com/team/evals.git", site.root.as_uri())
    template = template.replace("s3://my-bucket/evals", store).replace("0 2 * * *", "0 2 29 2 *")
    site.write(files | {"prefect.yaml": template, "experiments/baseline.py": an_experiment()})
    site.commit()
    return site.run("prefect", "--no-prompt", "deploy", "--name", "nightly")


@pytest.mark.timeout(1200)
@pytest.mark.slow
def test_two_teams_keep_their_names_and_secrets_and_hear_of_a_dead_night(
    tmp_path, wheel, s3, stock_server, webhook
):
    shop, bank = (Site(tmp_path / name, wheel, stock_server) for name in ("shop", "bank"))
    hanging = tmp_path / "hanging"
    with shop.stack, bank.stack:
        saving = f"for name, value in {SECRETS}.items(): Secret(value=value).save(name)"
        shop.run("python", "-c", f"from prefect.blocks.system import Secret\n{saving}")
        shop.run("prefect", "work-pool", "create", "evalyard-process", "--type", "process")
        evals = {f"evals/{name}_eval.py": an_eval(send=name) for name in ("leak", "hang")}
        deploy(shop, s3, {"agent.py": SHOP} | evals | FAILING)
        printed = deploy(bank, s3, {"agent.py": AGENT, "evals/a_eval.py": an_eval()})
        ours, theirs = sorted(shop.call("POST", "/deployments/filter"), key=lambda it: it["name"])
        assert ours["name"] == "nightly" and shop.root.as_uri() in str(ours["pull_steps"])
        assert theirs["tags"] == [f"evalyard-project:{theirs['name'].removeprefix('nightly-')}"]
        assert f"evalyard-experiment/{theirs['name']}" in printed
        assert SECRET not in str(ours)

        # The worker has wrong credentials of its own, so only the blocks can open the bucket.
        shop.env |= {"HANGING": str(hanging), "AWS_SECRET_ACCESS_KEY": "not-the-right-one"}
        worker = shop.worker("evalyard-process")
        night = shop.trigger(ours, parameters={"evals": ["leak", "wrong"], "confirm": False})
        assert shop.ending(night)["type"] == "FAILED"
        with Results(s3) as results:
            stored = str(list(results.rows("select * from attempts")))
            (run,) = results.rows("select * from runs")
        assert ours["tags"] == [f"evalyard-project:{run['project']}"]
        told = str(shop.call("POST", "/logs/filter")) + str(shop.call("POST", "/artifacts/filter"))
        assert "refused [masked] and [masked]" in stored and "refused [masked] and" in told
        database = b"".join(file.read_bytes() for file in tmp_path.glob("prefect/prefect.db*"))
        for secret in (LOADED, NAMED):
            assert secret not in stored + told + worker.log.read_text()
            assert secret.encode() not in database
        assert run["run_id"] in read_a_failure(run["flow_run_url"])

        quick = () if THOROUGH else ("--silent-seconds", 45)
        shop.automations(webhook, "--late-minutes", 0.2, "--missing-hours", 0.003, *quick)
        dying = shop.trigger(ours, parameters={"evals": ["hang"]})
        poll(hanging.exists)
        second = f"/flow_runs/{shop.trigger(ours)}"
        poll(lambda: shop.call("GET", second)["state_name"] == "AwaitingConcurrencySlot")
        kill_tree(worker)
        killed = time.monotonic()
        shop.call("DELETE", second)
        shop.trigger(ours)
        bank.trigger(theirs)
        finished = {"evalyard.project": run["project"], "evalyard.started-by": "schedule"}
        last_night(shop, finished)
        subjects = [lines[0].partition(": ")[2] for lines in webhook.alerts(3)]
        assert sorted(subjects) == [
            "baseline is missing",
            "nightly crashed",
            "nightly did not start",
        ]
        assert "no sign of life" in shop.ending(dying)["message"]
        assert not THOROUGH or time.monotonic() - killed < 180


def last_night(site, labels):
    """The event of a scheduled run, after which no other comes."""
    resource = {"prefect.resource.id": "evalyard.experiment.baseline", **labels}
    payload = {"project_name": "shop", "experiment": "baseline"}
    event = Event(event="evalyard.run.finished", resource=resource, payload=payload)
    site.api.post("/events", json=[event.model_dump(mode="json")]).raise_for_status()
