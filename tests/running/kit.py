"""A user's HTTP service, a project that talks to it, and the view from Prefect's API."""

import json
import os
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from playwright.sync_api import expect

from tests.browser import PATIENCE_MS, chromium
from tests.support import EVALYARD, wait_for

THOROUGH = bool(os.environ.get("EVALYARD_TEST_THOROUGH"))

HTTP_AGENT = """
    import os
    from evalyard import define_agent, define_experiment

    @define_agent
    async def agent(input, ctx):
        response = await ctx.http.post(os.environ["SERVICE"], json=input.text)
        return response.raise_for_status().text

    experiment = define_experiment(agent=agent, {settings})
"""
FAILING = {
    "evals/wrong_eval.py": """
        from evalyard import define_eval
        from evalyard.expect import equals

        @define_eval
        async def test(t):
            await t.send("go")
            t.check(t.reply, equals("a refund"))
    """
}


def echo_evals(count):
    return f"""
        from evalyard import define_eval

        @define_eval(rows=range({count}))
        async def test(t, number):
            await t.send(f"case {{number}}")
            assert t.reply == f"case {{number}}"
    """


def http_project(project, url, evals, settings=""):
    project.env["SERVICE"] = url
    experiment = HTTP_AGENT.format(settings=settings)
    return project.write({"evals/echo_eval.py": echo_evals(evals), "experiments/e.py": experiment})


class Service(ThreadingHTTPServer):
    """Echoes what it is sent. `behave(text, headers)` may wait, and give a status and headers."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.behave = lambda text, headers: None
        self.calls = []
        self.busy = self.most_busy = 0
        self.lock = threading.Lock()

    def handle_error(self, request, address):
        """Clients that are killed or cancelled hang up."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        service = self.server
        text = json.loads(self.rfile.read(int(self.headers["content-length"])))
        with service.lock:
            service.calls.append((text, time.monotonic()))
            service.busy += 1
            service.most_busy = max(service.most_busy, service.busy)
        status, headers = service.behave(text, self.headers) or (200, {})
        with service.lock:
            service.busy -= 1
        body = str(text).encode()
        self.send_response(status)
        for name, value in {**headers, "content-length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class Prefect:
    def __init__(self, env=None):
        asked = [EVALYARD, "server", "env", "--json"]
        self.variables = json.loads(subprocess.check_output(asked, env=os.environ | (env or {})))
        self.password = self.variables["PREFECT_API_AUTH_STRING"]
        self.api = httpx.Client(
            base_url=self.variables["PREFECT_API_URL"],
            auth=tuple(self.password.split(":")),
            trust_env=False,
            timeout=120,
        )

    def post(self, path, **body):
        return self.api.post(path, json=body).raise_for_status().json()

    def flow_run(self, id):
        return self.api.get(f"/flow_runs/{id}").raise_for_status().json()

    def finished_count(self, flow_run_id):
        state = {"type": {"any_": ["COMPLETED", "FAILED", "CANCELLED"]}}
        flow_runs = {"id": {"any_": [flow_run_id]}}
        return self.post("/task_runs/count", flow_runs=flow_runs, task_runs={"state": state})

    def task_runs(self, flow_run_id, count):
        """By name, once that many have ended."""
        wait_for(lambda: self.finished_count(flow_run_id) >= count or time.sleep(0.4), 200)
        found = self.post("/task_runs/filter", flow_runs={"id": {"any_": [flow_run_id]}})
        return {run["name"]: run for run in found}


def outcomes(project):
    rows = project.rows("attempts", "eval_id, attempt, coalesce(outcome, stop_reason) as end")
    return {(row["eval_id"], row["attempt"]): row["end"] for row in rows}


def last_run(project):
    return project.rows("runs", rest="order by run_id desc limit 1")[0]


def read_a_failure(flow_run_url, password=None):
    """Finds the failure of `FAILING` in Prefect's UI, and gives the command that is shown there."""
    with chromium() as browser, browser.new_page() as page:
        page.set_default_timeout(PATIENCE_MS)
        page.route(lambda url: not url.startswith("http://127.0.0.1:"), lambda it: it.abort())
        page.goto(flow_run_url)
        if password:
            page.locator("input[type=password]").fill(password)
            page.keyboard.press("Enter")
        page.get_by_role("tab", name="Task Runs").click()
        page.get_by_role("link", name="wrong #0").first.click()
        page.wait_for_url("**/task-run/**")
        for text in ("Phases: setup", "evals/wrong_eval.py:7", "a refund"):
            expect(page.get_by_text(text).first).to_be_visible()
        return page.get_by_text("Transcript: ").first.inner_text().partition(": ")[2]


def read_until(process, words):
    """The lines of its output up to the first that holds these words."""
    lines = []
    for line in process.stdout:
        lines.append(line)
        if words in line:
            return lines
    raise AssertionError(f"it never said {words!r}:\n{''.join(lines)}{process.stderr.read()}")
