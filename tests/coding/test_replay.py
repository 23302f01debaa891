"""The real programs replay a recording with the model gone, and a change is caught."""

import json
import os
import re
from contextlib import suppress

import pytest

from evalyard import AgentError
from evalyard.gateway.recordings import files
from evalyard.gateway.recordings.recorder import CallRecorder
from evalyard.gateway.recordings.replayer import CallReplayer
from evalyard.model.attempt import AttemptKey
from evalyard.testing import ModelReply, ScriptedModel, ToolUse
from tests.coding.harness import conversation
from tests.coding.programs import CLAUDE, CODEX, KEY, shell

pytestmark = pytest.mark.usefixtures("offline")

ATTEMPT = AttemptKey("run", "experiment", "eval", 0)
REPLAYS = 20 if os.environ.get("EVALYARD_TEST_THOROUGH") else 1
WORKSPACE = {
    "CLAUDE.md": "Be brief.",
    "AGENTS.md": "Be brief.",
    "left.txt": "one",
    "right.txt": "two",
    "test_a.py": "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): pass\n",
}
COMMIT = "git init -q && git add . && git -c user.name=a -c user.email=a@$RANDOM commit -qm Start"
NOISY = "mktemp -d; ls -l left.txt; git log --oneline; python3 -m unittest -q 2>&1; date"
UNTIL_BOTH_END = """until [ $(cat ~/.codex/sessions/*/*/*/* | grep -c '"task_complete"') = 2 ]
do sleep .1; done"""


def delegate(program, side):
    if program is CLAUDE:
        task = {"description": side, "prompt": f"SUBTASK {side}", "run_in_background": False}
        return ToolUse("Agent", task)
    return ToolUse(
        "spawn_agent", {"task_name": side, "message": f"SUBTASK {side}", "fork_turns": "none"}
    )


def script_for(program):
    def script(request):
        results, body = request.tool_results, json.dumps(request.body)
        if "MAIN" not in body:
            side = re.search(r"SUBTASK (\w+)", body)[1]
            return "Read it." if results else shell(request, f"cat {side}.txt")
        if "AGAIN" in body:
            return "Still done."
        if not results:
            return shell(request, NOISY)
        if len(results) == 1:
            folder = re.search(r"/tmp/tmp\.\w+", results[0])[0]
            return shell(request, f"echo kept >{folder}/a && cp {folder}/a copy.txt")
        if len(results) == 2:
            return ModelReply(calls=[delegate(program, "left"), delegate(program, "right")])
        if program is CODEX and len(results) == 4:
            return shell(request, UNTIL_BOTH_END)
        return "Done."

    return script


async def play(program, model, provider, prompt="MAIN task", changed=None):
    """What the agent made, or the error that the gateway ended the attempt with."""
    async with conversation(program.agent(model), model=program.model, provider=provider) as chat:
        box = chat.ctx.sandbox
        await box.write_files(WORKSPACE | (changed or {}))
        await box.run_shell(COMMIT)
        with suppress(AgentError):
            await chat.send(prompt)
            await chat.send("AGAIN")
        return str(chat.ctx.gateway.failure or await box.read_file("copy.txt"))


@pytest.mark.parametrize("program", [CLAUDE.param, CODEX.param])
async def test_it_replays_without_the_model_and_a_change_is_caught(program, tmp_path, monkeypatch):
    recorders = []

    def recording(gateway):
        recorders.append(CallRecorder(gateway.provider))
        return recorders[0]

    def replaying(gateway):
        return CallReplayer(tmp_path, ATTEMPT, (), gateway.fail)

    with ScriptedModel(script_for(program)) as model:
        assert await play(program, model, recording) == "kept\n"
    files.save(tmp_path, ATTEMPT, recorders[0].recording())
    path = tmp_path / "recordings/experiment/eval/0.json"
    assert KEY not in path.read_text()
    # As if it had been recorded in another year, time zone and kernel.
    elsewhere, changes = re.subn(
        r"('s date is |<current_date>|<timezone>|OS Version: Linux )\w+",
        r"\g<1>1999",
        path.read_text(),
    )
    assert changes >= 2
    path.write_text(elsewhere)
    monkeypatch.delenv("DUMMY_KEY")

    for _ in range(REPLAYS):
        assert await play(program, model, replaying) == "kept\n"
    assert re.search(
        r"recorded: .*MAIN task.*\n.*MAIN tusk", await play(program, model, replaying, "MAIN tusk")
    )
    rules = {"CLAUDE.md": "Be grief.", "AGENTS.md": "Be grief."}
    assert "Be grief." in await play(program, model, replaying, changed=rules)
    in_subagent = await play(program, model, replaying, changed={"right.txt": "six"})
    assert re.search(r"a tool result.*\n +recorded: .*two.*\n +now: .*six", in_subagent)
