"""Evalyard's own server: who may use it, and what its UI shows."""

import os
import stat
from pathlib import Path

import httpx
import psutil
from playwright.sync_api import expect

from tests.browser import chromium
from tests.running.kit import http_project, last_run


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


def test_the_link_that_a_run_prints_shows_its_task_runs(project, service, prefect):
    # As a CI secret that was never set leaves it, and with a proxy that must not be used.
    env = {"PREFECT_API_URL": "", "ALL_PROXY": service.url.replace("http", "socks5")}
    done = http_project(project, service.url, 12).cli("run", env=env)
    run = last_run(project)
    assert run["flow_run_url"] in done.stdout
    prefect.task_runs(run["flow_run_id"], 12)
    with chromium() as browser, browser.new_page() as page:
        page.route(lambda url: not url.startswith("http://127.0.0.1:"), lambda it: it.abort())
        page.goto(run["flow_run_url"])
        page.locator("input[type=password]").fill(prefect.password)
        page.keyboard.press("Enter")
        page.get_by_role("tab", name="Task Runs").click()
        expect(page.get_by_text("echo/0011 #0").first).to_be_visible()
        expect(page.get_by_text("Passed").first).to_be_visible()
