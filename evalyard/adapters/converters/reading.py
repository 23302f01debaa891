"""Reads the content, arguments and output that SDKs give, as text and JSON."""

import json
from typing import Any

from pydantic_core import to_jsonable_python

from evalyard.runtime.fields import first, get


def need(source: Any, name: str, expected: str) -> Any:
    """A field without which `source` is not what the converter takes.

    Reading the wrong object as an empty turn would pass every assertion of absence.
    """
    value = get(source, name)
    if value is None:
        raise TypeError(f"Expected {expected}, but this {type(source).__name__} has no {name!r}.")
    return value


def refuse_foreign_call(part: Any) -> None:
    """Passing over a call that is spelt as the AI SDK or Bedrock does would prove it absent."""
    if first(part, "toolName", "toolUse") is not None:
        raise TypeError(
            "This message holds a tool call in another form. For the AI SDK, use from_ai_sdk. "
            "Otherwise build the Turn with ActionCalled events."
        )


def plain(value: Any) -> Any:
    """The value as JSON data, so that assertions can match it."""
    if value is None or isinstance(value, str):
        return value
    return to_jsonable_python(value, bytes_mode="base64", fallback=repr)


def arguments(given: Any) -> Any:
    """A tool's input. JSON text is parsed, and stays a string when it cannot be."""
    if not isinstance(given, str):
        return plain(given)
    try:
        return json.loads(given or "{}")
    except (ValueError, RecursionError):
        return given


def text_of(content: Any) -> str:
    """The text of content that is a string or a list of parts."""
    if content is None or isinstance(content, str):
        return content or ""
    parts = (part if isinstance(part, str) else get(part, "text") for part in content)
    return "\n".join(filter(None, parts))


def refusal_in(content: Any) -> str:
    """The text of the refusal parts in a list of parts. LangChain wraps them in `value`."""
    parts = content if isinstance(content, list) else ()
    return "\n".join(filter(None, (get(get(part, "value") or part, "refusal") for part in parts)))


def output_of(content: Any) -> Any:
    """A tool's output. A list of nothing but text parts is their text."""
    is_parts = isinstance(content, list) and content
    if is_parts and all(get(part, "type") in ("text", "input_text") for part in content):
        return text_of(content)
    return plain(content)
