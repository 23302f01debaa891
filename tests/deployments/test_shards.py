"""`run --work-pool`: three workers, Prefect on PostgreSQL, and the store on S3."""

import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from evalyard.results import Results
from tests.deployments.harness import Site, an_experiment, kill_tree, poll
from tests.deployments.postgres import prefect_on_postgres
from tests.support import wait_for

LIMIT = 2
PROJECT = {
    # Eval n passes from its attempt n % 4 on, so the fourth never does.
    "agent.py": """
        import os

        from evalyard import Turn, define_agent


        @define_agent
        async def agent(input, ctx):
            asked = [os.getpid(), ctx.eval_id, ctx.attempt]
            await ctx.http.post(os.environ["ENDPOINT"], json=asked, timeout=300)
            text = "right" if ctx.attempt >= int(input.text) % 4 else "wrong"
            message = {"type": "message", "role": "assistant", "text": text}
            return Turn(events=[message], usage={"cost_usd": 0.1})
    """,
    "evals/sum_eval.py": """
        from evalyard import define_eval


        @define_eval(rows=range(6))
        async def test(t, row):
            await t.send(str(row))
            assert t.reply == "right"
    """,
    "experiments/wide.py": an_experiment(
        f"runs=3, early_exit=True, max_concurrency=3, limits={{'api': {LIMIT}}}"
    ),
}
ROWS = {
    "attempts": "outcome, stop_reason, error, fingerprint, spent_usd",
    "assertions": "* exclude (run_id)",
    "events": "position, type, text",
}


class Endpoint(ThreadingHTTPServer):
    """While its gate is shut, it answers only the first request of each process."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.requests, self.held = [], []
        self.gate = threading.Event()
        self.gate.set()

    def shut(self):
        self.requests, self.held = [], []
        self.gate.clear()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = pid, *_ = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        known = any(earlier[0] == pid for earlier in self.server.requests)
        self.server.requests.append(asked)
        if known and not self.server.gate.is_set():
            self.server.held.append(asked)
            self.server.gate.wait()
        self.send_response(204)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def endpoint(monkeypatch):
    with Endpoint() as server:
        monkeypatch.setenv("ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.gate.set()
        server.shutdown()


@pytest.fixture
def team(tmp_path, wheel, s3, endpoint):
    with prefect_on_postgres(wheel / "prefect", tmp_path) as server:
        site = Site(tmp_path / "project", wheel, server).write(PROJECT)
        site.env |= server | {"EVALYARD_STORE": s3}
        with site.stack:
            yield site


def query(site, sql):
    with Results(site.env["EVALYARD_STORE"]) as results:
        return list(results.rows(sql))


def rows_of(site, run_id):
    return {
        table: query(
            site,
            f"select eval_id, attempt, {columns} from {table} "
            f"where run_id = '{run_id}' order by all",
        )
        for table, columns in ROWS.items()
    }


def summary_of(site, *arguments):
    finished = site.cli("run", "--json", *arguments, code=1)
    assert finished.stdout, finished.stderr
    return json.loads(finished.stdout)


def shards(site):
    return site.call("POST", "/flow_runs/filter", flows={"name": {"any_": ["evalyard-shard"]}})


@pytest.mark.timeout(1200)
@pytest.mark.slow
def test_three_workers_give_the_rows_of_one_machine_even_if_one_is_killed(team, endpoint):
    pool = team.work_pool("process")
    workers = [team.worker(pool, "--limit", "1") for _ in range(3)]
    spread = ("--work-pool", pool, "--processes", "3")
    assert "no work pool 'absent'" in team.cli("run", "--work-pool", "absent", code=2).stderr
    alone = summary_of(team, "--max-concurrency", "1")

    short = summary_of(team, *spread, "--budget", "0.3")
    run = short["experiments"][0]["run"]
    assert run["status"] == "budget"
    spent = sum(row.get("spent_usd", 0) for row in rows_of(team, run["run_id"])["attempts"])
    assert spent == pytest.approx(0.3)
    before = endpoint.requests[-3:]

    # From here on each shard has a copy of its own, at another path.
    team.clone_for(team.deployment(pool, flow="evalyard-shard"))
    endpoint.shut()
    with team.start("run", "--json", "--resume", "--budget", "100", *spread) as resumed:
        team.stack.callback(resumed.kill)
        wait_for(lambda: len(endpoint.held) >= LIMIT, 280)
        # The third shard has had a few seconds in which to break the limit.
        poll(
            lambda: (
                sum(it["state_name"] == "Running" and "done" in it["name"] for it in shards(team))
                == 3
            )
        )
        assert len(endpoint.held) == LIMIT
        pid, *lost = endpoint.held[0]
        above = {parent.pid for parent in psutil.Process(pid).parents()}
        (victim,) = (worker for worker in workers if worker.pid in above)
        kill_tree(victim)
        endpoint.gate.set()
        printed, notices = resumed.communicate(timeout=300)

    assert resumed.returncode == 1, notices
    assert "A shard died" in notices
    assert rows_of(team, run["run_id"]) == rows_of(team, alone["run_id"])
    made = Counter((eval_id, attempt) for _, eval_id, attempt in before + endpoint.requests)
    assert [list(key) for key, times in made.items() if times > 1] == [lost]
    for figure in ("verdicts", "attempts", "pass_rate", "cost_usd"):
        assert json.loads(printed)["experiments"][0][figure] == alone["experiments"][0][figure]
    states = Counter(shard["state_name"] for shard in shards(team))
    assert states.pop("Completed") >= 3
    assert states == {"Budget": 3, "Crashed": 1}
    assert all(shard["parent_task_run_id"] for shard in shards(team))
