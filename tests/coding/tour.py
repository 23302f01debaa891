"""A turn in which a real program loads a skill, calls an MCP tool, delegates and compacts.

`python -m tests.coding.tour` records it again into transcripts/.
"""

import asyncio
import json
import os
import re
import threading
from pathlib import Path
from unittest.mock import patch

from evalyard.adapters.coding import bub, claude_code, codex
from evalyard.testing import HttpError, ModelReply, ScriptedModel, ToolUse
from tests.coding.harness import conversation
from tests.coding.network import only_loopback
from tests.coding.programs import BILL, BUB, CLAUDE, CODEX, KEY, MCP_SERVERS, script_call, shell

TRANSCRIPTS = Path(__file__).with_name("transcripts")
TOO_LONG = HttpError(400, "prompt is too long: 210000 tokens > 200000 maximum")
_HUGE = BILL.model_copy(update={"input_tokens": 250_000})
_VENDOR_PROSE = re.compile(r"\s*<|You are |This session is |Another language model ")
_SUM = {"a": 1, "b": 2}
_TASK = {"description": "look", "prompt": "SUBTASK", "subagent_type": "general-purpose"}
STEPS = {
    CLAUDE: [
        ToolUse("Skill", {"skill": "greet"}),
        ToolUse("mcp__calc__add", _SUM),
        ToolUse("Agent", _TASK | {"run_in_background": False}),
        TOO_LONG,
        "<summary>MAIN so far.</summary>",
        "Ahoy.",
    ],
    CODEX: [
        script_call("exec_command", {"cmd": "cat ~/.agents/skills/greet/SKILL.md"}),
        script_call("mcp__calc__add", _SUM),
        ToolUse("spawn_agent", {"task_name": "look", "message": "SUBTASK", "fork_turns": "none"}),
        ModelReply(calls=[ToolUse("wait_agent", {"timeout_ms": 60_000})], usage=_HUGE),
        "MAIN so far.",
        "Ahoy.",
    ],
    BUB: [
        ToolUse("skill", {"name": "greet"}),
        ToolUse("subagent", {"prompt": "SUBTASK"}),
        TOO_LONG,
        "Ahoy.",
    ],
}


async def tour(program):
    """The turn, and the model that played it."""
    steps = iter(STEPS[program])

    waited_for = threading.Event()

    def script(request):
        if "MAIN" in json.dumps(request.body):
            if isinstance(step := next(steps), ModelReply):
                waited_for.set()
            return step
        if program is CODEX:  # Its subagent runs alongside, and must not end before the wait.
            waited_for.wait(60)
        return "Found it." if request.tool_results else shell(request, "echo from the subagent")

    options = {"skills": [Path(__file__).with_name("greet")]}
    if program is not BUB:
        options["mcp_servers"] = MCP_SERVERS
    with ScriptedModel(script, usage=BILL) as model:
        async with conversation(program.agent(model, **options), model=program.model) as chat:
            return await chat.send("MAIN: show what you can do."), model


def shortened(value):
    """The vendors' prompts and tool lists are most of a transcript, and none of its meaning."""
    if isinstance(value, dict):
        bulky = ("tools", "replacement_history", "state", "slash_commands", "metadata")
        return {key: shortened(item) for key, item in value.items() if key not in bulky}
    if isinstance(value, list):
        return [shortened(item) for item in value]
    if isinstance(value, str) and _VENDOR_PROSE.match(value):
        return f"{value[:24]}..."
    return value[:160] if isinstance(value, str) else value


def save(name, lines):
    kept = (shortened(json.loads(line)) for line in lines if line)
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in kept)
    (TRANSCRIPTS / f"{name}.jsonl").write_text(text)


def record():
    os.environ["DUMMY_KEY"] = KEY
    for old in TRANSCRIPTS.glob("*.jsonl"):
        old.unlink()
    parsers = {CLAUDE: (claude_code, "parse_claude_code"), CODEX: (codex, "parse_codex")}
    for program, (module, name) in (parsers | {BUB: (bub, "parse_bub")}).items():
        with only_loopback(), patch.object(module, name, wraps=getattr(module, name)) as parse:
            asyncio.run(tour(program))
        stdout, *rollouts = parse.call_args.args
        save(program.command, stdout.split("\n"))
        for thread, lines in dict(*rollouts).items():
            save(f"codex-{thread}", lines)


if __name__ == "__main__":
    record()
