"""Times `report`, `compare` and `sql`, whole process, on a year of nightly runs.

    python benchmarks/queries.py FOLDER [--runs 365] [--attempts 1000000]

FOLDER becomes a project. Its store is built on the first call and kept for later ones.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from math import ceil
from pathlib import Path
from statistics import median

import duckdb

from evalyard.model.attempt import AttemptResult
from evalyard.model.run import RunRecord
from evalyard.project.identity import identify
from evalyard.results.store import layout
from evalyard.results.store.engine import literal
from evalyard.results.store.formats import metadata_of
from evalyard.results.store.schema import TABLES
from evalyard.results.store.writer import Store

EXPERIMENT = "nightly"
REPEATS = 4
START = datetime(2026, 1, 1, 2, tzinfo=UTC)
GROUP_BY = """
    select eval_id, avg((outcome = 'passed')::int) as pass_rate, sum(cost_usd) as cost
    from attempts group by eval_id order by pass_rate limit 10
"""
COMMANDS = {
    "report": ["report"],
    "compare": ["compare", "previous", "latest"],
    "sql": ["sql", GROUP_BY],
}

PASSES = "hash($day, eval_id, attempt) % 100 < [98, 98, 98, 80, 50][1 + (hash(eval_id) % 5)::int]"
VARIED = {
    "attempts": f"""
        if({PASSES}, 'passed', 'failed') as outcome, random() as duration_s,
        started_at + to_days($day) as started_at, uuid()::varchar as task_run_id
    """,
    "assertions": f"if({PASSES}, 'passed', 'failed') as status, ({PASSES})::double as score",
    "runs": """
        started_at + to_days($day) as started_at, ended_at + to_days($day) as ended_at
    """,
}
"""What differs from one night's copy of a table to the next."""


def build(folder: Path, runs: int = 365, attempts: int = 1_000_000) -> None:
    """One night goes through the real store; the others are varied copies of its files."""
    (folder / "evals").mkdir(parents=True, exist_ok=True)
    project = identify(folder.resolve(), None).id
    with tempfile.TemporaryDirectory() as scratch, duckdb.connect() as connection:
        _write_one_night(Store(scratch), project, evals=ceil(attempts / runs / REPEATS))
        for table in TABLES:
            model = Path(scratch, layout.parquet_file(table, "model", EXPERIMENT, project))
            connection.execute(f"create table {table} as from {literal(model)}")
            for day in range(runs):
                run_id = f"{START + timedelta(days=day):%Y%m%d-%H%M%S}-{day:06x}"
                file = (
                    folder / ".evalyard" / layout.parquet_file(table, run_id, EXPERIMENT, project)
                )
                file.parent.mkdir(parents=True, exist_ok=True)
                varied = VARIED.get(table, "").replace("$day", str(day))
                connection.execute(f"""
                    copy (select * replace ({literal(run_id)} as run_id, {varied}) from {table})
                    to {literal(file)}
                    (compression zstd, {metadata_of(table)})
                """)


def _write_one_night(store: Store, project: str, evals: int) -> None:
    run = RunRecord(
        run_id="model",
        experiment=EXPERIMENT,
        project=project,
        status="completed",
        started_at=START,
        ended_at=START + timedelta(minutes=9),
        settings={"agent": "shop", "model": "small", "runs": REPEATS},
        eval_ids=[f"orders/{number:06}" for number in range(evals)],
    )
    writer = store.begin(run, {"evals/orders_eval.py": "async def test(t, row): ...\n"})
    for name in run.eval_ids:
        reply = {"type": "message", "role": "assistant", "text": f"{name} is on its way."}
        turn = {"input": {"text": f"Where is {name}?"}, "turn": {"events": [reply]}}
        first = AttemptResult(
            run_id=run.run_id,
            experiment=EXPERIMENT,
            eval_id=name,
            attempt=0,
            agent="shop",
            model="small",
            started_at=START,
            usage={"input_tokens": 900, "output_tokens": 80},
            cost_usd=0.002,
            eval_file="evals/orders_eval.py",
            turns=[{"index": 0, "session": 0, "started_at": START, "duration_s": 0.5, **turn}],
            assertions=[
                {"name": "includes", "severity": "gate", "status": "passed"},
                {"name": "similarity", "severity": "soft", "status": "passed"},
            ],
        )
        for number in range(REPEATS):
            writer.append(first.model_copy(update={"attempt": number}))
    writer.finish(run)


def measure(folder: Path, arguments: list[str]) -> tuple[float, float]:
    """The wall and CPU seconds of one command."""
    command = [Path(sys.executable).with_name("evalyard"), *arguments, "--project", folder]
    cpu, wall = _children_cpu(), time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.stderr or not done.stdout:
        sys.exit(f"evalyard {arguments[0]} failed:\n{done.stderr}")
    return time.perf_counter() - wall, _children_cpu() - cpu


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=365)
    parser.add_argument("--attempts", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5, help="0 only builds the store")
    options = parser.parse_args()
    if not (options.folder / ".evalyard").exists():
        build(options.folder, options.runs, options.attempts)
    for name, arguments in COMMANDS.items():
        if times := [measure(options.folder, arguments) for _ in range(options.repeats)]:
            wall, cpu = map(median, zip(*times, strict=True))
            print(f"{name}: {wall:.2f} s ({cpu:.2f} s of CPU)", flush=True)


if __name__ == "__main__":
    main()
