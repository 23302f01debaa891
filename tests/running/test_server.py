"""Evalyard's own server: who may use it, and what its UI shows."""

import os
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import httpx
import psutil

from evalyard.flows.server import control, database
from tests.running.kit import FAILING, http_project, last_run, read_a_failure


def test_it_listens_on_loopback_and_wants_its_password(project, prefect):
    url = prefect.variables["PREFECT_API_URL"]
    home = Path(os.environ["EVALYARD_HOME"], "server")
    assert stat.S_IMODE((home / "password").stat().st_mode) == 0o600
    assert httpx.post(f"{url}/flow_runs/count", trust_env=False).status_code == 401
    foreign = prefect.api.post("/flow_runs/count", headers={"origin": "http://example.test"})
    assert "access-control-allow-origin" not in foreign.headers
    status = project.cli("server", "status").stdout
    assert prefect.password not in status
    server = psutil.Process(int(status.split("process ")[1].split(")")[0]))
    assert {it.laddr.ip for it in server.net_connections()} == {"127.0.0.1"}


def test_the_link_that_a_run_prints_leads_to_a_failures_reason(project, service, prefect):
    # As a CI secret that was never set leaves it, and with a proxy that must not be used.
    env = {"PREFECT_API_URL": "", "ALL_PROXY": service.url.replace("http", "socks5")}
    done = http_project(project, service.url, 11).write(FAILING).cli("run", env=env, code=1)
    run = last_run(project)
    assert f"(the password is in {control.password_file()}): {run['flow_run_url']}" in done.stdout
    tasks = prefect.task_runs(run["flow_run_id"], 12)
    logs = prefect.post("/logs/filter", logs={"flow_run_id": {"any_": [run["flow_run_id"]]}})
    assert {log["task_run_id"] for log in logs} - {None} == {tasks["wrong #0"]["id"]}
    assert set(prefect.flow_run(run["flow_run_id"])["tags"]) == {
        f"evalyard-project:{run['project']}",
        "evalyard-started-by:terminal",
    }
    command = read_a_failure(run["flow_run_url"], control.password_file().read_text())
    assert "FAILED wrong (attempt 0)" in project.cli(*command.split()[1:]).stdout


def test_each_minor_version_of_prefect_has_a_database_that_begins_as_an_older_ones(
    tmp_path, monkeypatch
):
    def names_in(version, add):
        monkeypatch.setattr(control, "_prefect_version", lambda: version)
        assert control.password_file() == tmp_path / "server" / "password"
        assert database.prepare(control.folder()) is None
        with closing(sqlite3.connect(control.folder() / "prefect.db")) as connection:
            connection.execute(f"create table {add} (id)")
            return sorted(name for (name,) in connection.execute("select name from sqlite_master"))

    monkeypatch.setenv("EVALYARD_HOME", str(tmp_path))
    (tmp_path / "server").mkdir()
    with closing(sqlite3.connect(tmp_path / "server" / "prefect.db")) as released:
        released.execute("create table pools (id)")
    assert names_in("3.10", add="a") == ["a", "pools"]
    assert names_in("3.11", add="b") == ["a", "b", "pools"]
    assert names_in("3.9", add="c") == ["c"]
    assert names_in("3.10", add="d") == ["a", "d", "pools"]
