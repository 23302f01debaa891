"""The one place where what is about to be written is masked, and made fit for JSON."""

import dataclasses
import math
import operator
from collections.abc import Mapping
from datetime import date, datetime, time
from enum import Enum
from functools import lru_cache
from types import NoneType
from typing import Any, TypeVar, cast

from pydantic import BaseModel
from pydantic_core import to_json

from evalyard.model.attempt import AttemptResult
from evalyard.model.base import InputModel, StoredModel
from evalyard.runtime.secrets import MASK, MIN_LENGTH, mask

MAX_DEPTH = 100
"""JSON parsers refuse much deeper nesting."""

_LONG_NUMBER = 10 ** (MIN_LENGTH - 1)
_MAX_INT_BITS = 10_000
_SAFE_FIELDS = frozenset({NoneType, bool, datetime})
_IDS = frozenset(
    {"run_id", "experiment", "eval_id", "eval_ids", "cached_from", "rescored_from", "findings"}
    | {"flow_run_id", "task_run_id", "trace_id", "span_id", "parent_span_id", "git_commit"}
    | {"fingerprint", "eval_hash", "row_hash", "project"}
)

M = TypeVar("M", bound=InputModel | StoredModel)


def sanitize(result: AttemptResult) -> AttemptResult:
    """The result as it may be shown and stored: no credential, and only what JSON can hold."""
    sanitized = sanitize_model(result)
    if sanitized.turns is not result.turns and MASK.encode() in to_json(sanitized.turns):
        return sanitized.model_copy(update={"masked": True})
    return sanitized


def sanitize_model(model: M) -> M:
    """Seals every field but the ids. A model that needs no change is returned as it is."""
    return cast(M, _sanitize_fields(model, ()))


def sanitize_text(text: str) -> str:
    """The text with credentials masked and halves of surrogate pairs spelt out."""
    text = mask(text)
    if not text.isascii():
        spelt = text.encode(errors="backslashreplace").decode()
        return text if spelt == text else spelt
    return text


def _sanitize_fields(model: BaseModel, above: tuple[int, ...]) -> BaseModel:
    changed = {}
    for name, value in vars(model).items():
        if type(value) in _SAFE_FIELDS or name in _IDS:
            continue
        if (sanitized := _sanitize(value, above, set())) is not value:
            changed[name] = sanitized
    return model.model_copy(update=changed) if changed else model


def _sanitize(value: Any, above: tuple[int, ...], looped: set[int]) -> Any:
    """`above` identifies the containers that the value lies in.

    `looped` are those found to lie in themselves. Each is spelt out only once, since the paths
    through a graph are too many to follow.
    """
    kind: type = type(value)
    if kind is str:
        return sanitize_text(value)
    if value is None or kind is bool or (kind in (tuple, list, dict) and not value):
        return value
    if kind is float:
        return value if math.isfinite(value) else None
    if kind is int:
        return _sanitize_int(value)
    identity = id(value)
    if identity in above or identity in looped:
        looped.add(identity)
        return "[circular]"
    if len(above) >= MAX_DEPTH:
        return "[nested too deep]"
    above = (*above, identity)
    if kind is tuple or kind is list:
        items = [_sanitize(item, above, looped) for item in value]
        return value if all(map(operator.is_, items, value)) else kind(items)
    if kind is dict:
        return _sanitize_dict(value, above, looped)
    if _is_model(kind):
        return _sanitize_fields(value, above)
    try:
        return _sanitize(_plain(value), above, looped)
    except Exception:  # A user's object can raise anything, and its attempt must still be kept.
        return f"[unreadable {kind.__name__}]"


@lru_cache(maxsize=256)
def _is_model(kind: type) -> bool:
    """Cached, since pydantic answers this question in Python."""
    return issubclass(kind, InputModel | StoredModel)


def _sanitize_int(number: int) -> int | str:
    if abs(number) < _LONG_NUMBER:
        return number
    if number.bit_length() > _MAX_INT_BITS:
        return hex(number)
    return number if (masked := mask(str(number))) == str(number) else masked


def _sanitize_dict(
    mapping: dict[Any, Any], above: tuple[int, ...], looped: set[int]
) -> dict[str, Any]:
    sanitized, same = {}, True
    for key, value in list(mapping.items()):
        name = sanitize_text(key) if type(key) is str else _sanitize(key, above, looped)
        if type(name) is not str:
            name = to_json(name).decode()
        while name in sanitized:
            name += "'"
        sanitized[name] = item = None if value is None else _sanitize(value, above, looped)
        same = same and name is key and item is value
    return mapping if same else sanitized


def _plain(value: Any) -> Any:
    """The nearest built-in value. An iterator is only named, since it may never end."""
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    # NumPy's arrays and numbers have `tolist`. Joining turns a subclass of `str` into a plain one.
    return value.tolist() if hasattr(type(value), "tolist") else "".join(str(value))
