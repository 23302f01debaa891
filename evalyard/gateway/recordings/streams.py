"""A stream's events with their fragments of text joined, so that they can be read and masked."""

import copy
import json
from typing import Any

from evalyard.gateway.formats import DONE, stream_events

Path = tuple[str | int, ...]

_CHAT_DELTA: Path = ("choices", 0, "delta")
_FRAGMENTS: tuple[Path, ...] = (
    *((*_CHAT_DELTA, key) for key in ("content", "reasoning_content", "reasoning", "refusal")),
    (*_CHAT_DELTA, "tool_calls", 0, "function", "arguments"),
    *(("delta", key) for key in ("text", "partial_json", "thinking")),
    ("delta",),
    ("candidates", 0, "content", "parts", 0, "text"),
)
_RUNNING = ("sequence_number", "obfuscation", "created", "usageMetadata", "usage", "timings")
_DONE = "[DONE]"


def joined_events(stream: bytes) -> list[Any]:
    """Raises `ValueError` for a stream whose events are not JSON."""
    events: list[Any] = []
    fragments: list[list[str]] = []
    shape = None
    for event in stream_events(stream):
        path = _fragment_path(event)
        previous, shape = shape, path and _shape(event, path)
        if shape and shape == previous:
            events[-1] = event
        else:
            events.append(_DONE if event is DONE else event)
            fragments.append([])
        if path:
            fragments[-1].append(_at(event, path))
    for event, pieces in zip(events, fragments, strict=True):
        if len(pieces) > 1 and (path := _fragment_path(event)):
            _at(event, path[:-1])[path[-1]] = "".join(pieces)
    return events


def as_stream(events: list[Any]) -> bytes:
    lines = []
    for event in events:
        if isinstance(event, dict) and "type" in event:
            lines.append(f"event: {event['type']}\n")
        lines.append(f"data: {event if event == _DONE else json.dumps(event)}\n\n")
    return "".join(lines).encode()


def _fragment_path(event: Any) -> Path | None:
    for path in _FRAGMENTS:
        text = _at(event, path)
        if text and isinstance(text, str):
            return path
    return None


def _shape(event: Any, path: Path) -> Any:
    """What two events must have in common to be fragments of one text."""
    shape = copy.deepcopy({key: value for key, value in event.items() if key not in _RUNNING})
    _at(shape, path[:-1])[path[-1]] = None
    others = (_at(shape, other) for other in _FRAGMENTS)
    # A second text in the same event would be lost.
    return None if any(text and isinstance(text, str) for text in others) else (path, shape)


def _at(value: Any, path: Path) -> Any:
    try:
        for key in path:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value
