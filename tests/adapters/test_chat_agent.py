import base64
import json
import time
from email.utils import formatdate

import pytest

from evalyard import AgentError, TurnInput
from evalyard.adapters import InputFile, chat_agent
from evalyard.gateway.errors import retry_after_seconds
from evalyard.model.errors import UsageError
from evalyard.testing import HttpError, ModelReply, ToolUse
from evalyard.testing.loopback import Loopback, Response
from tests.adapters.shop import TRACK_TWO, assert_billed, gist

pytestmark = pytest.mark.usefixtures("quick_retries")
HELLO = TurnInput(text="Hi")


async def track_parcel(order: int) -> dict:
    """Finds a parcel."""
    return {"days": 14 // order}


def refund(order: int, reason: str = "late") -> str:
    return f"refunded {order!r}"


@pytest.mark.parametrize("stream", [True, False])
async def test_it_runs_tools_and_keeps_history(serve, ctx, stream):
    model = serve([TRACK_TWO, ToolUse("refund", {"order": "7"}, "c3"), "Done.", "Bye."])
    agent = chat_agent(
        f"{model.url}/v1/",
        api_key_env="OPENAI_API_KEY",
        system="Be brief.",
        tools=[track_parcel, refund],
        params={"temperature": 0},
        stream=stream,
    )
    ctx.reasoning_effort = "low"
    turn = await agent.send(HELLO, ctx)
    assert gist(turn)[3:] == [
        *[("c1", "completed"), ("c2", "failed")],
        *[("c3", "refund", {"order": "7"}), ("c3", "completed"), "Done."],
    ]
    assert_billed(turn, 3)
    assert gist(await agent.send(TurnInput(text="Thanks"), ctx)) == ["Bye."]

    last = model.requests[-1]
    assert last.messages[:2] == [("system", "Be brief."), ("user", "Hi")]
    assert last.messages[-2:] == [("assistant", "Done."), ("user", "Thanks")]
    assert last.tool_results[::2] == ['{"days": 2}', "refunded 7"]
    assert last.tool_results[1].startswith("ZeroDivisionError")
    assert last.tools["refund"]["required"] == ["order"]
    assert (last.path, last.body["temperature"]) == ("/v1/chat/completions", 0)
    assert last.body["reasoning_effort"] == "low"
    assert last.headers["authorization"] == "Bearer dummy-key-for-the-scripted-model"


async def test_no_key_is_sent_unless_it_is_named(serve, ctx):
    model = serve([HttpError(401)])
    with pytest.raises(AgentError, match=r"401.*api_key_env"):
        await chat_agent(model.url).send(HELLO, ctx)
    assert "authorization" not in model.requests[0].headers
    with pytest.raises(UsageError, match="NO_SUCH_KEY is not set"):
        chat_agent(model.url, api_key_env="NO_SUCH_KEY").preflight(None)


async def test_bad_calls_go_back_to_the_model_and_the_loop_is_bounded(serve, ctx):
    calls = [ToolUse("nope"), ToolUse("refund", "{"), ToolUse("refund", {"order": "many"})]
    model = serve(lambda request: ModelReply(calls=calls))
    turn = await chat_agent(model.url, tools=[refund], max_steps=2).send(HELLO, ctx)
    assert [event.status for event in turn.events if event.type == "action.result"] == [
        "failed"
    ] * 6
    assert (turn.status, len(model.requests)) == ("failed", 2)
    assert "max_steps=2" in turn.events[-1].message


async def test_files_become_content_parts(serve, ctx):
    model = serve(["Seen."])
    data = base64.b64encode("café".encode()).decode()
    kinds = ["image/png", "text/csv", "application/pdf", "audio/mpeg"]
    files = [InputFile(filename="a", mime_type=kind, data_base64=data) for kind in kinds]
    await chat_agent(model.url).send(TurnInput(text="Look", files=files), ctx)
    assert model.requests[0].body["messages"][0]["content"] == [
        {"type": "text", "text": "Look"},
        {"type": "image_url", "image_url": {"url": files[0].data_url}},
        {"type": "text", "text": "a:\ncafé"},
        {"type": "file", "file": {"filename": "a", "file_data": files[2].data_url}},
        {"type": "input_audio", "input_audio": {"data": data, "format": "mp3"}},
    ]


@pytest.mark.parametrize(
    ("step", "message", "retryable", "wait"),
    [
        (HttpError(429, retry_after=7000), "429", True, 7000),
        (HttpError(503), "503", True, None),
        (HttpError(400, "Too long"), "Too long", False, None),
        (ModelReply("Half an ans", cut=True), r"before its \[DONE\]", True, None),
    ],
)
async def test_trouble_is_raised_and_what_came_before_is_kept(
    serve, ctx, step, message, retryable, wait
):
    model = serve([ToolUse("refund", {"order": 1}, "c"), *[step] * 7])
    with pytest.raises(AgentError, match=message) as raised:
        await chat_agent(model.url, tools=[refund]).send(HELLO, ctx)
    assert (raised.value.retryable, raised.value.retry_after) == (retryable, wait)
    assert gist(ctx.take_kept()) == [("c", "refund", {"order": 1}), ("c", "completed")]
    assert ctx.session.history().get() == []


async def answered_with(ctx, body, kind="text/event-stream"):
    server = Loopback(0, lambda *request: Response(200, {"content-type": kind}, body))
    try:
        url = f"http://127.0.0.1:{server.server_port}"
        return await chat_agent(url, max_steps=1).send(HELLO, ctx)
    finally:
        server.stop()


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        ("<html>Sign in</html>", "text/html", "no whole chat completion.*Sign in"),
        ('{"choices": []}', "application/json", "no whole chat completion"),
        ("data: [DONE]\n\n", "text/event-stream", "it has no choices"),
        ('data: {"error": {"message": "Busy"}}\n\ndata: [DONE]\n\n', "text/event-stream", "Busy"),
    ],
)
async def test_a_200_that_is_no_answer_is_an_error(ctx, body, kind, message):
    with pytest.raises(AgentError, match=message):
        await answered_with(ctx, body, kind)


async def test_streams_as_other_servers_write_them(ctx):
    calls = [{"id": id, "function": {"name": "f", "arguments": "{}"}} for id in "ab"]
    deltas = [{"content": "a\u2028b"}, *({"tool_calls": [call]} for call in calls)]
    chunks = [json.dumps({"choices": [{"delta": delta}]}, ensure_ascii=False) for delta in deltas]
    body = ": ping\r\n\r\n" + "".join(f"data:{chunk}\r\n\r\n" for chunk in [*chunks, "[DONE]"])
    assert gist(await answered_with(ctx, body))[:3] == ["a\u2028b", ("a", "f", {}), ("b", "f", {})]


async def test_a_dead_endpoint_is_named_without_its_password(serve, ctx):
    server = Loopback(0, print)
    server.stop()
    agent = chat_agent(f"http://me:hunter2@127.0.0.1:{server.server_port}")
    with pytest.raises(AgentError, match="gave no answer") as raised:
        await agent.send(HELLO, ctx)
    assert raised.value.retryable
    assert "hunter2" not in f"{raised.value} {agent.options}"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base_url": "localhost:8000"}, "base_url"),
        ({"tools": [lambda: 1]}, "not a named function"),
        ({"tools": [refund, refund]}, "two tools are named 'refund'"),
        ({"max_steps": 0}, "max_steps"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        chat_agent(**{"base_url": "http://127.0.0.1:1", **options})


def test_retry_after_is_seconds_or_a_date():
    assert 3000 < retry_after_seconds(formatdate(time.time() + 3600, usegmt=True)) <= 3600
    assert [retry_after_seconds(text) for text in ("1.5", "-1", "soon", "inf")] == [
        1.5,
        0,
        None,
        None,
    ]
