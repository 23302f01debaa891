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

import psutil
import queries
from playwright.sync_api import Page, sync_playwright

from evalyard.model.attempt import AttemptResult
from evalyard.model.run import RunRecord
from evalyard.results.reader import Results
from evalyard.results.store import Store
from evalyard.viewer import paths

QUIET_BROWSER = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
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


def visit(tab: Page, url: str, server: psutil.Process) -> tuple[float, float]:
    """The wall seconds of one visit, and the server's CPU seconds."""
    tab.goto("about:blank")
    cpu, wall = sum(server.cpu_times()[:2]), time.perf_counter()
    if not tab.goto(url, timeout=120_000).ok:
        sys.exit(f"{url} failed")
    tab.evaluate(NEXT_FRAME)
    return time.perf_counter() - wall, sum(server.cpu_times()[:2]) - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=PROJECTS)
    options = parser.parse_args()
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium")
        tab = playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER).new_page()
        for name in [options.only] if options.only else PROJECTS:
            folder = options.folder / name
            if not folder.exists():
                PROJECTS[name](folder)
            with served(folder) as (url, server):
                for page, path in pages(folder).items():
                    (first, cpu), *later = (visit(tab, url + path, server) for _ in range(4))
                    print(
                        f"{name}, {page}: first {first:.2f} s ({cpu:.2f} s of server CPU), "
                        f"then {median(wall for wall, _ in later):.2f} s",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
