"""The OpenAI Agents SDK."""

import re
from collections.abc import Iterator
from typing import Any

from evalyard.adapters.converters.reading import need, plain
from evalyard.adapters.converters.responses import call_id, item_events, response_failure
from evalyard.adapters.converters.statuses import tool_result
from evalyard.adapters.converters.turns import approval, whole_turn
from evalyard.gateway.tokens import combined, read_usage
from evalyard.model.events import Event, SubagentCalled, SubagentCompleted
from evalyard.model.turn import Turn
from evalyard.runtime.fields import first, get

# The SDK marks a failed or refused call only by the text that it hands to the model.
_TOOL_ERROR = re.compile(
    r"An error occurred while (running the tool|parsing tool arguments)"
    r"|Tool '.+' (timed out after \S+ seconds|not found)\.$"
)
_NOT_APPROVED = "Tool execution was not approved."


def from_openai_agents(result: Any, *, since: Any = ..., model: str | None = None) -> Turn:
    """Makes a `Turn` from the OpenAI Agents SDK.

    Args:
        result: A run's result. Its `interruptions` make the turn `waiting`, each with its call's
            id.
        since: The paused result that this run resumed and repeats, or `None` when no part of this
            run has been reported yet.
        model: The model whose prices apply, since the SDK does not say. Default: the experiment's.
    """
    items = list(need(result, "new_items", "a run result"))
    if get(result, "is_complete") is False:
        raise TypeError("This run is still streaming. Read its stream_events() to the end first.")
    waiting = [get(item, "raw_item") for item in get(result, "interruptions") or ()]
    asked = [get(item, "raw_item") for item in items if get(item, "type") == "tool_approval_item"]
    if since is ... and {*map(call_id, asked)} - {*map(call_id, waiting)}:
        raise TypeError(
            "This run was resumed, so it repeats the paused run's calls. Pass the paused result: "
            "from_openai_agents(result, since=paused)."
        )
    refused = {call_id(call) for call in asked if _is_refused(result, call)}
    refused |= _blocked_by_guardrails(result, items)
    new = items[len(get(since, "new_items") or ()) :]
    events = [event for item in new for event in _events(item, refused)]
    events += [
        approval(call_id(call), get(call, "name") or get(call, "type"), _input(call))
        for call in waiting
    ]
    output = get(result, "final_output")
    data = None if isinstance(output, str) else plain(output)
    requests = _requests(result)[len(_requests(since)) :]
    usage = combined(read_usage(one, model) for one in requests)
    messages = [get(item, "raw_item") for item in new if get(item, "type") == "message_output_item"]
    failure = response_failure(messages[-1]) if messages else None
    return whole_turn(events, usage, data=data, failure=failure)


def _input(call: Any) -> Any:
    return first(call, "arguments", "input", "action", "operation")


def _is_refused(result: Any, call: Any) -> bool:
    is_approved = get(result, "context_wrapper", "is_tool_approved")
    return callable(is_approved) and is_approved(get(call, "name") or "", call_id(call)) is False


def _blocked_by_guardrails(result: Any, items: list[Any]) -> set[str]:
    """The calls that never ran, because a guardrail answered the model in their place."""
    checks = get(result, "tool_input_guardrail_results") or ()
    answers = list(filter(None, (get(one, "output", "behavior", "message") for one in checks)))
    return {call_id(get(item, "raw_item")) for item in items if get(item, "output") in answers}


def _events(item: Any, refused: set[str]) -> Iterator[Event]:
    raw = get(item, "raw_item")
    match get(item, "type"):
        case "tool_approval_item" | "mcp_approval_request_item" | "input_item":
            return
        case "handoff_output_item":
            yield from item_events(raw)
            yield SubagentCalled(call_id=call_id(raw), name=get(item, "target_agent", "name"))
            yield SubagentCompleted(call_id=call_id(raw), status="completed")
        case "tool_call_output_item":
            output = plain(get(raw if get(item, "output") is None else item, "output"))
            yield from tool_result(call_id(raw), output, _status(raw, output, refused))
        case _:
            yield from item_events(raw)


def _status(raw: Any, output: Any, refused: set[str]) -> Any:
    if call_id(raw) in refused or output == _NOT_APPROVED:
        return "rejected"
    return "failed" if _TOOL_ERROR.match(str(output)) else get(raw, "status")


def _requests(result: Any) -> list[Any]:
    """The context's list has nested agents' requests too, but omits those that gave no usage."""
    own = [get(response, "usage") for response in get(result, "raw_responses") or ()]
    return max(get(result, "context_wrapper", "usage", "request_usage_entries") or [], own, key=len)
