"""The converters for OpenAI's and Anthropic's own SDKs, on objects and on their dicts."""

import anthropic
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from evalyard import adapters
from evalyard.adapters import (
    from_anthropic_message,
    from_chat_completion,
    from_chat_messages,
    from_responses,
)
from evalyard.testing import ModelReply, ToolUse
from tests.adapters.shop import assert_billed, gist

ASKED = [{"role": "user", "content": "Hi"}]
REPLY = ModelReply("On it.", [ToolUse("track", {"order": 7}, "c1")], thinking="Hmm.")
MODEL = "gpt-5.4-mini"


def chat(stream):
    api = openai.OpenAI().chat.completions
    if not stream:
        return api.create(model=MODEL, messages=ASKED)
    with api.stream(model=MODEL, messages=ASKED, stream_options={"include_usage": True}) as events:
        return events.get_final_completion()


def responses(stream):
    api = openai.OpenAI().responses
    if not stream:
        return api.create(model=MODEL, input="Hi")
    with api.stream(model=MODEL, input="Hi") as events:
        return events.get_final_response()


def messages(stream):
    api = anthropic.Anthropic().messages
    if not stream:
        return api.create(model=MODEL, messages=ASKED, max_tokens=99)
    with api.stream(model=MODEL, messages=ASKED, max_tokens=99) as events:
        return events.get_final_message()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("ask", "convert"),
    [(chat, from_chat_completion), (responses, from_responses), (messages, from_anthropic_message)],
)
def test_every_protocol_gives_the_same_turn(serve, ask, convert, stream):
    model = serve([REPLY])
    result = ask(stream)
    turn = convert(result)
    assert gist(turn) == [("thinks", "Hmm."), "On it.", ("c1", "track", {"order": 7})]
    assert_billed(turn, 1)
    assert convert(result.model_dump(warnings=False)) == turn
    assert model.requests[0].text == "Hi"


@pytest.mark.parametrize(
    ("ask", "convert"), [(chat, from_chat_completion), (responses, from_responses)]
)
def test_unparsable_arguments_stay_a_string(serve, ask, convert):
    serve([ToolUse("track", '{"order": ', "c1")])
    assert gist(convert(ask(False))) == [("c1", "track", '{"order": ')]


def test_structured_output_is_the_turns_data(serve):
    class Ticket(BaseModel):
        queue: str

    serve(lambda request: '{"queue": "billing"}')
    client = openai.OpenAI()
    completion = client.chat.completions.parse(model=MODEL, messages=ASKED, response_format=Ticket)
    response = client.responses.parse(model=MODEL, input="Hi", text_format=Ticket)
    assert from_chat_completion(completion).data == {"queue": "billing"}
    assert from_responses(response).data == {"queue": "billing"}


def test_tool_output_and_user_text_are_never_assistant_messages():
    call = {"id": "c1", "function": {"name": "track", "arguments": ""}}
    turn = from_chat_messages(
        [
            {"role": "system", "content": "Be brief."},
            *ASKED,
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c1", "content": [{"type": "text", "text": "late"}]},
            {"role": "assistant", "content": None, "refusal": "I cannot."},
        ]
    )
    assert gist(turn) == [("c1", "track", {}), ("c1", "completed"), "I cannot.", ("error",)]
    assert (turn.events[1].output, turn.usage, turn.events_complete) == ("late", None, True)


def test_hosted_tools_of_responses_are_actions_and_an_mcp_approval_waits():
    output = [
        {"type": "web_search_call", "id": "w", "status": "completed", "action": {"query": "x"}},
        {"type": "mcp_call", "id": "m", "name": "find", "arguments": "{}", "error": "down"},
        {"type": "mcp_approval_request", "id": "r", "name": "pay", "arguments": '{"usd": 5}'},
    ]
    turn = from_responses({"status": "completed", "output": output})
    assert gist(turn) == [
        *[("w", "web_search", {"query": "x"}), ("w", "completed")],
        *[("m", "find", {}), ("m", "failed"), ("asks", "pay", {"usd": 5})],
    ]
    assert turn.status == "waiting"


def test_anthropics_server_tools_and_cited_text():
    error = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
    content = [
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "x"}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": error},
        *({"type": "text", "text": text} for text in ("It is ", "Friday", ".")),
    ]
    turn = from_anthropic_message({"role": "assistant", "content": content})
    assert gist(turn) == [("s", "web_search", {"query": "x"}), ("s", "failed"), "It is Friday."]


@pytest.mark.parametrize(
    ("convert", "result"),
    [
        (from_chat_completion, {"choices": [{"message": {}, "finish_reason": "length"}]}),
        (from_responses, {"output": [], "status": "incomplete"}),
        (from_anthropic_message, {"content": [], "stop_reason": "max_tokens"}),
    ],
)
def test_an_answer_that_was_cut_off_is_a_failed_turn(convert, result):
    turn = convert(result)
    assert (turn.status, gist(turn)) == ("failed", [("error",)])


@pytest.mark.parametrize("name", [name for name in adapters.__all__ if name.startswith("from_")])
def test_the_wrong_object_is_never_an_empty_turn(name):
    with pytest.raises(Exception, match=r"Expected .* has no|without a result"):
        getattr(adapters, name)({"error": {"message": "Bad key"}})


def test_usage_is_unknown_when_one_request_reported_none():
    answer = {"choices": [{"message": {"content": "Hi"}}]}
    billed = answer | {"usage": {"prompt_tokens": 5, "completion_tokens": 1, "cost": 0.25}}
    assert from_chat_messages([billed, billed]).usage.cost_usd == 0.5
    assert from_chat_messages([billed, answer]).usage is None


@given(*[st.integers(1, 10**7)] * 3)
def test_buckets_add_up_to_the_prompt(fresh, read, written):
    details = {"cached_tokens": read, "cache_write_tokens": written}
    counts = {"prompt_tokens": fresh + read + written, "prompt_tokens_details": details}
    usage = from_chat_completion({"choices": [{"message": {}}], "usage": counts}).usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens) == (
        fresh,
        read,
        written,
    )
