"""OpenAI's Responses API."""

from collections.abc import Iterator
from typing import Any

from evalyard.adapters.converters.reading import need, output_of, plain, refusal_in, text_of
from evalyard.adapters.converters.statuses import cut_short, tool_result
from evalyard.adapters.converters.turns import approval, called, refused, said, thought, whole_turn
from evalyard.gateway.tokens import read_usage
from evalyard.model.events import Compaction, Event
from evalyard.model.turn import Turn
from evalyard.runtime.fields import first, get

_INPUTS = ("arguments", "input", "action", "actions", "operation", "queries", "code")
_OUTPUTS = ("error", "output", "outputs", "results", "result")


def from_responses(response: Any) -> Turn:
    """Makes a `Turn` from OpenAI's Responses API, with the tools that OpenAI ran.

    Args:
        response: The SDK's object or a dict. An MCP approval request makes the turn `waiting`.
    """
    items = need(response, "output", "a Responses result")
    return whole_turn(
        (event for item in items for event in item_events(item)),
        read_usage(get(response, "usage"), get(response, "model"), output=items),
        data=plain(get(response, "output_parsed")),
        failure=response_failure(response),
    )


def item_events(item: Any) -> Iterator[Event]:
    """Calls are known by their suffix, so that a kind of tool added later is still seen."""
    kind = need(item, "type", "a Responses item")
    if kind == "message":
        yield from said(text_of(get(item, "content")))
        yield from refused(refusal_in(get(item, "content")))
    elif kind == "reasoning":
        yield from thought(text_of(get(item, "summary") or get(item, "content")))
    elif kind == "compaction":
        yield Compaction()
    elif kind == "mcp_approval_request":
        yield approval(get(item, "id"), get(item, "name"), get(item, "arguments"))
    elif kind.endswith("_output"):
        yield from _result(item)
    elif kind.endswith("_call") or kind == "program":
        name = get(item, "name") or kind.removesuffix("_call")
        yield called(call_id(item), name, first(item, *_INPUTS))
        if get(item, "call_id") is None:  # OpenAI ran it, and no output item follows.
            yield from _result(item)


def call_id(item: Any) -> Any:
    return first(item, "call_id", "id")


def _result(item: Any) -> list[Event]:
    status = "failed" if get(item, "error") else get(item, "status")
    return tool_result(call_id(item), output_of(first(item, *_OUTPUTS)), status)


def response_failure(response: Any) -> str | None:
    """Why a response, or one of its items, is not a finished one."""
    status = get(response, "status")
    if not cut_short(status):
        return None
    reason = get(response, "error", "message") or get(response, "incomplete_details", "reason")
    return f"The response is {status}: {reason or 'no reason was given'}."
