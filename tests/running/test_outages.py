"""The endpoint, the Prefect server or the disk gives out."""

import asyncio
import gc
import json
import os
import resource
import signal
import socket
import threading
import time

import pytest

from evalyard.flows import calls
from tests.running.kit import THOROUGH, Prefect, http_project, last_run, outcomes
from tests.support import Project, wait_for


@pytest.mark.slow
def test_ten_seconds_of_refusals_cost_no_attempt(project, service):
    def behave(text, headers):
        if time.monotonic() - service.calls[0][1] < 10:
            return (429, {"retry-after": 3}) if text[-1] in "02468" else (500, {})
        return None

    service.behave = behave
    done = http_project(project, service.url, 60, "max_concurrency=30").cli("run")
    assert list(outcomes(project).values()) == ["passed"] * 60
    first, second, *_ = (moment for text, moment in service.calls if text == "case 0")
    assert second - first >= 3
    assert "only after a retry" in done.stdout


@pytest.mark.slow
def test_a_dead_endpoint_halts_the_run_with_one_message_and_it_resumes(project, service):
    evals = 1000 if THOROUGH else 100
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        done = http_project(project, url, evals).cli("run", code=1)
    assert last_run(project)["status"] == "halted"
    ends = list(outcomes(project).values())
    assert (len(ends), 20 <= ends.count("errored") < 40) == (evals, True)
    assert done.stdout.count("20 attempts in a row") == 1
    assert done.stdout.count("ERRORED") == 1
    project.cli("run", "--resume", env={"SERVICE": service.url})
    assert list(outcomes(project).values()) == ["passed"] * evals


@pytest.mark.slow
def test_a_full_disk_is_a_clear_error_and_loses_nothing(project, service):
    http_project(project, service.url, 3).cli("run")
    before = project.rows("attempts")
    http_project(project, service.url, 300)

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    with project.start("run", preexec_fn=little_room) as process:
        _, errors = process.communicate()
    assert process.returncode == 1
    assert errors.startswith("error: ") and str(project.root) in errors, errors
    assert "Traceback" not in errors
    assert project.rows("attempts", rest=f"where run_id = '{before[0]['run_id']}'") == before
    project.cli("run", "--resume")
    assert [row["outcome"] for row in project.rows("attempts")] == ["passed"] * 303


@pytest.mark.slow
def test_cold_runs_share_one_server_whose_death_costs_no_result(tmp_path, service, own_home):
    projects = [http_project(Project(tmp_path / str(n)), service.url, 2) for n in range(4)]
    for process in [project.start("run", env=own_home) for project in projects]:
        output = process.communicate()
        assert process.returncode == 0, output
    assert len({last_run(it)["flow_run_url"].split("/runs/")[0] for it in projects}) == 1

    project = http_project(projects[0], service.url, 40, "limits={'api': 4}")
    project.env |= own_home
    go_on = threading.Event()
    service.calls.clear()
    service.behave = lambda text, headers: time.sleep(0.1 * go_on.wait())
    server = json.loads(project.cli("server", "status", "--json").stdout)
    with project.start("run") as process:
        wait_for(lambda: len(service.calls) == 4)
        os.kill(server["pid"], signal.SIGKILL)
        go_on.set()
        output, errors = process.communicate()
    assert (process.returncode, errors) == (0, ""), output
    assert "Prefect does not answer" in output
    run = last_run(project)
    assert len(project.rows("attempts", rest=f"where run_id = '{run['run_id']}'")) == 40

    restarted = Prefect(own_home | {"EVALYARD_SERVER_IDLE": "1"})
    assert len(restarted.task_runs(run["flow_run_id"], 40)) == 40
    wait_for(lambda: "not running" in project.cli("server", "status").stdout or time.sleep(2))


async def test_calls_that_are_given_up_leave_no_traceback(monkeypatch, caplog):
    monkeypatch.setattr(calls, "_LONGEST", 0.01)
    assert await calls.best_effort(asyncio.gather(asyncio.sleep(600))) is None
    await asyncio.sleep(0.05)
    gc.collect()
    assert "never retrieved" not in caplog.text


@pytest.mark.slow
def test_a_server_that_pauses_costs_one_line_at_most(project, service, own_home):
    http_project(project, service.url, 6, "limits={'api': 2}").env |= own_home
    go_on = threading.Event()
    service.behave = lambda text, headers: time.sleep(0.1 * go_on.wait())
    with project.start("run") as process:
        wait_for(lambda: service.calls, 250)
        pid = json.loads(project.cli("server", "status", "--json").stdout)["pid"]
        os.kill(pid, signal.SIGSTOP)
        go_on.set()
        time.sleep(62 if THOROUGH else 3)
        os.kill(pid, signal.SIGCONT)
        output, errors = process.communicate()
    assert (process.returncode, errors) == (0, ""), output
    assert output.count("Prefect does not answer") <= 1
    assert list(outcomes(project).values()) == ["passed"] * 6
