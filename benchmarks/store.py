"""What a run pays for its results: masking and journalling, then Parquet and the summary.

    python benchmarks/store.py [--attempts 100000]

It uses the real store in a temporary folder, with no Prefect and no agent.
"""

import argparse
import resource
import tempfile
import time
from datetime import UTC, datetime

from evalyard.model.attempt import AttemptResult
from evalyard.model.run import RunRecord
from evalyard.results.store.sanitize import sanitize
from evalyard.results.store.writer import Store
from evalyard.runtime.secrets import remember

CREDENTIALS = 10


def sample(now: datetime) -> AttemptResult:
    events = [
        {"type": "action.called", "call_id": "1", "name": "track", "input": {"order": 1042}},
        {"type": "action.result", "call_id": "1", "status": "completed", "output": "in Lyon"},
        {"type": "message", "role": "assistant", "text": "It arrives on Friday. " * 20},
    ]
    turn = {"input": {"text": "Where is order 1042?"}, "turn": {"events": events}}
    return AttemptResult(
        run_id="run",
        experiment="nightly",
        eval_id="",
        attempt=0,
        agent="shop",
        outcome="passed",
        started_at=now,
        duration_s=0.5,
        turns=[{"index": 0, "session": 0, "started_at": now, "duration_s": 0.5, **turn}],
        assertions=[{"name": "includes", "severity": "gate", "status": "passed"}] * 2,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attempts", type=int, default=100_000)
    count = parser.parse_args().attempts
    for number in range(CREDENTIALS):
        remember(f"sk-{number:040}")
    now = datetime.now(UTC)
    ids = [f"orders/{number:06}" for number in range(count)]
    run = RunRecord(
        run_id="run", experiment="nightly", started_at=now, settings={"agent": "shop"}, eval_ids=ids
    )
    result = sample(now)
    with tempfile.TemporaryDirectory() as folder:
        writer = Store(folder).begin(run, {})
        start = time.process_time()
        for name in ids:
            writer.append(sanitize(result.model_copy(update={"eval_id": name})))
        start = _lap(f"masking and journalling {count} attempts", start)
        writer.finish(run.model_copy(update={"status": "completed", "ended_at": now}))
        start = _lap("Parquet, with its imports", start)

        from evalyard.results import Results, summarise

        with Results(folder) as results:
            summarise(results, run.run_id)
        _lap("the summary, with its imports", start)


def _lap(label: str, start: float) -> float:
    now, peak = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{label}: {now - start:.3f} s of CPU; peak memory so far {peak:.0f} MB", flush=True)
    return now


if __name__ == "__main__":
    main()
