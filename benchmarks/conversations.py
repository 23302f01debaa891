"""Conversations of ten turns, under a rate limit (W5) and with tools (W6), beside the peers."""

import json
import shutil
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import httpx

from benchmarks.overhead import medians
from benchmarks.rig import EVALYARD, HERE, Rig, serving
from benchmarks.tables import Figures


class Job(NamedTuple):
    """`at_once` is left to each tool when it is 0."""

    conversations: int = 64
    turns: int = 10
    at_once: int = 0
    tools: bool = False
    judges: int = 0
    agent: str = "chat"
    processes: int = 1
    per_minute: int = 500
    burst: int = 50
    provider: tuple[str, ...] = ()
    peers: bool = False


class Outcome(NamedTuple):
    seconds: float
    megabytes: float
    cpu: float
    errored: int
    server_cpu: float
    catch_up: float
    paid: int
    refused: int
    spent: int


JOBS = {
    "W5": Job(peers=True),
    "W5-charged": Job(provider=("--charge-refusals", "--headers"), peers=True),
    "W5-judges": Job(conversations=100, turns=1, judges=5),
    "W5-tokens": Job(per_minute=80_000, burst=8_000, provider=("--unit", "tokens")),
    "W5-sdk": Job(agent="sdk"),
    "W5-processes": Job(processes=2),
    "W6": Job(conversations=100, at_once=32, tools=True, per_minute=0, peers=True),
}


def evalyard(rig: Rig, peers: Path, job: Job, env: dict) -> tuple:
    project = shutil.copytree(HERE / "conversations_project", rig.new_folder() / "project")
    argv = [EVALYARD, "run", job.agent, "--quiet", "--processes", job.processes]
    argv += ["--max-concurrency", job.at_once] if job.at_once else []
    cpu = rig.server_cpu()
    timing = rig.time(argv, project, env)
    catch_up = rig.catch_up(project)
    cpu = rig.server_cpu() - cpu
    query = "select count_if(outcome = 'passed') passed from attempts"
    errored = job.conversations - rig.ask("sql", query, cwd=project)[0]["passed"]
    return *timing, errored, cpu, catch_up


def inspect(rig: Rig, peers: Path, job: Job, env: dict) -> tuple:
    folder = rig.new_folder()
    shutil.copy(HERE / "peers" / "inspect_conversations.py", folder)
    argv = [peers / "bin" / "inspect", "eval", "inspect_conversations.py", "--display", "none"]
    argv += ["--model", "openai-api/mock/mock"]
    if job.at_once:
        argv += ["--max-connections", job.at_once, "--max-samples", job.at_once]
    timing = rig.time(argv, folder, env)
    return *timing, job.conversations - len(list(folder.glob("finished-*"))), 0, 0


def pydantic_evals(rig: Rig, peers: Path, job: Job, env: dict) -> tuple:
    folder, script = rig.new_folder(), HERE / "peers" / "pydantic_evals_conversations.py"
    timing = rig.time([peers / "bin" / "python", script, job.at_once or 16], folder, env)
    return *timing, len(json.loads((folder / "report.json").read_bytes())["failures"]), 0, 0


def measure(tool, rig: Rig, peers: Path, job: Job) -> Outcome:
    limit = ("--per-minute", job.per_minute, "--burst", job.burst, "--delay", 0.3)
    with serving("provider.py", *(limit if job.per_minute else ()), *job.provider) as url:
        env = {"MOCK_BASE_URL": url, "MOCK_API_KEY": "unused", "JOB": json.dumps(job._asdict())}
        found = tool(rig, peers, job, env)
        return Outcome(*found, **httpx.get(f"{url}/stats", trust_env=False).json())


def measure_together(tools: Iterable, rig: Rig, peers: Path, job: Job) -> list[Outcome]:
    """Each has an endpoint of its own, and has got going before the next one starts."""
    rig.ask("server", "start")
    with ThreadPoolExecutor() as pool:
        started = []
        for tool in tools:
            started.append(pool.submit(measure, tool, rig, peers, job))
            time.sleep(5)
        return [one.result() for one in started]


def compare(rig: Rig, peers: Path, name: str, repeats: int) -> Figures:
    """Under a limit the tools run once and together, since the limit decides their time."""
    job, tools = JOBS[name], {"Evalyard": evalyard}
    if job.peers:
        tools |= {"Inspect AI": inspect, "pydantic-evals": pydantic_evals}
    if job.per_minute:
        rounds = [measure_together(tools.values(), rig, peers, job)]
    else:
        rounds = [[measure(one, rig, peers, job) for one in tools.values()] for _ in range(repeats)]
    outcomes = [medians(list(column)) for column in zip(*rounds, strict=True)]
    print(f"{name}: {job.conversations} conversations of {job.turns} turns")
    for tool, one in zip(tools, outcomes, strict=True):
        line = f"  {tool:15} {one.seconds:6.1f} s, {one.megabytes:4.0f} MB; {one.errored} errored"
        line += f", {one.paid} calls paid for, {one.refused} refused"
        if job.per_minute and not one.errored:
            ideal = (one.spent - job.burst) * 60 / job.per_minute
            line += f"; {one.seconds / ideal:.3f} times the ideal {ideal:.1f} s"
        print(line)
    sys.stdout.flush()
    return dict(zip(tools, outcomes, strict=True))
