"""What is found at a path: a screen's content in no language yet, a file, or another address."""

from collections.abc import Iterable
from typing import Any, NamedTuple


class Page(NamedTuple):
    path: str
    template: str
    context: dict[str, Any]


class Asset(NamedTuple):
    """A file that is the same in every language."""

    path: str
    chunks: Iterable[bytes]
    media_type: str


class Elsewhere(NamedTuple):
    url: str


class NotFound(LookupError):
    """The store holds nothing at this path."""
