"""Finds a field in an SDK's object and in a plain dict alike."""

from collections.abc import Mapping
from typing import Any


def get(source: Any, *path: str) -> Any:
    """Follows keys or attributes. A step that is missing gives `None`."""
    for name in path:
        source = source.get(name) if isinstance(source, Mapping) else getattr(source, name, None)
    return source


def first(source: Any, *names: str) -> Any:
    """The first of these fields that has a value, for a field that has several spellings."""
    return next((value for name in names if (value := get(source, name)) is not None), None)
