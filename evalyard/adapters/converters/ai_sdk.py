"""The Vercel AI SDK."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from evalyard.adapters.converters.reading import need
from evalyard.adapters.converters.statuses import cut_short, tool_result
from evalyard.adapters.converters.turns import (
    approval,
    called,
    said,
    thought,
    whole_turn,
)
from evalyard.gateway.tokens import combined, inclusive_usage
from evalyard.model.events import ActionResult, Event
from evalyard.model.turn import Turn
from evalyard.model.usage import Usage
from evalyard.runtime.fields import first, get


def from_ai_sdk(steps: Any) -> Turn:
    """A result's `steps` as JSON, or an object that has them. An approval request makes it wait."""
    steps = steps if isinstance(steps, list) else need(steps, "steps", "an AI SDK result's steps")
    if not steps:
        raise ValueError("An AI SDK result has at least one step, and this has none.")
    # The results of calls that were approved or refused come before the first step's content.
    answered = takewhile(lambda message: message["role"] == "tool", _messages(steps[0]))
    events: list[Event] = [
        event for one in answered for part in one["content"] for event in _result(part)
    ]
    events += [event for step in steps for part in _parts(step) for event in _events(part, step)]
    failure = cut_short(get(steps[-1], "finishReason"))
    return whole_turn(events, combined(map(_usage, steps)), failure=failure)


def _messages(step: Any) -> list[Any]:
    return get(step, "response", "messages") or []


def _parts(step: Any) -> list[Any]:
    """Before version 5, a step had no `content`."""
    if get(step, "content") is None and first(step, "text", "toolCalls") is not None:
        return [
            {"type": "text", "text": get(step, "text")},
            *({**call, "type": "tool-call"} for call in get(step, "toolCalls") or ()),
            *({**result, "type": "tool-result"} for result in get(step, "toolResults") or ()),
        ]
    return list(need(step, "content", "a step of an AI SDK result"))


def _events(part: Any, step: Any) -> Iterator[Event]:
    call_id = get(part, "toolCallId")
    match get(part, "type"):
        case "text":
            yield from said(get(part, "text"))
        case "reasoning":
            yield from thought(get(part, "text"))
        case "tool-call":
            yield called(call_id, get(part, "toolName"), first(part, "input", "args"))
        case "tool-result" if not get(part, "preliminary"):
            output = first(part, "output", "result")
            yield ActionResult(call_id=call_id, output=output, status="completed")
        case "tool-error":
            output = get(part, "error") or _told_to_model(step, call_id)
            yield ActionResult(call_id=call_id, output=output, status="failed")
        case "tool-approval-request":
            call = get(part, "toolCall")
            yield approval(get(part, "approvalId"), get(call, "toolName"), get(call, "input"))


def _result(part: Any) -> list[Event]:
    output = get(part, "output")
    return tool_result(part["toolCallId"], first(output, "value", "reason"), get(output, "type"))


def _told_to_model(step: Any, call_id: str) -> Any:
    """A JavaScript error is `{}` in JSON, but the model was given its text."""
    replies = [message for message in _messages(step) if message["role"] == "tool"]
    outputs = {part["toolCallId"]: part["output"] for one in replies for part in one["content"]}
    return get(outputs.get(call_id), "value")


def _usage(step: Any) -> Usage | None:
    usage = get(step, "usage")
    details = get(usage, "inputTokenDetails")
    return inclusive_usage(
        first(usage, "inputTokens", "promptTokens"),
        first(usage, "outputTokens", "completionTokens"),
        get(details, "cacheReadTokens") if details else get(usage, "cachedInputTokens"),
        get(details, "cacheWriteTokens"),
        get(step, "response", "modelId"),
    )
