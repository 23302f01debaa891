import subprocess
import sys

import pytest

from evalyard import AgentError, Turn
from evalyard.adapters import from_claude_sdk_messages
from tests.adapters.shop import gist
from tests.support import REPOSITORY, needs

RESULT = {"type": "result", "subtype": "success", "is_error": False}


def assistant(*content, id="m1", parent=None):
    usage = {"input_tokens": 100, "output_tokens": 1}
    message = {"id": id, "model": "claude", "content": list(content), "usage": usage}
    return {"type": "assistant", "message": message, "parent_tool_use_id": parent}


def text(words):
    return {"type": "text", "text": words}


def use(id, name, **input):
    return {"type": "tool_use", "id": id, "name": name, "input": input}


def returned(id):
    content = [{"type": "tool_result", "tool_use_id": id, "content": "ok"}, text("A reminder.")]
    return {"type": "user", "message": {"content": content}}


@needs("unshare")
def test_the_real_sdk_and_program(tmp_path):
    if subprocess.run(["unshare", "-rn", "true"]).returncode:
        pytest.skip("this user may not make namespaces")
    env = {
        "HOME": str(tmp_path),
        "CLAUDE_CODE_TMPDIR": str(tmp_path),
        # Built from source, the SDK has no program of its own and takes the one on PATH.
        "PATH": f"{REPOSITORY}/.tools/bin:/usr/bin:/bin",
        "PYTHONPATH": f"{REPOSITORY}:.",
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    command = ["unshare", "-rn", sys.executable, "-m", "tests.adapters.claude_sdk_run"]
    printed = subprocess.check_output(command, cwd=REPOSITORY / "examples/frameworks", env=env)
    first, resumed, delegating = map(Turn.model_validate_json, printed.splitlines())

    call, result, reply = first.events
    assert (call.name, call.input) == ("mcp__shop__track_parcel", {"order": 1042})
    assert (result.output, reply.text[:29]) == ("Order 1042 arrives on Friday.",) * 2
    assert [event.type for event in resumed.events] == ["message"]
    assert {
        ("delegates", "general-purpose"),
        ("delegated", "completed"),
        ("write", "rejected"),
    } <= {event for event in gist(delegating) if len(event) == 2}
    assert "The subagent's report." not in gist(delegating)
    for turn, requests in [(first, 2), (resumed, 1), (delegating, 4)]:
        usage = turn.usage
        assert (usage.input_tokens, usage.output_tokens) == (100 * requests, 20 * requests)
        assert (usage.cache_read_tokens, usage.cost_usd) == (1000 * requests, None)


def test_stream_json_lines():
    task = {"type": "system", "tool_use_id": "a"}
    totals = {"claude": {"inputTokens": 200, "outputTokens": 40, "costUSD": 9}}
    turn = from_claude_sdk_messages(
        [
            assistant(use("s", "Skill", skill="greet")),
            assistant(use("a", "Agent", subagent_type="scout")),
            task | {"subtype": "task_started", "is_backgrounded": True},
            returned("a"),
            assistant(text("Looking."), use("r", "Read", file_path="x"), id="m2", parent="a"),
            task | {"subtype": "task_notification", "status": "stopped"},
            {"type": "system", "subtype": "compact_boundary"},
            RESULT | {"model_usage_since_last_result": totals, "structured_output": {"n": 1}},
        ]
    )
    assert gist(turn) == [
        ("s", "load_skill", {"skill": "greet"}),
        *[("a", "Agent", {"subagent_type": "scout"}), ("delegates", "scout"), ("a", "completed")],
        *[("r", "Read", {"file_path": "x"}), ("delegated", "failed"), ("compaction",)],
    ]
    assert (turn.events[4].tool, turn.data, turn.events_complete) == ("file_read", {"n": 1}, True)
    assert [one.input_tokens for one in turn.usage.per_request] == [100, 100, 0]
    assert (turn.usage.output_tokens, turn.usage.requests, turn.usage.model) == (40, 2, "claude")


@pytest.mark.parametrize(
    ("ending", "retryable"),
    [
        ([], True),
        ([RESULT | {"is_error": True, "api_error_status": 429}], True),
        ([RESULT | {"is_error": True, "terminal_reason": "api_error"}], False),
    ],
)
def test_a_broken_stream_or_an_api_error_is_no_turn(ending, retryable):
    messages = [assistant(text("Half")), *ending]
    with pytest.raises(AgentError) as raised:
        from_claude_sdk_messages(messages)
    assert raised.value.retryable is retryable
    turn = from_claude_sdk_messages(messages, partial=True)
    assert (turn.status, gist(turn), turn.events_complete) == (
        "failed",
        ["Half", ("error",)],
        False,
    )


def test_giving_up_fails_and_a_deferred_tool_waits():
    gave_up = RESULT | {"subtype": "error_max_turns", "is_error": True}
    assert from_claude_sdk_messages([gave_up]).status == "failed"
    deferred = RESULT | {"deferred_tool_use": use("b", "Bash", command="ls")}
    turn = from_claude_sdk_messages([deferred])
    assert (turn.status, gist(turn)) == ("waiting", [("asks", "Bash", {"command": "ls"})])
