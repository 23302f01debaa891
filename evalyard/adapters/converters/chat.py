"""OpenAI's chat completions."""

from collections.abc import Iterable, Iterator
from typing import Any

from evalyard.adapters.converters.reading import first, get, need, output_of, plain, text_of
from evalyard.adapters.converters.turns import called, cut_short, said, thought, whole_turn
from evalyard.adapters.converters.usage import chat_usage
from evalyard.model.events import ActionResult, Event
from evalyard.model.turn import Turn
from evalyard.model.usage import Usage


def from_chat_completion(completion: Any) -> Turn:
    """The first choice of one completion. Its tool calls have not run, so they are `pending`."""
    choice = next(iter(need(completion, "choices", "a chat completion")), None)
    message = need(choice, "message", "a chat completion with a whole choice")
    return whole_turn(
        _assistant_events(message),
        chat_usage(get(completion, "usage"), get(completion, "model")),
        data=plain(get(message, "parsed")),
        failure=cut_short(get(choice, "finish_reason")),
    )


def from_chat_messages(messages: Iterable[Any], *, usage: Usage | None = None) -> Turn:
    """The messages that are new in this turn. Those of the system and the user are left out."""
    return whole_turn((event for message in messages for event in _events(message)), usage)


def _events(message: Any) -> Iterator[Event]:
    match need(message, "role", "a list of chat messages"):
        case "assistant":
            yield from _assistant_events(message)
        case "tool" | "function":
            yield ActionResult(
                call_id=first(message, "tool_call_id", "name"),
                output=output_of(get(message, "content")),
                status="completed",
            )


def _assistant_events(message: Any) -> Iterator[Event]:
    yield from thought(text_of(first(message, "reasoning_content", "reasoning")))
    yield from said(text_of(get(message, "content")) or get(message, "refusal"))
    for call in get(message, "tool_calls") or ():
        tool = first(call, "function", "custom")
        yield called(get(call, "id"), get(tool, "name"), first(tool, "arguments", "input"))
    if legacy := get(message, "function_call"):
        yield called(get(legacy, "name"), get(legacy, "name"), get(legacy, "arguments"))
