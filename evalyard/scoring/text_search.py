"""Finds a string or a pattern in text."""

from collections.abc import Mapping, Set
from typing import Any

from evalyard.scoring.arguments import Needle
from evalyard.scoring.values import fields_of


def found(needle: Needle, text: str) -> bool:
    """Whether the text contains the string, or the pattern is found in it."""
    return needle in text if isinstance(needle, str) else needle.search(text) is not None


def found_within(needle: Needle, value: Any) -> bool:
    """Whether a string inside the value has it. As JSON or a repr, escapes could hide it."""
    value = fields_of(value)
    if isinstance(value, str | bytes):
        return found(needle, value if isinstance(value, str) else value.decode(errors="replace"))
    items = value.values() if isinstance(value, Mapping) else value
    is_container = isinstance(value, Mapping | list | tuple | Set)
    return is_container and any(found_within(needle, item) for item in items)


def text_fits(wanted: Needle | None, text: str | None) -> bool:
    """A filter on a field: none at all, an exact string or a pattern."""
    if wanted is None or text is None:
        return wanted is None
    return wanted == text if isinstance(wanted, str) else found(wanted, text)
