"""LangChain's messages, and LangGraph's states and interrupts."""

from collections.abc import Container, Iterable, Iterator
from typing import Any

from evalyard.adapters.converters.langgraph import interrupt_requests
from evalyard.adapters.converters.reading import need, output_of, plain, refusal_in, text_of
from evalyard.adapters.converters.responses import response_failure
from evalyard.adapters.converters.statuses import cut_short, tool_result
from evalyard.adapters.converters.turns import (
    REJECT,
    called,
    refused,
    said,
    thought,
    whole_turn,
)
from evalyard.gateway.tokens import combined, inclusive_usage, read_usage
from evalyard.model.events import ActionCalled, ActionResult, Event, InputRequested
from evalyard.model.turn import InputResponse, Turn
from evalyard.model.usage import Usage
from evalyard.runtime.fields import first, get
from evalyard.scoring.calls import UNKNOWN

_STOP_KEYS = ("finish_reason", "native_finish_reason", "stop_reason", "stopReason", "done_reason")
_KINDS = {"assistant": "ai", "AIMessageChunk": "ai", "user": "human"}
_REFUSAL = "User rejected the tool call"  # The words of `HumanInTheLoopMiddleware`.


def from_langchain_messages(
    result: Any, *, since: Any = ..., responses: Iterable[InputResponse] | None = None
) -> Turn:
    """Makes a `Turn` from LangChain or LangGraph. An interrupt makes it `waiting`.

    Args:
        result: A list of this turn's messages, or the state that a graph returned.
        since: A state holds the whole thread, so give that of the turn before, or `None` at first.
        responses: The input's `responses`. A call that was answered with `reject` is `rejected`.
    """
    messages = _messages(result)
    if since is ... and not isinstance(result, list | tuple) and _spans_turns(messages):
        raise TypeError(
            "This state holds earlier turns too. Pass the state of the turn before: "
            "from_langchain_messages(state, since=previous)."
        )
    earlier = [] if since in (..., None) else _messages(since)
    new = _new(messages, earlier)
    rejections = {answer.request_id for answer in responses or () if answer.option_id == REJECT}
    denied = {call for asked, call in _requests(since, earlier) if asked.request.id in rejections}
    answers = [message for message in new if _kind(message) == "ai"]
    metadata = get(answers[-1], "response_metadata") if answers else None
    return whole_turn(
        [*_events(new, denied), *(asked for asked, _ in _requests(result, messages))],
        combined(map(_usage, answers)),
        data=plain(get(_state(result), "structured_response")),
        failure=response_failure(metadata)
        or cut_short(*(get(metadata, key) for key in _STOP_KEYS)),
    )


def _state(result: Any) -> Any:
    """`invoke(..., version="v2")` wraps the state."""
    return result.value if hasattr(result, "interrupts") else result


def _messages(result: Any) -> list[Any]:
    if not isinstance(result, list | tuple):
        result = need(_state(result), "messages", "a list of messages or a graph's state")
    # `messages_to_dict` puts each message's fields under `data`.
    return [get(message, "data") or message for message in result]


def _kind(message: Any) -> str:
    kind: str = get(message, "role") or need(message, "type", "a LangChain message")
    return _KINDS.get(kind, kind)


def _spans_turns(messages: list[Any]) -> bool:
    kinds = list(map(_kind, messages))
    return "ai" in kinds and "human" in kinds[kinds.index("ai") :]


def _new(messages: list[Any], earlier: list[Any]) -> list[Any]:
    """By id where there are ids, since a graph may trim its thread."""
    seen = {get(message, "id") for message in earlier}
    if None in seen:
        return messages[len(earlier) :]
    return [message for message in messages if get(message, "id") not in seen]


def _events(messages: list[Any], denied: Container[str | None] = ()) -> Iterator[Event]:
    for message in messages:
        if _kind(message) == "ai":
            yield from _answer_events(message)
        elif _kind(message) == "tool":
            yield from _result(message, get(message, "content"), denied)


def _result(reply: Any, content: Any, denied: Container[str | None] = ()) -> list[Event]:
    call_id, output = get(reply, "tool_call_id"), output_of(content)
    status = get(reply, "status")
    if call_id in denied or (status == "error" and str(output).startswith(_REFUSAL)):
        status = "rejected"
    return tool_result(call_id, output, status)


def _answer_events(message: Any) -> Iterator[Event]:
    # `content_blocks` is the library's own translation of each provider's content.
    blocks = first(message, "content_blocks", "content")
    for block in blocks if isinstance(blocks, list) else ():
        yield from thought(first(block, "reasoning", "thinking"))
        if get(block, "type") in ("server_tool_call", "server_tool_use"):
            yield called(get(block, "id"), get(block, "name"), first(block, "args", "input"))
        elif get(block, "type") == "server_tool_result":
            yield from _result(block, get(block, "output"))
    yield from said(text_of(blocks))
    yield from refused(get(message, "additional_kwargs", "refusal") or refusal_in(blocks))
    for call in [*(get(message, "tool_calls") or ()), *(get(message, "invalid_tool_calls") or ())]:
        tool = get(call, "function") or call  # A graph may keep its messages in OpenAI's form.
        name = get(tool, "name") or UNKNOWN
        yield called(get(call, "id") or "", name, first(tool, "args", "arguments"))


def _requests(result: Any, messages: list[Any]) -> Iterator[tuple[InputRequested, str | None]]:
    interrupts = first(result, "interrupts", "__interrupt__")
    if not interrupts:
        return
    open_calls: dict[str, ActionCalled] = {}
    for event in _events(messages):
        if isinstance(event, ActionCalled):
            open_calls[event.call_id] = event
        elif isinstance(event, ActionResult):
            open_calls.pop(event.call_id, None)
    yield from interrupt_requests(interrupts, list(open_calls.values()))


def _usage(message: Any) -> Usage | None:
    """The provider's own counts say more than the library's, but a stream does not keep them."""
    metadata = get(message, "response_metadata")
    model = first(metadata, "model_name", "model")
    if reported := read_usage(first(metadata, "token_usage", "usage"), model):
        return reported
    usage = get(message, "usage_metadata")
    return inclusive_usage(
        get(usage, "input_tokens"),
        get(usage, "output_tokens"),
        get(usage, "input_token_details", "cache_read"),
        get(usage, "input_token_details", "cache_creation"),
        model,
        cache_write_1h=get(usage, "input_token_details", "ephemeral_1h_input_tokens"),
    )
