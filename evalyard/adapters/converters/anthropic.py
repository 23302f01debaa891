"""Anthropic's Messages API."""

from collections.abc import Iterator
from typing import Any

from evalyard.adapters.converters.reading import get, need, output_of, plain
from evalyard.adapters.converters.turns import called, cut_short, said, thought, whole_turn
from evalyard.adapters.converters.usage import anthropic_usage
from evalyard.model.events import ActionResult, Compaction, Event
from evalyard.model.turn import Turn


def from_anthropic_message(message: Any) -> Turn:
    """One message, with the tools that Anthropic ran. The client's own tools are `pending`."""
    return whole_turn(
        content_events(need(message, "content", "an Anthropic message")),
        anthropic_usage(get(message, "usage"), get(message, "model")),
        data=plain(get(message, "parsed_output")),
        failure=cut_short(get(message, "stop_reason")),
    )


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
        yield ActionResult(
            call_id=call_id, output=output, status="failed" if failed else "completed"
        )
    elif get(block, "name") and get(block, "id"):
        yield called(get(block, "id"), get(block, "name"), get(block, "input"))
    elif get(block, "type") == "compaction":
        yield Compaction()
    else:
        yield from thought(get(block, "thinking"))
