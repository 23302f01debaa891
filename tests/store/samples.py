"""Runs and attempts to store."""

from datetime import UTC, datetime

from evalyard.model.attempt import AttemptResult
from evalyard.model.run import RunRecord
from evalyard.results.store.sanitize import sanitize

NOON = datetime(2026, 3, 1, 12, 0, 0, 123456, tzinfo=UTC)
LOC = {"file": "evals/orders/late_eval.py", "line": 8}
EVENTS = [
    {"type": "thinking", "text": "Which order?"},
    {"type": "action.called", "call_id": "c1", "name": "Track", "input": {"order": 1024}},
    {"type": "action.result", "call_id": "c1", "output": "late", "status": "failed"},
    {"type": "subagent.called", "call_id": "s1", "name": "clerk", "remote_url": "http://clerk"},
    {"type": "subagent.completed", "call_id": "s1", "output": [1.0, None], "status": "completed"},
    {"type": "compaction", "reason": "long"},
    {"type": "error", "message": "hiccup"},
    {"type": "message", "role": "assistant", "text": "It is late. 抱歉"},
    {"type": "input.requested", "request": {"id": "r", "options": [{"id": "approve"}]}},
]
SPAN = {"trace_id": "t", "span_id": "s", "name": "chat", "start": 1772366400.1234567, "end": 2e9}
MISSED_CALL = {
    "name": "called_tool",
    "severity": "gate",
    "status": "failed",
    "score": 0,
    "threshold": 0.5,
    "detail": "no matching call in turn 1; closest was track_parcel(order=1024)",
    "source": 'turn.called_tool("track_parcel", input={"order": 1042})',
    "loc": LOC,
}


def run(run_id="r1", experiment="baseline", **fields):
    defaults = {"started_at": NOON, "settings": {"agent": "shop"}, "eval_ids": ["orders/late"]}
    return RunRecord(run_id=run_id, experiment=experiment, **defaults | fields)


def ended(record, status="completed"):
    return record.model_copy(update={"status": status, "ended_at": NOON})


def turn(text="Where is it?", index=0, **fields):
    timing = {"started_at": NOON, "duration_s": 0.25}
    return {"index": index, "session": 0, "input": {"text": text}, "turn": fields, **timing}


def reply(text):
    return turn(events=[{"type": "message", "role": "assistant", "text": text}])


def attempt(eval_id="orders/late", number=0, run_id="r1", experiment="baseline", **fields):
    """A small attempt that passed."""
    defaults = {
        "agent": "shop",
        "outcome": "passed",
        "started_at": NOON,
        "duration_s": 0.5,
        "turns": [reply("On its way.")],
        "assertions": [{"name": "check", "severity": "gate", "status": "passed", "score": 1}],
    }
    key = {"run_id": run_id, "experiment": experiment, "eval_id": eval_id, "attempt": number}
    return AttemptResult(**key, **defaults | fields)


def full_attempt(*args, **fields):
    """An attempt that failed, with something in every table."""
    usage = {"input_tokens": 10, "output_tokens": 2, "per_request": [{"input_tokens": 10}]}
    answer = {"text": "", "responses": [{"request_id": "r", "option_id": "approve"}]}
    defaults = {
        "outcome": "failed",
        "model": "m1",
        "usage": usage,
        "cost_usd": 0.01,
        "judge_cost_usd": 0.002,
        "phases": {"setup": 0.1, "test": 0.4},
        "tries": [{"reason": "429", "cost_usd": 0.001}],
        "inputs": {"data/a.csv": "abc"},
        "eval_file": LOC["file"],
        "tags": ["smoke"],
        "metadata": {"owner": {"team": "care"}, "none": None},
        "assertions": [MISSED_CALL | {"group_path": ["tools"]}],
        "turns": [
            turn(events=EVENTS, status="waiting", usage=usage, events_complete=True) | {"loc": LOC},
            turn(index=1, data={"big": 10**30, "text": "2020-01-01"})
            | {"input": answer, "session_id": "s1", "conversation": "c"},
        ],
        "tool_calls": [{"call_id": "c1", "name": "Track", "tool": "unknown", "status": "failed"}],
        "diff": [
            {"path": "a.py", "change": "modified", "patch": "-old\n+new\n"},
            {"path": "logo.png", "change": "added"},
        ],
        "spans": [SPAN | {"attributes": {"gen_ai.system": "x"}}],
        "activity": {"turns": 2},
        "log": ["looked it up"],
    }
    return attempt(*args, **defaults | fields)


def save(store, results, record=None, sources=None, status="completed"):
    """Stores a whole run of these attempts, and returns its record."""
    ids = list(dict.fromkeys(result.eval_id for result in results))
    record = record or run(results[0].run_id, results[0].experiment, eval_ids=ids)
    writer = store.begin(record, sources or {})
    for result in results:
        writer.append(sanitize(result))
    writer.finish(ended(record, status))
    return ended(record, status)
