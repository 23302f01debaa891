"""The real programs through `evalyard run`, against a scripted model."""

import itertools
import json
import re
import threading
from collections import Counter, defaultdict
from contextlib import ExitStack

import pytest

from evalyard import Usage
from evalyard.results.store.schema import TABLES
from evalyard.testing import HttpError, ModelReply, ScriptedModel, ToolUse
from tests.coding.programs import (
    BILL,
    BUB,
    BUCKETS,
    CLAUDE,
    KEY,
    PROGRAMS,
    buckets,
    installed,
    said,
    shell,
    write,
)

FIRST = "--help me: the word is PELICAN."
SECOND = ",echo " + "é ✓ 'x' $HOME " * 12_000 + "What was the word?"
SNOOP = (
    "cat /proc/*/cmdline | tr -c '[:print:]' ' ' >seen; "
    "find ~ /tmp -type d ! -writable -prune -o -type f -print0 | "
    f"xargs -0r grep -l '{KEY[:-1]}[{KEY[-1]}]' | sed 's/^/leak':/ >>seen; env; exit 3"
)
SAME_FOR_ALL = """
    from pathlib import Path

    from evalyard import define_eval
    from evalyard.expect import includes

    FIRST, SECOND = (Path(__file__).parent / "prompts.txt").read_text().split("\\n")

    @define_eval
    async def test(t):
        await t.send(FIRST)
        t.sandbox.file_changed("hello.txt")
        t.called_tool("shell", status="failed")
        second = await t.send(SECOND)
        second.not_called_tool("shell")
        t.check(t.reply, includes("PELICAN"))
"""


def experiments(project, stack, scripts, settings=lambda program: {}):
    models = {it: stack.enter_context(ScriptedModel(scripts(it), usage=BILL)) for it in PROGRAMS}
    for it, model in models.items():
        project.write({f"experiments/{it.command}.py": it.experiment(model, **settings(it))})
    return models


def everything_stored(project):
    """The store's files as they are, and its tables uncompressed."""
    store = project.root / ".evalyard"
    tables = [name for name in TABLES if any(store.glob(f"results/{name}/*.parquet"))]
    files = [path.read_bytes() for path in store.rglob("*") if path.is_file()]
    return str([files, [project.rows(name) for name in tables]])


@installed("claude", "codex", "bub")
def test_one_eval_passes_on_every_program_with_the_tokens_that_were_billed(offline_project):
    project, billed = offline_project, defaultdict(list)

    def script_for(program):
        numbers = itertools.count(1)

        def script(request):
            turn, n = int(SECOND in said(request)), next(numbers)
            usage = Usage(**dict(zip(BUCKETS, (101 * n, 23 * n, 1009 * n, 7 * n), strict=True)))
            billed[program.command, turn].append(buckets(usage))
            if turn:
                return ModelReply("PELICAN" if FIRST in said(request) else "No idea.", usage=usage)
            steps = [write(request, "hello.txt", "hello"), shell(request, SNOOP)]
            calls = steps[len(request.tool_results) :][:1]
            return ModelReply("" if calls else "Done.", calls, usage=usage)

        return script

    project.write({"evals/same_eval.py": SAME_FOR_ALL, "evals/prompts.txt": f"{FIRST}\n{SECOND}"})
    with ExitStack() as stack:
        models = experiments(project, stack, script_for)
        done = project.cli("run")

    assert len(SECOND.encode()) > 200_000
    attempts = project.rows("attempts", "experiment, outcome, retries")
    assert sorted(tuple(row.values()) for row in attempts) == [
        (name, "passed", 0) for name in ("bub", "claude", "codex")
    ]
    stored = {
        (row["experiment"], row["turn"]): [json.loads(row["usage"])[name] for name in BUCKETS]
        for row in project.rows("turns")
    }
    assert stored == {key: list(map(sum, zip(*it, strict=True))) for key, it in billed.items()}
    assert len(stored) == 6
    spans = project.rows("spans", "distinct experiment, turn", "where kind = 'model'")
    assert {tuple(row.values()) for row in spans} == set(stored)
    seen = project.rows("diffs", rest="where path = 'seen'")
    assert len(seen) == 3
    for row in seen:  # Every command line, and then the files that hold the key: none.
        assert row["experiment"] in row["patch"]
        assert not any(word in row["patch"] for word in ("PELICAN", "[masked]", "leak:"))
    for model in models.values():  # Each agent printed its environment.
        assert "HOME=" in model.requests[-1].tool_results[-1]
        assert KEY not in json.dumps(model.requests[-1].body)
    assert len(project.rows("model_calls")) == sum(len(it.requests) for it in models.values())
    assert KEY not in everything_stored(project) + done.stdout + done.stderr


TROUBLES = {
    "evals/trouble_eval.py": """
        from evalyard import define_eval

        @define_eval(rows=["refused", "clears", "down"], key=str)
        async def test(t, word):
            await t.send(word.upper())
            t.succeeded()
    """,
    "evals/trouble/hangs_eval.py": """
        from evalyard import define_eval

        @define_eval(timeout=40)
        async def test(t):
            await t.send("HANGS")
            t.succeeded()
    """,
}


@installed("claude", "codex", "bub")
@pytest.mark.slow
def test_trouble_with_the_model_is_an_error_and_a_timeout_keeps_the_work(offline_project):
    project = offline_project

    def script_for(program):
        seen = Counter()

        def script(request):
            words = ("REFUSED", "CLEARS", "DOWN", "HANGS")
            seen[word := next(word for word in words if word in said(request))] += 1
            if word == "REFUSED":
                return HttpError(401, "Invalid key.")
            if word == "HANGS":
                first = write(request, "hello.txt", "hello")
                return shell(request, "sleep 200") if request.tool_results else first
            if word == "DOWN":
                return HttpError(503, "Unavailable.", retry_after=0.01)
            if seen[word] > 4:
                return "Hello."
            return HttpError(429, "Slow down.", retry_after=0.01)

        return script

    def settings(program):
        """bub is slow to start, and what follows a retryable error is the same for all."""
        words = ("refused", "clears", "hangs") if program is BUB else ("",)
        return {"evals": [f"trouble/{word}" for word in words]}

    project.write(TROUBLES)
    with ExitStack() as stack:
        experiments(project, stack, script_for, settings)
        project.cli("run", code=1)

    rows = {(it["experiment"], it["eval_id"][8:]): it for it in project.rows("attempts")}
    ends = {
        "refused": ("errored", "infra", 0),
        "clears": ("passed", None, 0),
        "down": ("errored", "infra", 5),
        "hangs": ("errored", "timeout", 0),
    }
    expected = {(it.command, word): end for it in PROGRAMS for word, end in ends.items()}
    del expected["bub", "down"]
    assert {
        key: (row["outcome"], row["error_kind"], row["retries"]) for key, row in rows.items()
    } == expected
    for name in (program.command for program in PROGRAMS):
        assert "401" in rows[name, "refused"]["error"]
        where = f"where experiment = '{name}' and eval_id = 'trouble/hangs' order by position"
        [change] = project.rows("diffs", rest=where)
        assert (change["path"], "+hello" in change["patch"]) == ("hello.txt", True)
        wrote, ran, *_ = project.rows("tool_calls", rest=where)
        assert (wrote["status"], ran["tool"]) == ("completed", "shell")
        [turn] = project.rows("turns", rest=where.replace("position", "turn"))
        assert (turn["status"], turn["events_complete"]) == ("failed", False)
        assert rows[name, "hangs"]["output_tokens"] >= 2 * BILL.output_tokens


@installed("claude")
def test_claude_code_s_spans_land_on_their_own_attempt_when_twenty_run_at_once(offline_project):
    project, together = offline_project, threading.Barrier(20)

    def script(request):
        if request.tool_results:
            return "Done."
        together.wait(200)
        number = re.search(r"NUMBER (\d+)", said(request))[1]
        return ToolUse("Bash", {"command": "true"}, id=f"toolu_{number}")

    numbered = """
        from evalyard import define_eval

        @define_eval(rows=[str(n) for n in range(20)], key=str)
        async def test(t, number):
            await t.send(f"NUMBER {number}")
            t.succeeded()
    """
    with ScriptedModel(script) as model:
        experiment = CLAUDE.experiment(model, max_concurrency=20)
        project.write({"evals/n_eval.py": numbered, "experiments/claude.py": experiment})
        project.cli("run")

    spans = project.rows("spans", rest="where kind <> 'other' order by kind")
    for number in range(20):
        own = [span for span in spans if span["eval_id"] == f"n/{number}"]
        assert [span["kind"] for span in own] == ["model", "model", "tool", "turn"]
        assert own[2]["call_id"] == f"toolu_{number}"
        assert len({span["trace_id"] for span in own}) == 1
