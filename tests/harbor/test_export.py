import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalyard.model.attempt import AttemptResult
from evalyard.results.export import trajectories
from evalyard.results.store.writer import Store
from tests.store.samples import attempt, ended, full_attempt, run, turn

VALIDATE = """
import pathlib, sys
from harbor.models.trajectories import Trajectory
files = pathlib.Path(sys.argv[1]).iterdir()
print(len([Trajectory.model_validate_json(file.read_text()) for file in files]))
"""
ODD_ID = "../../up/" + "长" * 300


def called(id, input=None):
    return {"type": "action.called", "call_id": id, "name": "track", "input": input}


def result(id, output=None):
    return {"type": "action.result", "call_id": id, "output": output, "status": "completed"}


def said(text):
    return {"type": "message", "role": "assistant", "text": text}


def export(*turns):
    return trajectories(attempt(turns=turns), run().settings)


@pytest.fixture
def stored(project):
    awkward = [
        turn(events=[called("a", "plain text"), result("never called"), called("b", [1])]),
        turn(index=1, events=[result("a", {"ok": True})]),
        turn(index=2) | {"session": 1},
    ]
    attempts = [full_attempt(), attempt(ODD_ID, turns=awkward), attempt("silent", turns=[])]
    record = run(eval_ids=[one.eval_id for one in attempts])
    writer = Store(str(project.root / ".evalyard")).begin(record, {})
    for one in attempts:
        writer.append(one)
    writer.finish(ended(record))
    (project.root / "evals").mkdir()
    return attempts


def test_harbor_accepts_every_exported_trajectory(project, stored, harbor):
    project.cli("export", "latest", "--format", "atif", "--out", "out")
    assert harbor(VALIDATE, project.root / "out") == "3\n"
    assert [path.name for path in project.root.parent.iterdir()] == ["project"]


def test_json_lines_hold_each_attempt_whole(project, stored):
    lines = project.cli("export", "r1", "--format", "jsonl").stdout.splitlines()
    assert [AttemptResult.model_validate_json(line) for line in lines] == stored


def test_an_experiments_id_stands_for_its_latest_run(project, stored):
    later = run("r2", experiment="other")
    Store(str(project.root / ".evalyard")).begin(later, {}).finish(ended(later))
    assert project.cli("export", "baseline").stdout == project.cli("export", "r1").stdout != ""


def test_filters_and_json(project, stored):
    printed = project.cli("export", "latest", "orders", "--format", "atif", "--json").stdout
    assert [one["session_id"] for one in json.loads(printed)] == ["r1/baseline/orders/late/0/0"]


def test_a_target_that_cannot_be_written_is_a_usage_error(project, stored):
    assert "cannot be written as a file" in project.cli("export", "--out", "evals", code=2).stderr


def test_a_step_is_thinking_then_a_message_then_calls_with_their_results():
    events = [{"type": "thinking", "text": "Hm."}, said("Looking."), called("a", {"order": 1})]
    [trajectory] = export(turn(events=[*events, result("a", {"late": "是"}), said("Late.")]))
    user, first, second = trajectory["steps"]
    assert (user["source"], user["message"]) == ("user", "Where is it?")
    assert (first["reasoning_content"], first["message"]) == ("Hm.", "Looking.")
    assert first["tool_calls"][0]["arguments"] == {"order": 1}
    assert first["observation"]["results"][0]["content"] == '{"late": "是"}'
    assert (second["step_id"], second["message"]) == (3, "Late.")


def test_prompt_tokens_include_cached_ones_and_an_unknown_cost_is_left_out():
    usage = {"input_tokens": 10, "cache_read_tokens": 5, "cache_write_tokens": 2}
    [trajectory] = export(turn(usage=usage) | {"cost_usd": 0.5}, turn(index=1, usage=usage))
    assert trajectory["steps"][1]["metrics"] == {
        "prompt_tokens": 17,
        "cached_tokens": 5,
        "cost_usd": 0.5,
    }
    assert trajectory["final_metrics"] == {
        "total_prompt_tokens": 34,
        "total_cached_tokens": 10,
        "total_steps": 4,
    }


IDS = st.sampled_from("abc")
EVENTS = st.lists(IDS.map(called) | IDS.map(result) | st.text(min_size=1).map(said), max_size=8)


@given(st.lists(EVENTS, min_size=1, max_size=3))
def test_nothing_is_lost_and_each_result_is_on_the_step_of_its_call(turns):
    [trajectory] = export(*(turn(index=i, events=events) for i, events in enumerate(turns)))
    steps = [step for step in trajectory["steps"] if step["source"] == "agent"]
    events = [event for events in turns for event in events]
    results = 0
    for step in steps:
        ids = [call["tool_call_id"] for call in step.get("tool_calls", ())]
        for one in step.get("observation", {}).get("results", ()):
            assert one.get("source_call_id") in (None, *ids)
            results += 1
    calls = sum(len(step.get("tool_calls", ())) for step in steps)
    messages = [event["text"] for event in events if event["type"] == "message"]
    assert [step["message"] for step in steps if step["message"]] == messages
    assert calls + results + len(messages) == len(events)
