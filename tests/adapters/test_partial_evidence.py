"""A converter never makes a whole turn out of a part of one, or out of another SDK's messages."""

import pytest

from evalyard import adapters, define_config
from evalyard.model.errors import UsageError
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


@pytest.mark.parametrize(
    "part", [{"type": "tool-call", "toolName": "refund"}, {"toolUse": {"name": "refund"}}]
)
def test_a_call_in_a_third_form_is_not_dropped(part):
    message = {"role": "assistant", "content": [{"type": "text", "text": "Done."}, part]}
    with pytest.raises(TypeError, match="another form"):
        adapters.from_chat_messages([message])
    with pytest.raises(TypeError, match="another form"):
        adapters.from_anthropic_message(message)


def test_a_message_with_an_unknown_role_is_not_dropped():
    with pytest.raises(TypeError, match="'model'"):
        adapters.from_chat_messages([{"role": "model", "parts": [{"functionCall": {}}]}, SAID])


def test_calls_without_ids_pair_by_name():
    asks = {"role": "assistant", "tool_calls": [{"function": {"name": "rm", "arguments": {}}}]}
    turn = adapters.from_chat_messages([asks, {"role": "tool", "tool_name": "rm", "content": ""}])
    assert [event.call_id for event in turn.events] == ["rm", "rm"]


@pytest.mark.parametrize("key", ["sk-proj-abcdefghijkl", "gsk_abcdefghijkl"])
@pytest.mark.parametrize(
    "define",
    [
        lambda key: adapters.chat_agent("http://127.0.0.1:1", api_key_env=key),
        lambda key: adapters.simulated_user("Complain.", api_key_env=key),
        lambda key: define_config(judge={"api_key_env": key}),
    ],
)
def test_a_key_in_place_of_its_variable_is_refused_unshown(define, key, monkeypatch):
    monkeypatch.setenv("GROQ", "gsk_abcdefghijkl")
    with pytest.raises(UsageError, match="not its value") as refusal:
        define(key)
    assert key not in str(refusal.value)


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
