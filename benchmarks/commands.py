"""The commands that people wait for, and what limits and budgets cost."""

import subprocess
import time
from pathlib import Path
from statistics import median

from benchmarks.overhead import Workload, new_project, variables
from benchmarks.rig import EVALYARD, Rig, endpoint

AGENT = """
import asyncio
from evalyard import Turn, Usage, define_agent, define_experiment
from evalyard.adapters import Message

@define_agent(revision="1")
async def agent(input, ctx):
    await asyncio.sleep({seconds})
    reply = Message(role="assistant", text=input.text.replace("case", "the answer is"))
    return Turn(events=[reply], usage=Usage(cost_usd=0.1))

experiment = define_experiment(agent=agent, {settings})
"""
ONE_MORE = """
from evalyard import define_eval

@define_eval
async def test(t):
    await t.send("case {number}")
    assert t.reply == "something else"
"""


def project_with(rig: Rig, seconds: float, settings: str = "") -> Path:
    project = new_project(rig)
    (project / "experiments/chat.py").write_text(AGENT.format(seconds=seconds, settings=settings))
    return project


def quick_commands(rig: Rig, repeats: int) -> None:
    project, env = project_with(rig, 0), {"EVALS": "100"}
    rig.time([EVALYARD, "run"], project, env)
    rig.catch_up(project)
    for name in ("--help", "list", "run --dry", "run"):
        times = [rig.time([EVALYARD, *name.split()], project, env).seconds for _ in range(repeats)]
        print(f"evalyard {name} (100 evals, all cached): {median(times):.2f} s", flush=True)


def watch(rig: Rig, repeats: int) -> None:
    project, times = new_project(rig), []
    with endpoint(0) as url:
        env = variables(Workload(100, 16), url)
        with rig.start([EVALYARD, "run", "--watch"], project, env, stdout=subprocess.PIPE) as run:
            for number in range(repeats):
                next(line for line in run.stdout if b"Watching" in line)
                time.sleep(2)
                (project / "evals/more_eval.py").write_text(ONE_MORE.format(number=number))
                began = time.perf_counter()
                next(line for line in run.stdout if b"FAILED more" in line)
                times.append(time.perf_counter() - began)
            next(line for line in run.stdout if b"Watching" in line)
            run.terminate()
    print(f"--watch, from a save to its result (101 evals): {median(times):.2f} s", flush=True)


def shared_limit(rig: Rig) -> None:
    evals, seconds, slots = 150, 0.5, 5
    rig.ask("server", "start")
    projects = [project_with(rig, seconds, f"limits={{'api': {slots}}}") for _ in range(2)]
    began = time.perf_counter()
    runs = [rig.start([EVALYARD, "run"], project, {"EVALS": str(evals)}) for project in projects]
    if any(run.wait() for run in runs):
        raise SystemExit("A run under the shared limit failed")
    took, ideal = time.perf_counter() - began, 2 * evals * seconds / slots
    print(f"Two runs under one limit: {took:.1f} s, {took / ideal:.2f} times the ideal", flush=True)


def budget(rig: Rig) -> None:
    times = []
    rig.ask("server", "start")
    for flags in ([], ["--budget", 100]):
        project = project_with(rig, 0.5, "max_concurrency=50")
        times.append(rig.time([EVALYARD, "run", *flags], project, {"EVALS": "500"}).seconds)
        rig.catch_up(project)
    free, capped = times
    print(f"500 attempts under a budget: {capped:.1f} s, {capped / free:.2f} times without one")
