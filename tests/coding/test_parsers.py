"""The parsers, on transcripts recorded from the real programs by `tour.py`."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalyard.adapters.coding.bub_parser import parse_bub
from evalyard.adapters.coding.claude_code_parser import parse_claude_code
from evalyard.adapters.coding.codex_parser import parse_codex
from tests.coding.harness import calls, of_type
from tests.coding.programs import buckets
from tests.coding.tour import TRANSCRIPTS

each_name = pytest.mark.parametrize("name", ["claude", "codex", "bub"])


def recorded(name):
    """The lines of each file: standard output, then any rollouts."""
    paths = sorted(TRANSCRIPTS.glob(f"{name}*.jsonl"), key=lambda path: path.stem)
    return {path.stem: path.read_text().splitlines() for path in paths}


def parse(name, files):
    stdout = "\n".join(files[name])
    if name == "codex":
        rollouts = {it.removeprefix("codex-"): lines for it, lines in files.items() if it != name}
        return parse_codex(stdout, rollouts)
    return {"claude": parse_claude_code, "bub": parse_bub}[name](stdout)


@pytest.mark.parametrize(
    ("name", "subagent", "usage"),
    [
        ("claude", "general-purpose", [700, 140, 7000, 70]),
        ("codex", "look", [250_700, 160, 8000, 80]),
        ("bub", "subagent", [500, 100, 5000, 50]),
    ],
)
def test_skills_subagents_and_compactions_become_standard_events(name, subagent, usage):
    reading = parse(name, recorded(name))
    turn = reading.turn

    assert (reading.finished, reading.error) == (True, None)
    assert (turn.status, turn.events_complete) == ("completed", True)
    assert [it.input for it in of_type(turn, "action.called") if it.name == "load_skill"] == [
        {"skill": "greet"}
    ]
    [called], [completed] = of_type(turn, "subagent.called"), of_type(turn, "subagent.completed")
    assert (called.name, completed.call_id) == (subagent, called.call_id)
    assert completed.status == "completed"
    during = turn.events[turn.events.index(called) : turn.events.index(completed)]
    assert {"command": "echo from the subagent"} in [getattr(it, "input", None) for it in during]
    assert len(of_type(turn, "compaction")) == 1
    assert [message.text for message in of_type(turn, "message")] == ["Ahoy."]
    assert {status for _, status in calls(turn)} == {"completed"}
    assert buckets(turn.usage) == usage


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_an_mcp_tool_has_the_same_name_in_each_program(name):
    turn = parse(name, recorded(name)).turn
    [call] = [it for it in of_type(turn, "action.called") if it.name == "mcp__calc__add"]
    [result] = [it for it in of_type(turn, "action.result") if it.call_id == call.call_id]
    assert (call.input, result.output) == ({"a": 1, "b": 2}, "It is 3.")


@each_name
@given(data=st.data())
def test_an_unknown_or_truncated_line_costs_only_completeness(name, data):
    files = recorded(name)
    whole = parse(name, files).turn
    lines = files[data.draw(st.sampled_from(list(files)))]
    real = data.draw(st.sampled_from(lines))
    odd = st.sampled_from(['{"type": "from_the_future"}', "Warning: oops", "[1]", "null", "{}"])
    truncated = st.integers(1, len(real) - 1).map(lambda length: real[:length])
    lines.insert(data.draw(st.integers(0, len(lines))), data.draw(odd | truncated))

    reading = parse(name, files)

    assert reading.finished
    assert reading.turn == whole.model_copy(update={"events_complete": False})


@each_name
@given(data=st.data())
def test_a_stream_cut_anywhere_is_never_a_completed_turn(name, data):
    files = recorded(name)
    text = "\n".join(files[name])
    files[name] = text[: data.draw(st.integers(0, len(text) - 1))].split("\n")

    reading = parse(name, files)

    assert not reading.finished
    assert (reading.turn.status, reading.turn.events_complete) == ("failed", False)


@each_name
@given(data=st.data())
def test_a_line_with_a_field_of_another_type_never_crashes_the_parser(name, data):
    files = recorded(name)
    lines = files[data.draw(st.sampled_from(list(files)))]
    index = data.draw(st.integers(0, len(lines) - 1))
    line = holder = json.loads(lines[index])
    key = data.draw(st.sampled_from(list(holder)))
    while isinstance(holder[key], dict) and holder[key] and data.draw(st.booleans()):
        holder = holder[key]
        key = data.draw(st.sampled_from(list(holder)))
    holder[key] = data.draw(st.sampled_from([None, 7, "x", [7], {"x": 7}]))
    lines[index] = json.dumps(line)

    assert of_type(parse(name, files).turn, "action.called")


def test_codex_without_rollouts_reports_its_stream_and_promises_nothing():
    turn = parse_codex("\n".join(recorded("codex")["codex"]), {}).turn

    assert calls(turn) == [(it, "completed") for it in ("shell", "load_skill", "mcp__calc__add")]
    assert (turn.status, turn.events_complete, turn.usage) == ("completed", False, None)


@pytest.mark.parametrize(
    ("message", "retryable"),
    [
        ("We’re currently experiencing high demand, which may cause temporary errors.", True),
        ("stream disconnected before completion: stream closed before response.completed", True),
        ("unexpected status 404 Not Found: no such model", False),
        ("Quota exceeded. Check your plan and billing details.", False),
        ("Codex ran out of room in the model's context window. Start a new thread.", None),
    ],
)
def test_codex_s_failures_are_told_apart(message, retryable):
    reading = parse_codex(json.dumps({"type": "turn.failed", "error": {"message": message}}), {})
    assert getattr(reading.error, "retryable", None) is retryable
    assert reading.turn.status == "failed"


@pytest.mark.parametrize(
    ("message", "status", "retryable"),
    [
        ("APIConnectionError: Connection error.", None, True),
        ("OverloadedError: Error code: 529", 529, True),
        ("ValueError: unknown provider", None, False),
    ],
)
def test_bub_s_failures_are_told_apart(message, status, retryable):
    error = {"message": message, "status": status, "retry_after": None, "overflow": False}
    assert parse_bub(json.dumps({"type": "end", "error": error})).error.retryable is retryable
