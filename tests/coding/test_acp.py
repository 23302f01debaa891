"""`acp_agent` on the real Gemini CLI, and its parser."""

import asyncio
import json

import pytest

from evalyard import AgentError
from evalyard.adapters import acp_agent
from evalyard.adapters.coding.acp_parser import AcpTranscript, prompt_usage
from evalyard.testing import HttpError, ScriptedModel, ToolUse
from tests.coding.harness import calls, conversation, of_type
from tests.coding.programs import (
    BILL,
    KEY,
    MCP_SERVERS,
    buckets,
    installed,
    said,
    shell,
    write,
)
from tests.support import needs

MODEL = "gemini-2.5-flash"
SETTINGS = {"privacy": {"usageStatisticsEnabled": False}}


@pytest.fixture
def gemini(offline, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    return lambda model, **options: acp_agent(
        ["gemini", "--acp"],
        api_key_env="GEMINI_API_KEY",
        env={"GOOGLE_GEMINI_BASE_URL": model.url, "GEMINI_CLI_TRUST_WORKSPACE": "true"},
        files={".gemini/settings.json": json.dumps(SETTINGS)},
        **options,
    )


def answering(turn, option_id):
    [asked] = of_type(turn, "input.requested")
    return {"responses": [{"request_id": asked.request.id, "option_id": option_id}]}


@installed("gemini")
@needs("node")
async def test_a_request_for_permission_is_a_waiting_turn(gemini):
    steps = [
        lambda request: write(request, "hello.txt", "hello"),
        lambda request: shell(request, "rm hello.txt"),
        lambda request: "I left it alone.",
        lambda request: shell(request, "touch unwanted"),
        lambda request: f"You said FIRST: {'FIRST' in said(request)}",
        lambda request: HttpError(401, "API key not valid"),
    ]
    with ScriptedModel(lambda request: steps.pop(0)(request), usage=BILL) as model:
        async with conversation(gemini(model), model=MODEL) as chat:
            exists = chat.ctx.sandbox.file_exists
            asking = await chat.send("FIRST")
            [asked] = of_type(asking, "input.requested")
            assert (asking.status, calls(asking)) == ("waiting", [("file_edit", "pending")])
            assert asked.request.input == {"path": "/workspace/hello.txt"}
            assert not await exists("hello.txt")

            allowed = await chat.send("", **answering(asking, "proceed_once"))
            [asked] = of_type(allowed, "input.requested")
            assert (allowed.status, of_type(allowed, "action.result")[0].status) == (
                "waiting",
                "completed",
            )
            assert (asked.request.action, asked.request.input) == (
                "shell",
                {"command": "rm hello.txt"},
            )

            refused = await chat.send("", **answering(allowed, "cancel"))
            assert (refused.status, refused.events_complete) == ("completed", True)
            assert [it.status for it in of_type(refused, "action.result")] == ["rejected"]
            assert of_type(refused, "message")[-1].text == "I left it alone."
            assert buckets(refused.usage)[:3] == buckets(model.billed)[:3]
            assert await exists("hello.txt")

            assert (await chat.send("Again.")).status == "waiting"
            instead = await chat.send("Never mind. What did I say?")
            assert of_type(instead, "message")[-1].text == "You said FIRST: True"
            assert not await exists("unwanted")

            with pytest.raises(AgentError, match="API key not valid") as raised:
                await chat.send("More.")
    assert not raised.value.retryable
    assert MODEL in model.requests[0].path


@installed("gemini")
@needs("node")
async def test_allowing_everything_and_being_cancelled(gemini):
    def script(request):
        if not request.tool_results:
            [add] = [name for name in request.tools if name.endswith("add")]
            return ToolUse(add, {"a": 1, "b": 2})
        return shell(request, "touch started; sleep 100")

    with ScriptedModel(script) as model:
        agent = gemini(model, permissions="allow", mcp_servers=MCP_SERVERS)
        async with conversation(agent, model=MODEL) as chat:
            sending = asyncio.create_task(chat.send("Go."))
            while not (await chat.ctx.sandbox.file_exists("started") or sending.done()):
                await asyncio.sleep(0.1)
            sending.cancel()
            with pytest.raises(asyncio.CancelledError):
                await sending
            await agent.teardown(chat.ctx)
            left = await chat.ctx.sandbox.run_shell("grep -al 'gemin[i]\\|^sleep' /proc/*/cmdline")

    kept = chat.ctx.take_kept()
    assert [name for name, _ in calls(kept)][1:] == ["shell"]
    assert of_type(kept, "action.result")[0].output == "It is 3."
    assert (kept.events_complete, left.stdout) == (False, "")


@pytest.mark.parametrize(
    ("argv", "says"),
    [(["no-such-program"], "no-such-program"), (["sh", "-c", "echo bad flag >&2"], "bad flag")],
)
@needs("bwrap")
async def test_a_program_that_does_not_speak_the_protocol_is_named(argv, says):
    async with conversation(acp_agent(argv)) as chat:
        with pytest.raises(AgentError, match=f"exited before it answered initialize.*{says}"):
            await chat.send("Hello?")


def update(kind, /, **fields):
    params = {"sessionId": "s", "update": {"sessionUpdate": kind, **fields}}
    return json.dumps({"jsonrpc": "2.0", "method": "session/update", "params": params})


def test_pieces_are_joined_and_an_unknown_update_costs_only_completeness():
    lines = [
        *(update("agent_thought_chunk", content={"type": "text", "text": it}) for it in "hm"),
        update("tool_call", toolCallId="1", title="grep", kind="search", rawInput={}),
        update("from_the_future"),
        update("tool_call_update", toolCallId="1", title="TODO", rawInput={"pattern": "TODO"}),
        update("tool_call_update", toolCallId="1", status="failed", rawOutput={"error": "no"}),
        update("compaction_update", compactionId="c", status="completed"),
        *(update("agent_message_chunk", content={"type": "text", "text": it}) for it in "no"),
    ]
    (thinking, call, result, compaction, message), understood = AcpTranscript().take(lines)

    assert (thinking.text, compaction.type, message.text) == ("hm", "compaction", "no")
    assert (call.name, call.tool, call.input) == ("grep", "grep", {"pattern": "TODO"})
    assert (result.status, result.output, understood) == ("failed", {"error": "no"}, False)


@pytest.mark.parametrize(
    ("program", "input", "output", "total"),
    [("by-the-book", 1100, 20, 1120), ("gemini-cli", 1100, 15, 1115), ("disjoint", 100, 15, 1120)],
)
def test_each_way_of_counting_gives_the_same_buckets(program, input, output, total):
    counts = {"inputTokens": input, "outputTokens": output, "totalTokens": total}
    usage = prompt_usage(counts | {"cachedReadTokens": 1000, "thoughtTokens": 5}, None, program)
    assert buckets(usage) == [100, 20, 1000, None]
