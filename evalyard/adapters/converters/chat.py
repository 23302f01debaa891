"""OpenAI's chat completions."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from evalyard.adapters.converters.reading import (
    need,
    output_of,
    plain,
    refusal_in,
    refuse_foreign_call,
    text_of,
)
from evalyard.adapters.converters.statuses import cut_short, tool_result
from evalyard.adapters.converters.turns import called, refused, said, thought, whole_turn
from evalyard.gateway.tokens import combined, read_usage
from evalyard.model.events import ActionCalled, ActionResult, Event
from evalyard.model.turn import Turn
from evalyard.model.usage import Usage
from evalyard.runtime.fields import first, get
from evalyard.scoring.calls import UNKNOWN


def from_chat_completion(completion: Any) -> Turn:
    """Makes a `Turn` from a chat completion. Its tool calls have not run, so they are `pending`.

    Args:
        completion: The SDK's object or a dict. Its first choice is used.
    """
    need(completion, "choices", "a chat completion")
    return from_chat_messages([completion])


def from_chat_messages(messages: Iterable[Any]) -> Turn:
    """Makes a `Turn` from chat messages. Those of the system and the user are left out.

    Args:
        messages: The messages that are new in this turn. A completion may stand for its message,
            and then brings its usage and its finish reason.
    """
    events: list[Event] = []
    usages: list[Usage | None] = []
    choice = None
    for item in messages:
        if choices := get(item, "choices"):
            choice = choices[0]
            events += _assistant_events(need(choice, "message", "a whole chat completion"))
            usages.append(read_usage(get(item, "usage"), get(item, "model")))
        else:
            events += list(_events(item, events))
            if get(item, "role") == "assistant":
                usages.append(None)
    return whole_turn(
        events,
        combined(usages),
        data=plain(get(choice, "message", "parsed")),
        failure=cut_short(get(choice, "finish_reason"), get(choice, "native_finish_reason")),
    )


def _events(message: Any, earlier: list[Event]) -> Iterator[Event]:
    match need(message, "role", "a chat message or a completion with a choice"):
        case "assistant":
            yield from _assistant_events(message)
        case "tool" | "function":
            call_id = get(message, "tool_call_id") or _answered_call(message, earlier)
            status = "failed" if get(message, "is_error") else get(message, "status")
            yield from tool_result(call_id, output_of(get(message, "content")), status)
        case role if role not in ("system", "developer", "user"):
            raise TypeError(f"Expected OpenAI's chat messages, but one has the role {role!r}.")


def _answered_call(reply: Any, earlier: list[Event]) -> str:
    """For a tool's reply with no id: the first open call of the latest batch with its name."""
    name = first(reply, "name", "tool_name")
    batch: list[ActionCalled] = []
    for previous, event in pairwise([None, *earlier]):
        if isinstance(event, ActionCalled):
            batch = [*batch, event] if isinstance(previous, ActionCalled) else [event]
        elif isinstance(event, ActionResult):
            closed = next((call for call in batch if call.call_id == event.call_id), None)
            batch = [call for call in batch if call is not closed]
    return next((call.call_id for call in batch if name in (None, call.name)), name or UNKNOWN)


def _assistant_events(message: Any) -> Iterator[Event]:
    content = get(message, "content")
    for part in content if isinstance(content, list) else ():
        if get(part, "type") == "tool_use":
            raise TypeError("This message is in Anthropic's form. Use from_anthropic_message.")
        refuse_foreign_call(part)
        yield from thought(text_of(get(part, "thinking")))
    yield from thought(text_of(first(message, "reasoning_content", "reasoning", "thinking")))
    yield from said(text_of(content))
    yield from refused(get(message, "refusal") or refusal_in(content))
    for call in get(message, "tool_calls") or ():
        tool = first(call, "function", "custom")
        name = need(tool, "name", "a tool call with a function")
        yield called(get(call, "id") or name, name, first(tool, "arguments", "input"))
    if legacy := get(message, "function_call"):
        yield called(get(legacy, "name"), get(legacy, "name"), get(legacy, "arguments"))
