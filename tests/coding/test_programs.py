"""The real programs in a real sandbox, against a scripted model."""

import base64
import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from evalyard import AgentError
from evalyard.testing import ModelReply, ScriptedModel, ToolUse
from tests.coding.calc_mcp import reply_to
from tests.coding.harness import calls, conversation, of_type
from tests.coding.programs import (
    BILL,
    BUB,
    CLAUDE,
    CODEX,
    KEY,
    buckets,
    each_program,
    installed,
    said,
    sandbox,
    script_call,
    shell,
)
from tests.coding.tour import tour

pytestmark = pytest.mark.usefixtures("offline")


@each_program
async def test_skills_and_servers_are_set_up_and_hidden_requests_are_counted(program):
    turn, model = await tour(program)

    assert turn.events_complete
    assert buckets(turn.usage) == buckets(model.billed)
    assert any("Say ahoy." in json.dumps(request.body) for request in model.requests)
    assert ("load_skill", "completed") in calls(turn)
    assert program is BUB or ("mcp__calc__add", "completed") in calls(turn)


@each_program
async def test_the_experiment_s_settings_reach_the_model_and_outrank_the_workspace_s(program):
    elsewhere = {"model": "other", "env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}}
    workspace = {
        "CLAUDE.md": "HOUSE-RULES",
        "AGENTS.md": "HOUSE-RULES",
        ".claude/settings.json": json.dumps(elsewhere),
        ".codex/config.toml": 'model = "other"\nmodel_reasoning_effort = "high"\n',
        ".env": "BUB_MAX_STEPS=1",
    }
    attachment = {"filename": "../a.txt", "mime_type": "text/plain"}
    attachment["data_base64"] = base64.b64encode(b"ATTACHED").decode()
    name = {CLAUDE: "claude-opus-4-6", BUB: "my-model"}.get(program, program.model)

    def script(request):
        path = said(request).rpartition("(text/plain): ")[2].split()[0]
        return "Read it." if request.tool_results else shell(request, f"cat {path}")

    with ScriptedModel(script, usage=BILL) as model:
        agent = program.agent(model)
        async with conversation(agent, model=name, reasoning_effort="low") as chat:
            await chat.ctx.sandbox.write_files(workspace)
            turn = await chat.send("Read this.", files=[attachment])
            spans = await chat.trace.collect(of_type(turn, "action.called"))

    request = model.requests[-1]
    assert (turn.status, request.model) == ("completed", name)
    assert 'effort": "low"' in json.dumps(request.body)
    assert KEY in str(request.headers)
    assert "HOUSE-RULES" in json.dumps(request.body)
    assert "ATTACHED" in request.tool_results[0]
    assert buckets(turn.usage) == buckets(model.billed)
    kinds = [span.kind for span in spans]
    assert (kinds.count("turn"), kinds.count("model")) == (1, 2)
    [call] = of_type(turn, "action.called")
    assert ("tool", call.call_id, 0) in [(span.kind, span.call_id, span.turn) for span in spans]


@pytest.mark.parametrize("program", [CLAUDE.param, BUB.param])
async def test_running_out_of_turns_is_the_agent_s_own_failure(program):
    with ScriptedModel(lambda request: shell(request, "true")) as model:
        async with conversation(program.agent(model, max_turns=2), model=program.model) as chat:
            turn = await chat.send("Go on for ever.")

    assert (turn.status, len(model.requests)) == ("failed", 2)
    assert "max_" in of_type(turn, "error")[-1].message


@pytest.mark.parametrize("program", [CLAUDE.param, CODEX.param])
async def test_an_endpoint_that_is_down_is_worth_another_try(program, monkeypatch):
    monkeypatch.setattr("evalyard.gateway.live.RETRY_WAITS", ())
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        endpoint = SimpleNamespace(url=f"http://127.0.0.1:{closed.getsockname()[1]}")
        async with conversation(program.agent(endpoint), model=program.model) as chat:
            with pytest.raises(AgentError):
                await chat.send("Hello?")
    assert "gave no answer" in str(chat.ctx.gateway.failure)
    assert chat.ctx.gateway.failure.retryable


@contextmanager
def calculator_behind(token):
    """The URL of an MCP server that wants this token."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            allowed = self.headers["authorization"] == token
            body = reply_to(request).encode() if allowed else b""
            self.send_response(200 if body else 202 if allowed else 403)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/mcp"
        finally:
            server.shutdown()


@pytest.mark.parametrize("program", [CLAUDE.param, CODEX.param])
async def test_an_mcp_service_is_used_and_one_that_refuses_is_an_error(program):
    add = (script_call if program is CODEX else ToolUse)("mcp__calc__add", {"a": 1, "b": 2})

    async def turn_with(token):
        servers = {"calc": {"url": url, "headers": {"Authorization": token}}}
        with ScriptedModel([add, "Three."]) as model:
            agent = program.agent(model, mcp_servers=servers)
            async with conversation(agent, sandbox(network=True), model=program.model) as chat:
                return await chat.send("Add.")

    with calculator_behind("Bearer right") as url:
        assert calls(await turn_with("Bearer right")) == [("mcp__calc__add", "completed")]
        with pytest.raises(AgentError, match=r"MCP server.*calc"):
            await turn_with("Bearer wrong")


@installed("codex")
async def test_codex_reports_calls_that_never_started_and_commands_left_running():
    bad_patch = "*** Begin Patch\n*** Update File: absent.txt\n@@\n-a\n+b\n*** End Patch\n"
    server = {"cmd": "sleep 100", "yield_time_ms": 250}
    steps = [
        ModelReply(calls=[ToolUse("apply_patch", bad_patch)], thinking="Patch first."),
        ToolUse("exec_command", server),
        "One.",
        "Two.",
        "Three.",
    ]
    with ScriptedModel(steps) as model:
        agent = CODEX.agent(model, skills=["tests/coding/greet"])
        async with conversation(agent, model="gpt-5.5") as chat:
            first, second = await chat.send("FIRST"), await chat.send("Use $greet.")
            chat.ctx = chat.ctx.for_new_session()
            apart = await chat.send("Who are you?")

    assert calls(first) == [("file_edit", "failed"), ("shell", "pending")]
    assert [it.text for it in of_type(first, "thinking")] == ["Patch first."]
    assert calls(second) == [("load_skill", "completed")]
    assert [turn.usage.requests for turn in (first, second, apart)] == [3, 1, 1]
    assert all(turn.events_complete for turn in (first, second, apart))
    assert "FIRST" not in said(model.requests[-1])


@installed("codex")
async def test_a_script_that_fails_is_a_failed_action_of_codex():
    with ScriptedModel([script_call("no_such_tool", {}), "Oh."]) as model:
        async with conversation(CODEX.agent(model), model=CODEX.model) as chat:
            assert calls(await chat.send("Go.")) == [("exec", "failed")]
