"""OpenAI's chat completions."""

from collections.abc import Iterable, Iterator
from typing import Any

from evalyard.adapters.converters.reading import (
    need,
    output_of,
    plain,
    refuse_foreign_call,
    text_of,
)
from evalyard.adapters.converters.turns import called, cut_short, said, thought, whole_turn
from evalyard.model.events import ActionResult, Event
from evalyard.model.turn import Turn
from evalyard.model.usage import Usage
from evalyard.scoring.fields import first, get
from evalyard.scoring.tokens import chat_usage, combined


def from_chat_completion(completion: Any) -> Turn:
    """The first choice of one completion. Its tool calls have not run, so they are `pending`."""
    need(completion, "choices", "a chat completion")
    return from_chat_messages([completion])


def from_chat_messages(messages: Iterable[Any]) -> Turn:
    """The messages that are new in this turn. Those of the system and the user are left out.

    A completion may stand for its message, and then brings its usage and its finish reason.
    """
    events: list[Event] = []
    usages: list[Usage | None] = []
    choice = None
    for item in messages:
        if choices := get(item, "choices"):
            choice = choices[0]
            events += _assistant_events(need(choice, "message", "a whole chat completion"))
            usages.append(chat_usage(get(item, "usage"), get(item, "model")))
        else:
            events += _events(item)
            if get(item, "role") == "assistant":
                usages.append(None)
    return whole_turn(
        events,
        combined(usages),
        data=plain(get(choice, "message", "parsed")),
        failure=cut_short(get(choice, "finish_reason")),
    )


def _events(message: Any) -> Iterator[Event]:
    match need(message, "role", "a chat message or a completion with a choice"):
        case "assistant":
            yield from _assistant_events(message)
        case "tool" | "function":
            yield ActionResult(
                call_id=first(message, "tool_call_id", "name", "tool_name"),
                output=output_of(get(message, "content")),
                status="completed",
            )
        case role if role not in ("system", "developer", "user"):
            raise TypeError(f"Expected OpenAI's chat messages, but one has the role {role!r}.")


def _assistant_events(message: Any) -> Iterator[Event]:
    content = get(message, "content")
    for part in content if isinstance(content, list) else ():
        if get(part, "type") == "tool_use":
            raise TypeError("This message is in Anthropic's form. Use from_anthropic_message.")
        refuse_foreign_call(part)
    yield from thought(text_of(first(message, "reasoning_content", "reasoning")))
    yield from said(text_of(content) or get(message, "refusal"))
    for call in get(message, "tool_calls") or ():
        tool = first(call, "function", "custom")
        name = need(tool, "name", "a tool call with a function")
        yield called(get(call, "id") or name, name, first(tool, "arguments", "input"))
    if legacy := get(message, "function_call"):
        yield called(get(legacy, "name"), get(legacy, "name"), get(legacy, "arguments"))
