"""A scratch folder with its own Prefect server, a chat endpoint, and a stopwatch."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil

HERE = Path(__file__).parent
EVALYARD = str(Path(sys.executable).with_name("evalyard"))


class Timing(NamedTuple):
    seconds: float
    megabytes: float
    """The peak of its largest process."""
    cpu: float
    """Seconds, with those of the children that it waited for."""


@contextmanager
def serving(script: str, *arguments: object) -> Iterator[str]:
    """Runs a script that prints its port, and gives its base URL."""
    command = [sys.executable, HERE / script, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{process.stdout.readline().strip()}/v1"
        finally:
            process.kill()


def endpoint(delay: float) -> AbstractContextManager[str]:
    return serving("endpoint.py", delay)


class Rig:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        foreign = ("PREFECT_", "EVALYARD_", "PYTHONDONTWRITEBYTECODE", "CI")
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(foreign)}
        self.env |= {"EVALYARD_HOME": str(folder / "home"), "PREFECT_HOME": str(folder / "profile")}

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def start(self, argv: list, cwd: Path, env: dict, **options) -> subprocess.Popen:
        options = {"stdout": subprocess.DEVNULL, **options}
        return subprocess.Popen(list(map(str, argv)), cwd=cwd, env=self.env | env, **options)

    def time(self, argv: list, cwd: Path, env: dict, code: int | None = 0) -> Timing:
        """The whole process, from its start to its exit. A `code` of `None` allows 0 and 1."""
        began, peak = time.perf_counter(), 0
        process = self.start(argv, cwd, env)
        looked = began
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            time.sleep(0.005)
            if time.perf_counter() - looked > 1:  # Shards are not waited for, so they are sampled.
                looked = time.perf_counter()
                with suppress(psutil.Error):
                    children = psutil.Process(process.pid).children(recursive=True)
                    peak = max([peak, *(child.memory_info().rss for child in children)])
        seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(ended[1])
        if process.returncode not in ((0, 1) if code is None else (code,)):
            raise SystemExit(f"{argv} exited with {process.returncode}, not {code}")
        used = ended[2]
        return Timing(
            seconds, max(used.ru_maxrss * 1024, peak) / 1e6, used.ru_utime + used.ru_stime
        )

    def ask(self, *arguments: object, cwd: Path | None = None) -> object:
        argv = [EVALYARD, *map(str, arguments), "--json"]
        return json.loads(subprocess.check_output(argv, cwd=cwd, env=self.env))

    def server_cpu(self) -> float:
        return sum(psutil.Process(self.ask("server", "start")["pid"]).cpu_times()[:2])

    def catch_up(self, project: Path) -> float:
        """Seconds until Prefect has a finished task run for each attempt of the one run."""
        began = time.perf_counter()
        query = """
            select list(distinct flow_run_id) ids, count(*) n
            from attempts join runs using (run_id, experiment)
        """
        (run,) = self.ask("sql", query, cwd=project)
        variables = self.ask("server", "env")
        auth = tuple(variables["PREFECT_API_AUTH_STRING"].split(":"))
        wanted = {
            "flow_runs": {"id": {"any_": run["ids"]}},
            "task_runs": {"state": {"type": {"any_": ["COMPLETED", "FAILED"]}}},
        }
        with httpx.Client(auth=auth, trust_env=False, timeout=60) as client:
            url = f"{variables['PREFECT_API_URL']}/task_runs/count"
            while (count := client.post(url, json=wanted).json()) < run["n"]:
                if time.perf_counter() - began > 60 + run["n"] / 20:
                    raise SystemExit(f"Prefect has only {count} of {run['n']} task runs")
                time.sleep(0.5 + run["n"] / 20_000)
        return time.perf_counter() - began
