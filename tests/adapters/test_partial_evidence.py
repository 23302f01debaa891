"""A converter never makes a whole turn out of a part of one, or out of another SDK's messages."""

import pytest

from evalyard import adapters
from evalyard.runtime import secrets

CALL = {"id": "c", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
OPENAI = {"role": "assistant", "content": "Done.", "tool_calls": [CALL]}
TOOL_USE = {"type": "tool_use", "id": "c", "name": "refund", "input": {}}
SAID = {"role": "assistant", "content": "Done."}


def completion(**usage):
    return {"choices": [{"message": SAID}], "usage": usage}


def test_the_wrong_converter_does_not_drop_calls():
    with pytest.raises(TypeError, match="from_anthropic_message"):
        adapters.from_chat_messages([{"role": "assistant", "content": [TOOL_USE]}])
    with pytest.raises(TypeError, match="from_chat_messages"):
        adapters.from_anthropic_message(OPENAI)


def test_langchain_takes_messages_in_openais_form():
    call = adapters.from_langchain_messages([OPENAI]).events[-1]
    assert (call.name, call.input) == ("refund", {})


@pytest.mark.parametrize(
    "name", ["from_chat_messages", "from_langchain_messages", "from_pydantic_ai"]
)
def test_no_messages_are_no_evidence(name):
    assert getattr(adapters, name)([]).events_complete is False


def test_a_streamed_run_must_have_ended():
    with pytest.raises(TypeError, match="stream_events"):
        adapters.from_openai_agents({"new_items": [], "is_complete": False})


def test_the_usage_of_some_requests_is_not_the_turns():
    whole = completion(prompt_tokens=5, completion_tokens=1)
    assert adapters.from_chat_messages([OPENAI, whole]).usage is None
    usage = adapters.from_chat_messages([completion(prompt_tokens=5), whole]).usage
    assert (usage.input_tokens, usage.output_tokens) == (10, None)


def test_an_answer_that_was_cut_off_is_a_failed_turn():
    parts = [{"part_kind": "text", "content": "Do"}]
    gemini = {"type": "ai", "content": "Do", "response_metadata": {"finish_reason": "MAX_TOKENS"}}
    turns = [
        adapters.from_pydantic_ai(
            [{"kind": "response", "parts": parts, "finish_reason": "length"}]
        ),
        adapters.from_anthropic_message(SAID | {"stop_reason": "pause_turn"}),
        adapters.from_langchain_messages([gemini]),
    ]
    assert [turn.status for turn in turns] == ["failed"] * 3


def test_credentials_in_an_endpoints_address_are_masked(monkeypatch):
    monkeypatch.setattr(secrets, "_known", set())
    query = "api-version=2024-10-21-preview&api-key=in%2Bthe-query-123"
    adapters.chat_agent(f"http://me:the-long-password@127.0.0.1/v1?{query}").preflight(None)
    text = secrets.mask(f"the-long-password in+the-query-123 {query}")
    assert text == "[masked] [masked] api-version=2024-10-21-preview&api-key=[masked]"
