"""Anthropic's Messages API."""

from collections.abc import Iterator
from typing import Any

from evalyard.adapters.converters.reading import need, output_of, plain, refuse_foreign_call
from evalyard.adapters.converters.statuses import cut_short
from evalyard.adapters.converters.turns import called, ended, said, thought, whole_turn
from evalyard.gateway.tokens import combined, read_usage
from evalyard.model.events import ActionResult, Compaction, Event
from evalyard.model.turn import Turn
from evalyard.runtime.fields import get


def from_anthropic_message(message: Any, *more: Any) -> Turn:
    """Makes a `Turn` from Anthropic's Messages API.

    Args:
        message: The model's message, as the SDK's object or a dict.
        *more: The rest of a tool loop, with the user messages that hold the tools' results.
    """
    messages = [message, *more]
    answers = [one for one in messages if get(one, "role") != "user"]
    last = answers[-1] if answers else None
    failure = cut_short(get(last, "stop_reason"))
    if failure and (explanation := get(last, "stop_details", "explanation")):
        failure += f" {explanation}"
    return whole_turn(
        (event for one in messages for event in _events(one)),
        combined(read_usage(get(one, "usage"), get(one, "model")) for one in answers),
        data=plain(get(last, "parsed_output")),
        failure=failure,
    )


def _events(message: Any) -> Iterator[Event]:
    if get(message, "tool_calls"):
        raise TypeError(
            "This message has tool_calls, so it is not Anthropic's. "
            "Use from_chat_messages or from_langchain_messages."
        )
    events = content_events(need(message, "content", "an Anthropic message"))
    if get(message, "role") == "user":
        return (event for event in events if isinstance(event, ActionResult))
    return events


def content_events(content: Any) -> Iterator[Event]:
    """Blocks are known by their fields, because the Claude Agent SDK's have no `type`."""
    text = ""
    for block in [{"text": content}] if isinstance(content, str) else content:
        if get(block, "text") is not None:
            text += get(block, "text")  # Citations split one answer into many blocks.
            continue
        yield from said(text)
        text = ""
        yield from _block_events(block)
    yield from said(text)


def _block_events(block: Any) -> Iterator[Event]:
    if call_id := get(block, "tool_use_id"):
        output = output_of(get(block, "content"))
        failed = get(block, "is_error") or str(get(output, "type")).endswith("_error")
        yield ActionResult(call_id=call_id, output=output, status=ended(failed))
    elif get(block, "name") and get(block, "id"):
        yield called(get(block, "id"), get(block, "name"), get(block, "input"))
    elif get(block, "type") == "compaction":
        yield Compaction()
    else:
        refuse_foreign_call(block)
        yield from thought(get(block, "thinking"))
