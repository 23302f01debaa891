import json

import httpx
import pytest

from evalyard import AgentContext, AgentError, Turn, TurnInput, Usage
from evalyard.testing import HttpError, ModelReply, ScriptedModel, ToolUse, scripted_agent

ASKED = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}


def test_it_bills_answers_and_not_refusals():
    own = ModelReply("b", usage=Usage(input_tokens=1, output_tokens=2))
    with (
        ScriptedModel(["a", HttpError(429), own]) as model,
        httpx.Client(base_url=model.url) as http,
    ):
        codes = [http.post("/v1/chat/completions", json=ASKED).status_code for _ in range(4)]
        assert http.post("/v1/embeddings", json={}).status_code == 404
        assert http.post("/v1/messages", content="{").status_code == 400
    assert codes == [200, 429, 200, 400]
    assert (model.billed.input_tokens, model.billed.output_tokens) == (101, 22)
    assert (model.billed.requests, len(model.requests)) == (2, 4)


def test_a_fault_in_the_script_is_raised_when_the_block_ends():
    with pytest.raises(TypeError, match="not None"), ScriptedModel(lambda request: None) as model:
        httpx.post(f"{model.url}/messages", json=ASKED)


def test_a_stopped_model_drops_its_open_connections():
    with httpx.Client() as http:
        with ScriptedModel(lambda request: "Hi") as model:
            http.post(f"{model.url}/messages", json=ASKED).raise_for_status()
        with pytest.raises(httpx.TransportError):
            http.post(f"{model.url}/messages", json=ASKED)


def test_it_calls_custom_tools_that_come_in_a_chunked_input_item():
    tools = [{"type": "namespace", "name": "files", "tools": [{"type": "custom", "name": "patch"}]}]
    body = json.dumps({"input": [{"type": "additional_tools", "tools": tools}]}).encode()
    with ScriptedModel([ToolUse("patch", "+hello")]) as model:
        response = httpx.post(f"{model.url}/responses", content=iter([body[:9], body[9:]]))
    [item] = response.json()["output"]
    assert (item["type"], item["namespace"], item["input"]) == (
        "custom_tool_call",
        "files",
        "+hello",
    )
    assert list(model.requests[0].tools) == ["patch"]


async def test_a_scripted_agent_follows_its_list_in_each_session():
    agent = scripted_agent(["one", Turn(status="failed"), KeyError("mine")])
    ctx, hello = AgentContext(eval_id="a"), TurnInput(text="Hi")
    assert [await agent.send(hello, ctx) for _ in range(2)] == ["one", Turn(status="failed")]
    assert await agent.send(hello, ctx.for_new_session()) == "one"
    with pytest.raises(KeyError, match="mine"):
        await agent.send(hello, ctx)
    with pytest.raises(AgentError, match="no reply to turn 3"):
        await agent.send(hello, ctx)


async def test_a_scripted_agent_looks_up_the_text():
    agent, ctx = scripted_agent({"Hi": "Hello"}), AgentContext(eval_id="a")
    assert await agent.send(TurnInput(text="Hi"), ctx) == "Hello"
    with pytest.raises(AgentError, match="'Bye'"):
        await agent.send(TurnInput(text="Bye"), ctx)
