"""Finds a field in an SDK's object and in a plain dict alike."""

from collections.abc import Mapping
from typing import Any


def get(source: Any, *path: str) -> Any:
    """Follows keys or attributes. A step that is missing gives `None`."""
    for name in path:
        if source is None:
            break
        is_mapping = type(source) is dict or isinstance(source, Mapping)  # The second is slow.
        source = source.get(name) if is_mapping else getattr(source, name, None)
    return source


def first(source: Any, *names: str) -> Any:
    """The first of these fields that has a value, for a field that has several spellings."""
    return next((value for name in names if (value := get(source, name)) is not None), None)
