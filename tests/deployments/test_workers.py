"""The shipped `prefect.yaml` on real workers, with Evalyard installed from its wheel."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.deployments.harness import DEPLOYMENTS, an_eval, an_experiment, poll
from tests.support import needs

IMAGE = "evalyard-test:latest"


def deploy(site, name, pool):
    shutil.copy(DEPLOYMENTS / "prefect.yaml", site.root)
    site.write({"experiments/baseline.py": an_experiment(), "evals/a_eval.py": an_eval()})
    site.run("prefect", "--no-prompt", "deploy", "--name", name, "--pool", pool)
    deployment = site.deployment(name)
    assert [each["schedule"]["cron"] for each in deployment["schedules"]] == ["0 2 * * *"]
    site.call("POST", f"/deployments/{deployment['id']}/pause_deployment")
    return deployment


def outcomes(site):
    return [row["outcome"] for row in site.rows("attempts", "outcome", "order by run_id")]


@pytest.mark.slow
def test_a_process_worker_gives_the_verdict_and_refuses_a_store_in_a_clone(site):
    pool = site.work_pool("process")
    site.worker(pool)
    deployment = deploy(site, "nightly", pool)

    site.watch("nightly")
    site.write({"evals/a_eval.py": an_eval("False")})
    site.watch("nightly", code=1)
    assert outcomes(site) == ["passed", "failed"]

    site.clone_for(deployment)
    ending = site.ending(site.trigger(deployment))
    assert ending["type"] == "FAILED"
    assert "would vanish with this run's copy of the project" in ending["message"]


@needs("docker")
@pytest.mark.slow
def test_the_rows_outlive_a_docker_workers_container(site, wheel):
    if subprocess.run(["docker", "image", "inspect", IMAGE], capture_output=True).returncode:
        pytest.skip(f"Docker has no image {IMAGE}; .ci/docker-up makes it")
    pool = site.work_pool("docker")
    site.worker(pool)
    deployment = deploy(site, "nightly-docker", pool)
    # Mounts stand in for an image that has Evalyard, which could not be built offline.
    paths = [sys.base_prefix, sysconfig.get_path("purelib"), str(wheel.parent)]
    paths.append(os.environ["PREFECT_API_SSL_CERT_FILE"])  # The worker passes its settings on.
    mounts = [{"Type": "bind", "Source": it, "Target": it, "ReadOnly": True} for it in paths]
    shipped = deployment["job_variables"]
    image = {
        "image": IMAGE,
        "command": f"{wheel}/prefect flow-run execute",
        "container_create_kwargs": shipped["container_create_kwargs"] | {"mounts": mounts},
    }

    kept = site.trigger(deployment, job_variables=image)
    inside = {"env": shipped["env"] | {"EVALYARD_STORE": "/tmp/store"}}
    refused = site.trigger(deployment, job_variables=image | inside)

    assert site.ending(kept)["type"] == "COMPLETED"
    assert "would vanish with this run's container" in site.ending(refused)["message"]
    for run in (kept, refused):
        listing = ["docker", "ps", "-aq", "--filter", f"label=io.prefect.flow-run-id={run}"]
        assert site.call("GET", f"/flow_runs/{run}")["infrastructure_pid"]
        poll(lambda listing=listing: not subprocess.check_output(listing))
    assert outcomes(site) == ["passed"]
