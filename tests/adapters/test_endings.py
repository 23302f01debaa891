"""How replies and tool calls end, on the real libraries: only a known good ending is completed."""

import asyncio
import json
from contextlib import contextmanager

import agents
import anthropic
import openai
import pydantic_ai
import pytest
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from evalyard import adapters
from evalyard.expect import includes
from evalyard.testing import ModelReply, ToolUse
from evalyard.testing.loopback import Loopback, Response
from tests.adapters.shop import gist
from tests.scoring.harness import attempt, result, tool, turn

ASKED = [{"role": "user", "content": "Hi"}]
REFUSAL = "I cannot help with that."


@contextmanager
def answering(body):
    """The options of a client whose every request gets this body."""
    response = Response(200, {"content-type": "application/json"}, json.dumps(body))
    server = Loopback(0, lambda *request: response)
    try:
        yield {"base_url": f"http://127.0.0.1:{server.server_port}", "api_key": "dummy"}
    finally:
        server.stop()


def completion(reason="stop", **message):
    choice = {"index": 0, "finish_reason": reason, "message": {"role": "assistant", **message}}
    return {"id": "c", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}


def response(status, part):
    item = {"type": "message", "id": "m", "role": "assistant", "status": status, "content": [part]}
    return {"id": "r", "created_at": 1, "model": "m", "status": status, "output": [item]}


def chat_turns(body):
    with answering(body) as client:
        reply = openai.OpenAI(**client).chat.completions.create(model="m", messages=ASKED)
        message = ChatOpenAI(model="m", use_responses_api=False, **client).invoke("Hi")
    return adapters.from_chat_completion(reply), adapters.from_langchain_messages([message])


def responses_turns(body):
    with answering(body) as client:
        reply = openai.OpenAI(**client).responses.create(model="m", input="Hi")
        message = ChatOpenAI(model="m", use_responses_api=True, **client).invoke("Hi")
    return adapters.from_responses(reply), adapters.from_langchain_messages([message])


@pytest.mark.parametrize(
    ("reason", "status"),
    [
        *[(good, "completed") for good in ("stop", "STOP", "eos", "stopstop", None)],
        *[(bad, "failed") for bad in ("MALFORMED_FUNCTION_CALL", "RECITATION", "new_word")],
        ("PROHIBITED_CONTENT", "failed"),
    ],
)
def test_only_a_known_stop_reason_completes(reason, status):
    steps = [{"content": [{"type": "text", "text": "Hi"}], "finishReason": reason}]
    turns = [*chat_turns(completion(reason, content="Hi")), adapters.from_ai_sdk(steps)]
    assert [one.status for one in turns] == [status] * 3


def test_a_reason_that_a_router_or_another_provider_keeps_elsewhere():
    body = completion(content="")
    body["choices"][0]["native_finish_reason"] = "MALFORMED_FUNCTION_CALL"
    assert adapters.from_chat_completion(body).status == "failed"
    for metadata in ({"stopReason": "guardrail_intervened"}, {"done_reason": "length"}):
        message = AIMessage("Hi", response_metadata=metadata)
        assert adapters.from_langchain_messages([message]).status == "failed"


@pytest.mark.parametrize("reason", ["schema_enforcement_failed", "refusal", "server_timeout"])
def test_anthropics_bad_endings(reason):
    with answering({"role": "assistant", "content": [], "stop_reason": reason}) as client:
        reply = anthropic.Anthropic(**client).messages.create(
            model="m", messages=ASKED, max_tokens=9
        )
    ended = {"type": "result", "subtype": "success", "stop_reason": reason}
    for one in adapters.from_anthropic_message(reply), adapters.from_claude_sdk_messages([ended]):
        assert one.status == "failed" and reason in one.events[-1].message


def test_an_incomplete_response_fails():
    body = response("incomplete", {"type": "output_text", "text": "It is", "annotations": []})
    body["incomplete_details"] = {"reason": "max_output_tokens"}
    for one in responses_turns(body):
        assert one.status == "failed" and "max_output_tokens" in one.events[-1].message


def test_a_refusal_is_the_reply_and_an_error_event():
    refusing = response("completed", {"type": "refusal", "refusal": REFUSAL})
    for one in *chat_turns(completion(content=None, refusal=REFUSAL)), *responses_turns(refusing):
        assert gist(one) == [REFUSAL, ("error",)]


@pytest.mark.parametrize(
    ("text", "events"),
    [
        ("<think>Paris? No.</think>Lyon", [("thinks", "Paris? No."), "Lyon"]),
        ("Paris? No.\n</think>\n\nLyon", [("thinks", "Paris? No."), "Lyon"]),
        ("\n<think>\n\n</think>\n\nLyon", ["Lyon"]),
        ("<think>Paris? Or", [("thinks", "Paris? Or")]),
        ("[THINK]Paris?[/THINK]Lyon", [("thinks", "Paris?"), "Lyon"]),
        ("Close it with `</think>`.", None),
        ('Split on "</think>" first.', None),
        ("It writes <think>this</think> first.", None),
    ],
)
def test_thinking_tags_are_not_the_reply(text, events):
    for one in chat_turns(completion(content=text)):
        assert gist(one) == (events or [text])


async def test_chat_agent_does_not_pass_on_its_thoughts(serve):
    async def test(t):
        await t.send("Where?")
        t.check(t.reply, includes("Paris"))

    model = serve(["<think>Paris? No.</think>Lyon"])
    assert (await attempt(test, adapters.chat_agent(model.url, model="m"))).outcome == "failed"


@pytest.mark.parametrize("named", [{"name": "w"}, {}])
async def test_calls_without_ids_pair_first_in_first_out(named):
    calls = [{"function": {"name": "w", "arguments": city}} for city in ("Oslo", "Rome")]
    replies = [{"role": "tool", "content": text, **named} for text in ("cold", "warm")]
    batch = adapters.from_chat_messages([{"role": "assistant", "tool_calls": calls}, *replies])
    retry = turn(tool("w", "Bern", "pending", id="w"), result("w", output="mild"))
    seen = []

    async def test(t):
        for _ in range(3):
            seen.append([(one.input, one.output) for one in (await t.send("Hi")).tool_calls])

    await attempt(test, [batch, turn(tool("w", "Lost", "pending", id="w")), retry])
    assert seen == [[("Oslo", "cold"), ("Rome", "warm")], [("Lost", None)], [("Bern", "mild")]]


@pytest.mark.parametrize(("status", "events"), [("searching", []), ("new_word", [("w", "failed")])])
def test_only_a_known_tool_status_completes(status, events):
    call = {"type": "web_search_call", "id": "w", "status": status}
    assert gist(adapters.from_responses({"output": [call]}))[1:] == events


@pytest.mark.parametrize(("mark", "status"), [({}, "completed"), ({"is_error": True}, "failed")])
def test_a_chat_tool_message_can_be_marked_as_failed(mark, status):
    reply = {"role": "tool", "tool_call_id": "w", "content": "No such city."} | mark
    assert gist(adapters.from_chat_messages([reply])) == [("w", status)]


async def test_a_call_that_pydantic_ai_skips_stays_pending(serve):
    class Ticket(BaseModel):
        queue: str

    def refund() -> str:
        raise AssertionError("It is skipped.")

    done = [ToolUse("final_result", {"queue": "billing"}, id) for id in ("f1", "f2")]
    serve([ModelReply(calls=[*done, ToolUse("refund", {}, "r")])])
    output = pydantic_ai.ToolOutput(Ticket)
    agent = pydantic_ai.Agent(
        "openai:gpt-5.4-mini", tools=[refund], output_type=output, end_strategy="early"
    )
    assert gist(adapters.from_pydantic_ai(await agent.run("Hi"))) == [("r", "refund", {})]


async def test_openai_agents_tools_that_time_out_or_are_blocked(serve, monkeypatch):
    @agents.function_tool(timeout=0.01)
    async def slow() -> str:
        return await asyncio.Future()

    @agents.tool_input_guardrail
    def forbid(data):
        return agents.ToolGuardrailFunctionOutput.reject_content("Not allowed.")

    @agents.function_tool(tool_input_guardrails=[forbid])
    def refund() -> str:
        return "refunded"

    monkeypatch.setattr("agents.models.openai_provider._http_client", None)
    serve([ModelReply(calls=[ToolUse("slow", {}, "s"), ToolUse("refund", {}, "r")]), "Sorry."])
    agent = agents.Agent(name="helpdesk", model="gpt-5.4-mini", tools=[slow, refund])
    ran = await agents.Runner.run(agent, "Hi", run_config=agents.RunConfig(tracing_disabled=True))
    assert gist(adapters.from_openai_agents(ran))[2:4] == [("s", "failed"), ("r", "rejected")]
