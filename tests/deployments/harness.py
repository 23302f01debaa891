"""A project, and the `evalyard` and `prefect` commands of an installed wheel."""

import os
import subprocess
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress

import httpx
import psutil

from tests.support import REPOSITORY, Project, wait_for

DEPLOYMENTS = REPOSITORY / "deployments"

AGENT = """
    import asyncio
    from pathlib import Path

    from evalyard import Turn, define_agent

    REPLY = "right"


    @define_agent
    async def agent(input, ctx):
        if input.text == "hang" and not Path(__file__).with_name("awake").exists():
            Path(__file__).with_name("hanging").touch()
            await asyncio.sleep(1000)
        return Turn(events=[{"type": "message", "role": "assistant", "text": REPLY}])
"""


def an_eval(check='t.reply == "right"', send="go"):
    return f"""
        from pathlib import Path

        from evalyard import define_eval


        @define_eval(setup=lambda _: Path(__file__).with_suffix(".cleaned").touch)
        async def test(t):
            await t.send("{send}")
            assert {check}
    """


def an_experiment(arguments=""):
    return f"""
        from agent import agent
        from evalyard import define_experiment

        experiment = define_experiment(agent=agent, {arguments})
    """


def unique(name):
    return f"{name}-{uuid.uuid4().hex[:8]}"


class Site(Project):
    """`server` holds the variables that point Prefect's command at a server."""

    def __init__(self, root, wheel, server):
        super().__init__(root)
        self.server = server
        self.env = {"PATH": f"{wheel}{os.pathsep}{os.environ['PATH']}", "COLUMNS": "200"}
        self.stack = ExitStack()
        password = server.get("PREFECT_API_AUTH_STRING")
        auth = tuple(password.split(":")) if password else None
        # A kept connection could be reused just as the server closes it.
        options = {"auth": auth, "timeout": 60, "headers": {"Connection": "close"}}
        self.api = httpx.Client(base_url=server["PREFECT_API_URL"], **options)
        self.stack.enter_context(self.api)

    def _options(self, program, env):
        server = {} if program == "evalyard" else self.server
        return {"cwd": self.root, "env": os.environ | server | self.env | (env or {}), "text": True}

    def run(self, *command, code=0, env=None):
        """Runs a command to its end, and gives all that it printed."""
        done = subprocess.run(
            list(map(str, command)),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=200,
            **self._options(command[0], env),
        )
        assert done.returncode == code, done.stdout
        return done.stdout

    def background(self, *command, env=None, **options):
        """Starts a command that ends with the test at the latest. Its output goes to `.log`."""
        log = self.root.parent / f"{unique(command[0])}.log"
        options = self._options(command[0], env) | options
        process = self.stack.enter_context(running(command, log, **options))
        process.log = log
        return process

    def call(self, method, path, **body):
        def answer():
            response = self.api.request(method, path, json=body)
            return response.status_code != 503 and response  # SQLite is busy.

        response = poll(answer)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def delete_later(self, path):
        self.stack.callback(self.api.delete, path)

    def deployment(self, name, flow="evalyard-experiment"):
        found = self.call("GET", f"/deployments/name/{flow}/{name}")
        self.delete_later(f"/deployments/{found['id']}")
        return found

    def work_pool(self, type):
        name = unique(type)
        self.run("prefect", "work-pool", "create", name, "--type", type)
        self.delete_later(f"/work_pools/{name}")
        return name

    def worker(self, pool, *options):
        """It starts outside the project, as on another machine."""
        command = ("prefect", "worker", "start", "--pool", pool, "--install-policy", "never")
        env = {"PREFECT_WORKER_QUERY_SECONDS": "2"}
        return self.background(*command, *options, env=env, cwd=self.root.parent)

    def automations(self, webhook, *arguments):
        """Runs the shipped script. The automation that all projects share is left in place."""
        script = DEPLOYMENTS / "automations.py"
        printed = self.run("python", script, *arguments, env={"WEBHOOK_URL": webhook.url})
        for automation in self.call("POST", "/automations/filter"):
            if repr(automation["name"]) in printed and "silent" not in automation["name"]:
                self.delete_later(f"/automations/{automation['id']}")

    def commit(self):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for command in (["init"], ["add", "."], ["commit", "-m", "Add evals"]):
            self.run("git", *identity, *command)

    def clone_for(self, deployment):
        """Has the deployment's runs fetch the project from git, as it is now."""
        self.commit()
        clone = {"prefect.deployments.steps.git_clone": {"repository": self.root.as_uri()}}
        self.call("PATCH", f"/deployments/{deployment['id']}", pull_steps=[clone])

    def trigger(self, deployment, **body):
        """Asks for a run, as the UI's Run button does, and gives its id."""
        return self.call("POST", f"/deployments/{deployment['id']}/create_flow_run", **body)["id"]

    def ending(self, flow_run_id):
        def final():
            state = self.call("GET", f"/flow_runs/{flow_run_id}")["state"]
            return state["type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") and state

        return poll(final)

    def watch(self, name, *parameters, code=0):
        watching = ("--watch", "--watch-interval", "1")
        given = (f"--param={parameter}" for parameter in parameters)
        deployment = f"evalyard-experiment/{name}"
        return self.run("prefect", "deployment", "run", deployment, *watching, *given, code=code)


def poll(condition):
    """`wait_for`, gently enough for a condition that costs a server some work."""
    return wait_for(lambda: condition() or time.sleep(0.4), 280)


@contextmanager
def running(command, log, **options):
    with (
        log.open("w") as output,
        subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, **options
        ) as process,
    ):
        try:
            yield process
        finally:
            kill_tree(process)
            print(f"--- {command}\n{log.read_text()[-6000:]}")


def kill_tree(process):
    """What losing the machine does to a process of ours and to its descendants."""
    if process.poll() is None:
        for each in [parent := psutil.Process(process.pid), *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
