"""Evals of one chat call and one substring check, beside the peers."""

import json
import shutil
import sys
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.rig import EVALYARD, HERE, Rig, Timing, endpoint
from benchmarks.tables import Figures


class Workload(NamedTuple):
    evals: int
    at_once: int
    delay: float = 0


WORKLOADS = {
    "W1": Workload(1, 1),
    "W2": Workload(2_000, 64),
    "W3": Workload(1_000, 200, delay=1),
    "W4": Workload(10_000, 64),
}


class Ours(NamedTuple):
    seconds: float
    megabytes: float
    cpu: float
    server_cpu: float
    catch_up: float


def new_project(rig: Rig) -> Path:
    ignore = shutil.ignore_patterns(".evalyard")
    return shutil.copytree(HERE / "project", rig.new_folder() / "project", ignore=ignore)


def variables(work: Workload, url: str) -> dict[str, str]:
    return {"EVALS": str(work.evals), "MOCK_BASE_URL": url, "MOCK_API_KEY": "unused"}


def evalyard(rig: Rig, work: Workload, url: str) -> Ours:
    project, cpu = new_project(rig), rig.server_cpu()
    argv = [EVALYARD, "run", "--quiet", "--max-concurrency", work.at_once]
    timing = rig.time(argv, project, variables(work, url), code=int(work.evals >= 10))
    catch_up = rig.catch_up(project)
    cpu = rig.server_cpu() - cpu
    query = "select count(*) stored, count_if(outcome = 'passed') passed from attempts"
    expected = {"stored": work.evals, "passed": work.evals - work.evals // 10}
    if (found := rig.ask("sql", query, cwd=project)) != [expected]:
        raise SystemExit(f"The store has {found}, not {expected}")
    return Ours(*timing, cpu, catch_up)


def inspect(rig: Rig, peers: Path, work: Workload, url: str) -> Timing:
    folder = rig.new_folder()
    shutil.copy(HERE / "peers" / "inspect_task.py", folder)
    argv = [peers / "bin" / "inspect", "eval", "inspect_task.py", "--display", "none"]
    argv += ["--model", "openai-api/mock/mock"]
    argv += ["--max-connections", work.at_once, "--max-samples", work.at_once]
    return rig.time(argv, folder, variables(work, url))


def pydantic_evals(rig: Rig, peers: Path, work: Workload, url: str) -> Timing:
    argv = [peers / "bin" / "python", HERE / "peers" / "pydantic_evals_run.py", work.at_once]
    return rig.time(argv, rig.new_folder(), variables(work, url))


def promptfoo(rig: Rig, peers: Path, work: Workload, url: str) -> Timing:
    folder = rig.new_folder()
    provider = {"id": "openai:chat:mock", "config": {"apiBaseUrl": url, "apiKey": "unused"}}
    tests = [
        {"vars": {"n": n}, "assert": [{"type": "contains", "value": f"the answer is {n}"}]}
        for n in range(1, work.evals + 1)
    ]
    config = {"prompts": ["case {{n}}"], "providers": [provider], "tests": tests}
    (folder / "promptfooconfig.json").write_text(json.dumps(config))
    env = {f"PROMPTFOO_DISABLE_{name}": "1" for name in ("TELEMETRY", "UPDATE", "SHARING")}
    env["PROMPTFOO_CONFIG_DIR"] = str(rig.folder / "promptfoo")
    argv = [
        "promptfoo",
        "eval",
        "--no-cache",
        "--no-table",
        "--no-progress-bar",
        "-j",
        work.at_once,
    ]
    return rig.time(argv, folder, env, code=100 * (work.evals >= 10))


def bare_flow(rig: Rig) -> Timing:
    env = rig.ask("server", "env") | {"DO_NOT_TRACK": "1", "PREFECT_LOGGING_LEVEL": "ERROR"}
    return rig.time([sys.executable, HERE / "peers" / "bare_prefect.py"], rig.folder, env)


PEERS = {"Inspect AI": inspect, "pydantic-evals": pydantic_evals}
if shutil.which("promptfoo"):
    PEERS["promptfoo"] = promptfoo


def medians(timings: list) -> tuple:
    return type(timings[0])(*map(median, zip(*timings, strict=True)))


def compare(rig: Rig, peers: Path, name: str, repeats: int) -> Figures:
    """They take turns, and the server has caught up before a peer starts."""
    work = WORKLOADS[name]
    if work.evals == 1:  # It is quick, and a tool's first run fills its caches.
        repeats = max(repeats, 3)
    with endpoint(work.delay) as url:
        rounds = [
            (evalyard(rig, work, url), *(run(rig, peers, work, url) for run in PEERS.values()))
            for _ in range(repeats)
        ]
    ours, *theirs = (medians(list(column)) for column in zip(*rounds, strict=True))
    print(f"{name}: {work.evals} evals, {work.at_once} at once, replies after {work.delay} s")
    print(f"  Evalyard        {describe(ours)}")
    for peer, timing in zip(PEERS, theirs, strict=True):
        ratio = f"{timing.seconds / ours.seconds:.2f} times Evalyard's time"
        print(f"  {peer:15} {timing.seconds:6.2f} s, {timing.megabytes:4.0f} MB; {ratio}")
    if work.evals == 1:
        print(f"  A bare Prefect flow {medians([bare_flow(rig) for _ in rounds]).seconds:.2f} s")
    sys.stdout.flush()
    return {"Evalyard": ours, **dict(zip(PEERS, theirs, strict=True))}


def describe(ours: Ours) -> str:
    server = f"server: {ours.server_cpu:.1f} s of CPU, caught up {ours.catch_up:.1f} s later"
    return f"{ours.seconds:6.2f} s, {ours.megabytes:4.0f} MB; {server}"


def cold_start(rig: Rig) -> None:
    """It must come first, while the rig's server has never run."""
    with endpoint(0) as url:
        for name in ("first ever start of the server", "server stopped", "server up"):
            if name == "server stopped":
                rig.ask("server", "stop")
            run = [EVALYARD, "run"], new_project(rig), variables(WORKLOADS["W1"], url)
            print(f"W1, {name}: {rig.time(*run).seconds:.2f} s", flush=True)


def scale(rig: Rig) -> None:
    with endpoint(0) as url:
        for evals in (10_000, 100_000):
            ours = evalyard(rig, Workload(evals, 64), url)
            each = f"{1000 * ours.seconds / evals:.2f} ms an attempt"
            print(f"{evals} evals: {each}; {describe(ours)}", flush=True)
