"""Times the viewer's pages in Chromium, from the request to the first frame after loading.

    python benchmarks/viewer.py FOLDER

Three projects are built below FOLDER on the first call and kept for later ones: a year of nightly
runs with 1,000,000 attempts, two runs of 100,000 evals, and two attempts with 10,000 events.
"""

import argparse
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from urllib.parse import urljoin

import psutil
import queries
from playwright.sync_api import Browser, sync_playwright

from evalyard.model.attempt import AttemptResult
from evalyard.model.run import RunRecord
from evalyard.results.store.reader import Results
from evalyard.results.store.writer import Store
from evalyard.viewer import paths

QUIET_BROWSER = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
FIGURES = "{:.2f} s (CPU: server {:.2f} s, tab {:.2f} s)"
NEXT_FRAME = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def build_long_attempts(folder: Path) -> None:
    (folder / "evals").mkdir(parents=True)
    for run_id, outcome in (("a", "passed"), ("b", "failed")):
        key = {"run_id": run_id, "experiment": queries.EXPERIMENT, "started_at": queries.START}
        run = RunRecord(**key, status="completed", settings={"agent": "coder"}, eval_ids=["long"])
        events = [event for step in range(2500) for event in _four_events(step, run_id)]
        turn = {"input": {"text": "Fix it."}, "turn": {"events": events}, "duration_s": 600}
        turns = [{"index": 0, "session": 0, "started_at": queries.START, **turn}]
        writer = Store(str(folder / ".evalyard")).begin(run, {})
        writer.append(
            AttemptResult(
                **key, eval_id="long", attempt=0, agent="coder", outcome=outcome, turns=turns
            )
        )
        writer.finish(run)


def _four_events(step: int, run_id: str) -> list[dict[str, object]]:
    call = {"call_id": f"call-{step}"}
    output = f"{step} tests passed in {run_id if step > 1000 else 'all'}\n" * 10
    return [
        {"type": "thinking", "text": f"Step {step} needs the tests to be run again. " * 3},
        {"type": "action.called", "name": "Bash", "input": {"command": f"pytest {step}"}, **call},
        {"type": "action.result", "output": output, "status": "completed", **call},
        {"type": "message", "role": "assistant", "text": f"Step {step} is done."},
    ]


PROJECTS = {
    "year": queries.build,
    "wide": lambda folder: queries.build(folder, 2, 200_000 * queries.REPEATS),
    "long": build_long_attempts,
}


def pages(folder: Path) -> dict[str, str]:
    with Results(str(folder / ".evalyard")) as results:
        a, b = (results.runs(run_id=results.resolve(ref))[0] for ref in ("previous", "latest"))
    return {
        "overview": paths.OVERVIEW,
        "experiment": paths.experiment(b.experiment),
        "run": paths.run(b),
        "eval": paths.eval_page(b.eval_ids[-1]),
        "attempt": paths.attempt(b, b.eval_ids[-1], 0),
        "compare": paths.comparison(a, b),
        "transcripts": paths.pair(a, b, b.eval_ids[-1]),
    }


@contextmanager
def served(folder: Path) -> Iterator[tuple[str, psutil.Process]]:
    command = [Path(sys.executable).with_name("evalyard"), "view", "--port=0", "--project", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.findall(r"http\S+", server.stdout.readline())[0], psutil.Process(server.pid)
        finally:
            server.terminate()


def visit(browser: Browser, url: str, server: psutil.Process) -> tuple[float, float, float]:
    """The wall seconds of one visit, and the CPU seconds of the server and of the tab's thread."""
    with browser.new_page() as tab:
        # A first request moves the tab to the site's process, where it is then measured.
        tab.goto(urljoin(url, "/pulse"), timeout=120_000)
        meter = tab.context.new_cdp_session(tab)
        meter.send("Performance.enable", {"timeDomain": "threadTicks"})
        cpu, wall = sum(server.cpu_times()[:2]), time.perf_counter()
        if not tab.goto(url, timeout=120_000).ok:
            sys.exit(f"{url} failed")
        tab.evaluate(NEXT_FRAME)
        wall, cpu = time.perf_counter() - wall, sum(server.cpu_times()[:2]) - cpu
        metrics = meter.send("Performance.getMetrics")["metrics"]
        return wall, cpu, next(one["value"] for one in metrics if one["name"] == "TaskDuration")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=PROJECTS)
    parser.add_argument("--visits", type=int, default=4, choices=range(2, 21), metavar="2..20")
    options = parser.parse_args()
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER)
        for name in [options.only] if options.only else PROJECTS:
            folder = options.folder / name
            if not folder.exists():
                PROJECTS[name](folder)
            began = time.perf_counter()
            with served(folder) as (url, server):
                took, cpu = time.perf_counter() - began, sum(server.cpu_times()[:2])
                print(f"{name}, start of the server: {took:.2f} s (CPU: {cpu:.2f} s)", flush=True)
                for page, path in pages(folder).items():
                    first, *later = (
                        visit(browser, url + path, server) for _ in range(options.visits)
                    )
                    then = map(median, zip(*later, strict=True))
                    figures = f"first {FIGURES.format(*first)}, then {FIGURES.format(*then)}"
                    print(f"{name}, {page}: {figures}", flush=True)


if __name__ == "__main__":
    main()
