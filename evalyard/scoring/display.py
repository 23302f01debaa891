"""Values and calls as text, for failure messages, searches and judges."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from evalyard.model.evidence import ToolCall
from evalyard.runtime.secrets import clip

MAX_EVIDENCE = 4000


def show(value: Any, limit: int = 200) -> str:
    """The value on one short line."""
    return repr(clip(value, limit)) if isinstance(value, str) else clip(repr(value), limit)


def as_text(value: Any) -> str:
    """A string as it is, and anything else as JSON with non-ASCII unescaped."""
    if isinstance(value, str):
        return value
    return json.dumps(to_jsonable_python(value, fallback=_jsonable), ensure_ascii=False)


def _jsonable(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else str(value)


def as_evidence(value: Any) -> str:
    return clip(value if isinstance(value, str) else repr(value), MAX_EVIDENCE)


def show_call(name: str, input: Any) -> str:
    """A call as Python would spell it: `track_parcel(order=1024)`."""
    if isinstance(input, Mapping):
        listed = ", ".join(f"{key}={show(value, 120)}" for key, value in input.items())
        return f"{name}({clip(listed, 400)})"
    return f"{name}({'' if input is None else show(input)})"


def list_calls(calls: Iterable[ToolCall]) -> str:
    return "\n".join(
        f"turn {call.turn + 1}: {show_call(call.name, call.input)} [{call.status}]"
        for call in calls
    )


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
