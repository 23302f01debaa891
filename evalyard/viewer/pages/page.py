"""A screen's content, in no language yet."""

from typing import Any, NamedTuple


class Page(NamedTuple):
    path: str
    template: str
    context: dict[str, Any]


class NotFound(LookupError):
    """The store holds nothing at this path."""
