"""Pydantic AI."""

import re
from collections.abc import Iterator
from typing import Any

from evalyard.adapters.converters.reading import need, plain
from evalyard.adapters.converters.statuses import cut_short, tool_result
from evalyard.adapters.converters.turns import (
    approval,
    called,
    refused,
    said,
    thought,
    whole_turn,
)
from evalyard.gateway.tokens import combined, inclusive_usage, remainder
from evalyard.model.events import ActionResult, Compaction, Event, InputRequested
from evalyard.model.turn import Turn
from evalyard.model.usage import Usage
from evalyard.runtime.fields import get

# How the library answers a call that carries a structured output, which is not an action.
_OUTPUT_NOTES = ("Final result processed.", "Output tool not used", "Output tool processed")


def from_pydantic_ai(result: Any) -> Turn:
    """Makes a `Turn` from Pydantic AI.

    Args:
        result: A run's result, or its `new_messages()`. `DeferredToolRequests` as its output make
            the turn `waiting`, and each request's id is the tool call's.
    """
    messages = result if isinstance(result, list) else need(result, "new_messages", "a run result")
    messages = messages() if callable(messages) else messages
    parts = [part for message in messages for part in need(message, "parts", "a model message")]
    outputs = {get(p, "tool_call_id") for p in parts if _answers_output(p)}
    events = [e for p in parts if get(p, "tool_call_id") not in outputs for e in _events(p)]
    output = get(result, "output")
    requests = list(_requests(output))
    data = None if requests or isinstance(output, str) else plain(output)
    responses = [message for message in messages if get(message, "kind") == "response"]
    last = responses[-1] if responses else None
    events += refused(get(last, "provider_details", "refusal"))
    # The library leaves a reason that it does not know in the provider's details.
    failure = cut_short(
        get(last, "finish_reason") or get(last, "provider_details", "finish_reason")
    )
    usage = _turn_usage(result, responses)
    return whole_turn([*events, *requests], usage, data=data, failure=failure)


def _answers_output(part: Any) -> bool:
    content = get(part, "content")
    is_return = get(part, "part_kind") == "tool-return"
    return is_return and isinstance(content, str) and content.startswith(_OUTPUT_NOTES)


def _events(part: Any) -> Iterator[Event]:
    call_id, content = get(part, "tool_call_id"), get(part, "content")
    match get(part, "part_kind"):
        case "text":
            yield from said(content)
        case "thinking":
            yield from thought(content)
        case "compaction":
            yield Compaction()
        case "tool-call" | "builtin-tool-call":
            yield called(call_id, get(part, "tool_name"), get(part, "args") or {})
        case "tool-return" | "builtin-tool-return":
            yield from tool_result(call_id, plain(content), get(part, "outcome"))
        case "retry-prompt" if get(part, "tool_name"):
            yield ActionResult(call_id=call_id, output=plain(content), status="failed")


def _requests(output: Any) -> Iterator[InputRequested]:
    approvals, external = get(output, "approvals"), get(output, "calls")
    if approvals is None or external is None:
        return
    for call in approvals:
        yield approval(*_described(call))
    for call in external:
        prompt = f"What does {get(call, 'tool_name')} return?"
        yield approval(*_described(call), prompt, options=())


def _described(call: Any) -> tuple[str, str, Any]:
    return get(call, "tool_call_id"), get(call, "tool_name"), get(call, "args") or {}


def _turn_usage(result: Any, responses: list[Any]) -> Usage | None:
    """The run's total also has the requests of agents that its tools delegated to."""
    requests = [_usage(get(one, "usage"), one) for one in responses]
    return combined([*requests, *remainder(_usage(get(result, "usage"), None), requests)])


def _usage(usage: Any, response: Any) -> Usage | None:
    url = get(response, "provider_url")
    return inclusive_usage(
        get(usage, "input_tokens"),
        get(usage, "output_tokens"),
        get(usage, "cache_read_tokens"),
        get(usage, "cache_write_tokens"),
        get(response, "model_name"),
        cache_write_1h=get(usage, "cache_write_1h_tokens"),
        web_searches=get(usage, "web_searches"),
        endpoint=url and re.sub(r"(?<=//)[^/]*@|\?.*", "", url),
    )
