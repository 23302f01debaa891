"""OpenAI's Responses API."""

from collections.abc import Iterator
from typing import Any

from evalyard.adapters.converters.reading import need, output_of, plain, text_of
from evalyard.adapters.converters.turns import approval, called, ended, said, thought, whole_turn
from evalyard.model.events import ActionResult, Compaction, Event
from evalyard.model.turn import Turn
from evalyard.scoring.fields import first, get
from evalyard.scoring.tokens import chat_usage

_INPUTS = ("arguments", "input", "action", "actions", "operation", "queries", "code")
_OUTPUTS = ("error", "output", "outputs", "results", "result")


def from_responses(response: Any) -> Turn:
    """One response, with the tools that OpenAI ran. An MCP approval request makes it wait."""
    items = need(response, "output", "a Responses result")
    return whole_turn(
        (event for item in items for event in item_events(item)),
        chat_usage(get(response, "usage"), get(response, "model")),
        data=plain(get(response, "output_parsed")),
        failure=_failure(response),
    )


def item_events(item: Any) -> Iterator[Event]:
    """Calls are known by their suffix, so that a kind of tool added later is still seen."""
    kind = need(item, "type", "a Responses item")
    if kind == "message":
        yield from said(text_of(get(item, "content")))
    elif kind == "reasoning":
        yield from thought(text_of(get(item, "summary") or get(item, "content")))
    elif kind == "compaction":
        yield Compaction()
    elif kind == "mcp_approval_request":
        yield approval(get(item, "id"), get(item, "name"), get(item, "arguments"))
    elif kind.endswith("_output"):
        yield _result(item)
    elif kind.endswith("_call") or kind == "program":
        name = get(item, "name") or kind.removesuffix("_call")
        yield called(call_id(item), name, first(item, *_INPUTS))
        if get(item, "call_id") is None:  # OpenAI ran it, and no output item follows.
            yield _result(item)


def call_id(item: Any) -> Any:
    return first(item, "call_id", "id")


def _result(item: Any) -> ActionResult:
    failed = get(item, "error") or get(item, "status") in ("failed", "incomplete")
    return ActionResult(
        call_id=call_id(item),
        output=output_of(first(item, *_OUTPUTS)),
        status=ended(failed),
    )


def _failure(response: Any) -> str | None:
    status = get(response, "status")
    if status in (None, "completed"):
        return None
    reason = get(response, "error", "message") or get(response, "incomplete_details", "reason")
    return f"The response is {status}: {reason or 'no reason was given'}."
