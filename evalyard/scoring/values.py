"""Deep equality, and copies that later changes cannot reach."""

import copy
import dataclasses
from collections.abc import Iterable, Mapping, Set
from typing import Any, TypeVar

from pydantic import BaseModel

from evalyard.scoring.display import show
from evalyard.scoring.look_alikes import hidden_difference

T = TypeVar("T")


def snapshot(value: T) -> T:
    """A deep copy of data. A function, or what cannot be copied, stays itself."""
    copied: T = _copy(value, {})
    return copied


def _copy(value: Any, copies: dict[int, Any]) -> Any:
    """`copies` has each container met so far, so that a cycle is followed only once."""
    if value is None or isinstance(value, str | int | float) or callable(value):
        return value
    if (key := id(value)) in copies:
        return copies[key]
    try:
        if type(value) is dict:
            copies[key] = {}
            copies[key].update({name: _copy(item, copies) for name, item in value.items()})
        elif type(value) is list:
            copies[key] = []
            copies[key].extend([_copy(item, copies) for item in value])
        elif type(value) is tuple:
            copies[key] = tuple(_copy(item, copies) for item in value)
        elif isinstance(value, Mapping | Set | list) or _is_record(value):
            copies[key] = copy.deepcopy(value)
    except (TypeError, RecursionError):
        copies[key] = value
    return copies.get(key, value)


def is_bare(value: Any) -> bool:
    """`None`, a bool, zero or something empty: what can be had without any work by the agent."""
    if isinstance(value, str | bytes | list | tuple | Mapping | Set | int | float):
        return value is True or not value
    return value is None


def fields_of(value: Any) -> Any:
    """A Pydantic model or a dataclass as a dict of its fields; anything else as it is."""
    if isinstance(value, BaseModel):
        return dict(value)
    if _is_record(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value


def difference(actual: Any, expected: Any, path: str = "") -> str | None:
    """Where two values first differ, or `None`. NaN equals NaN, and `True` does not equal 1."""
    if not (_is_record(actual) and _is_record(expected) and type(actual) is not type(expected)):
        actual, expected = fields_of(actual), fields_of(expected)
    where = f"at {path}: " if path else ""
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        have, want = _typed(actual), _typed(expected)
        if have != want:
            kind, keys = ("missing", want - have) if want - have else ("unexpected", have - want)
            return f"{where}{kind} key {min(show(key) for _, key in keys)}"
        return _first(((key, actual[key], expected[key]) for key in expected), path)
    if isinstance(actual, list | tuple) and isinstance(expected, list | tuple):
        if len(actual) == len(expected):
            return _first(zip(range(len(actual)), actual, expected, strict=True), path)
    elif _same(actual, expected):
        return None
    plain = f"{where}expected {show(expected)}, got {show(actual)}"
    are_texts = isinstance(actual, str) and isinstance(expected, str)
    hidden = hidden_difference(actual, expected) if are_texts else None
    return f"{plain}. {hidden}" if hidden else plain


def _first(pairs: Iterable[tuple[Any, Any, Any]], path: str) -> str | None:
    found = (difference(actual, expected, f"{path}[{key!r}]") for key, actual, expected in pairs)
    return next(filter(None, found), None)


def _same(actual: Any, expected: Any) -> bool:
    if isinstance(actual, bool) != isinstance(expected, bool):
        return False
    if isinstance(actual, Set) and isinstance(expected, Set):
        return _typed(actual) == _typed(expected)
    return bool(actual == expected or (actual != actual and expected != expected))


def _typed(keys: Iterable[Any]) -> set[tuple[bool, Any]]:
    return {(isinstance(key, bool), key) for key in keys}


def _is_record(value: Any) -> bool:
    return isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value))
