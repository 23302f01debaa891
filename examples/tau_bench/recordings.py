"""tau-bench's recorded conversations, split into turns."""

import os
from itertools import groupby

from evalyard.datasets import load_rows

if "TAU_BENCH_FILE" not in os.environ:
    raise LookupError("Set TAU_BENCH_FILE to the path of gpt-4o-airline.json: see README.md.")

TRIALS = 4
RECORDS = {(row["task_id"], row["trial"]): row for row in load_rows(os.environ["TAU_BENCH_FILE"])}
TASKS = [{"task": task} for task in sorted({task for task, _ in RECORDS})]


def recording(attempt):
    """The record that an attempt replays, given its `t` or its `ctx`."""
    task = int(attempt.eval_id.rpartition("/")[2])
    return RECORDS[task, (attempt.attempt + attempt.flags.get("shift", 0)) % TRIALS]


def turns(record):
    """Each user message that got an answer, with the agent's messages that followed it."""
    spoken = [message for message in record["traj"] if message["role"] != "system"]
    runs = [list(run) for _, run in groupby(spoken, lambda message: message["role"] == "user")]
    return [(asked[0]["content"], new) for asked, new in zip(runs[::2], runs[1::2], strict=False)]
