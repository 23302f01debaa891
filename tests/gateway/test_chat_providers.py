"""`chat_agent` with providers that each have a rule of their own."""

import pytest

from evalyard import TurnInput
from evalyard.adapters import InputFile, chat_agent
from evalyard.testing import HttpError, ModelReply, ToolUse
from tests.adapters.shop import gist
from tests.gateway.kit import chat_stream, delta, provider

HELLO = TurnInput(text="Hi")
CALL = {"index": 0, "id": "c", "type": "function", "function": {"name": "track", "arguments": "{}"}}
DONE = chat_stream(delta(content="Done."))


def track() -> str:
    return "Friday"


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("gpt-5.6", "Function tools are not supported."),
        ("gpt-6-sol", "Function tools are not supported."),
        ("deployment", "Tools are not supported in /v1/chat/completions. Use /v1/responses."),
    ],
)
async def test_it_turns_to_responses_for_a_model_that_needs_them(serve, ctx, name, refusal, stream):
    steps = iter([ModelReply(calls=[ToolUse("track", id="c")], thinking="Hm"), "Done.", "Bye."])
    model = serve(lambda asked: HttpError(400, refusal) if "chat" in asked.path else next(steps))
    params = {"max_tokens": 9, "tool_choice": {"type": "function", "function": {"name": "track"}}}
    agent = chat_agent(model.url, tools=[track], system="Be brief.", params=params, stream=stream)
    ctx.model, ctx.reasoning_effort = name, "low"
    image = InputFile(mime_type="image/png", data_base64="AA==")
    turn = await agent.send(TurnInput(text="Hi", files=[image]), ctx)
    assert gist(turn)[-3:] == [("c", "track", {}), ("c", "completed"), "Done."]
    assert turn.usage.requests == 2
    await agent.send(HELLO, ctx)

    assert [asked.path for asked in model.requests] == ["/chat/completions", *["/responses"] * 3]
    body = model.requests[-1].body
    kinds = [item.get("type") or item["role"] for item in body["input"]]
    assert kinds == [
        *("system", "user", "reasoning", "function_call", "function_call_output", "message", "user")
    ]
    assert body["input"][1]["content"][1] == {"type": "input_image", "image_url": image.data_url}
    assert (body["reasoning"], body["max_output_tokens"]) == ({"effort": "low"}, 9)
    assert body["tool_choice"] == {"type": "function", "name": "track"}
    assert (body["tools"][0]["name"], body["store"]) == ("track", False)
    assert "stream_options" not in body


async def test_reasoning_details_and_signatures_go_back_as_they_came(ctx):
    text = {"type": "reasoning.text", "index": 0, "format": "google-gemini-v1"}
    sealed = {"type": "reasoning.encrypted", "index": 0, "id": "c", "data": "Zm9v"}
    signature = {"extra_content": {"google": {"thought_signature": "sig"}}}
    first = chat_stream(
        *(delta(reasoning_details=[text | {"text": part}]) for part in ("Let me ", "see.")),
        delta(tool_calls=[CALL], reasoning_details=[sealed]),
        delta(tool_calls=[{"index": 0, **signature}]),
        finish="tool_calls",
    )
    async with provider(first, DONE) as served:
        await chat_agent(served.url, tools=[track]).send(HELLO, ctx)
    sent = served.bodies[1]["messages"][1]
    assert sent["reasoning_details"] == [text | {"text": "Let me see."}, sealed]
    assert sent["tool_calls"][0]["extra_content"] == signature["extra_content"]


async def test_reasoning_content_goes_back_in_later_turns_too(ctx):
    first = chat_stream(delta(reasoning_content=""), delta(tool_calls=[CALL]), finish="tool_calls")
    second = chat_stream(delta(reasoning_content="So"), delta(content="Friday."))
    async with provider(first, second, DONE) as served:
        agent = chat_agent(served.url, tools=[track])
        for _ in range(2):
            await agent.send(HELLO, ctx)
    said = [one for one in served.bodies[2]["messages"] if one["role"] == "assistant"]
    assert [one["reasoning_content"] for one in said] == ["", "So"]


async def test_one_refusal_late_in_a_conversation_costs_nothing(serve, ctx):
    model = serve([*["Yes."] * 8, HttpError(429, retry_after=0.01), "Yes.", "Yes."])
    agent = chat_agent(model.url)
    for _ in range(10):
        assert gist(await agent.send(HELLO, ctx)) == ["Yes."]
    assert (model.billed.requests, len(ctx.gateway.calls)) == (10, 10)
