"""Checks on what an author hands to an assertion. A wrong argument must not pass by default."""

import math
import os
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any, NoReturn

from evalyard.model.errors import AuthoringError, UsageError, did_you_mean
from evalyard.model.scores import BUILT_IN
from evalyard.runtime.secrets import block_named
from evalyard.scoring.display import show

Needle = str | re.Pattern[str]


def refuse(caller: str, wanted: str, value: Any, hint: str = "") -> NoReturn:
    raise AuthoringError(f"{caller} needs {wanted}, but got {show(value)}.{hint}")


def text(value: Any, caller: str, wanted: str) -> str:
    if not isinstance(value, str) or not value.strip():
        refuse(caller, wanted, value)
    return value


def score_name(value: Any, caller: str) -> str:
    name = text(value, caller, "a name").strip()
    if len(name) > 200 or not name.isprintable():
        refuse(caller, "a name on one line, of up to 200 characters", value)
    if name in BUILT_IN:
        refuse(caller, "a name of your own", value, " Evalyard measures that itself.")
    return name


def measurement(value: Any, caller: str) -> float:
    """A number in any unit. The limit keeps sums of squares finite."""
    with suppress(OverflowError):
        if isinstance(value, Real | Decimal) and abs(float(value)) <= 1e60:
            return float(value)
    refuse(caller, "a number between -1e60 and 1e60", value)


def needle(value: Any, caller: str) -> Needle:
    source = value.pattern if isinstance(value, re.Pattern) else value
    if not isinstance(source, str):
        refuse(caller, "a string or a compiled pattern", value)
    if not source:
        raise AuthoringError(
            f"{caller} got an empty string, which is found in any text. Is a dataset cell blank?"
        )
    return value if isinstance(value, re.Pattern) else source


def optional_needle(value: Any, caller: str) -> Needle | None:
    return None if value is None else needle(value, caller)


def texts(values: Any, caller: str, wanted: str) -> tuple[str, ...]:
    """A non-empty series of names. One string is refused: it would be read letter by letter."""
    is_series = isinstance(values, Iterable) and not isinstance(values, str)
    items = tuple(values) if is_series else ()
    if not items or not all(isinstance(item, str) and item for item in items):
        refuse(caller, f"a list of {wanted}", values)
    return items


def one_of(value: Any, known: Collection[str], caller: str, wanted: str) -> None:
    if not isinstance(value, str) or value not in known:
        refuse(caller, f"{wanted} ({', '.join(known)})", value, did_you_mean(str(value), known))


def count(value: Any, caller: str, least: int = 0) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        refuse(caller, f"a whole number, {least} or more", value)


def amount(value: Any, caller: str) -> None:
    if not _within(value, math.inf):
        refuse(caller, "a number, 0 or more", value)


def threshold(value: Any, caller: str) -> float:
    if not is_fraction(value):
        refuse(caller, "a threshold from 0 to 1", value)
    return float(value)


def function(value: Callable[..., Any], caller: str) -> None:
    if not callable(value):
        refuse(caller, "a function", value)


def key_variable(name: str | None) -> str | None:
    """Refuses a key that is given as `api_key_env`. A validation error would show it."""
    if name is None or name in os.environ or block_named(name):
        return name
    if not name.isidentifier() or (not name.isupper() and name in os.environ.values()):
        raise UsageError(
            "api_key_env is the name of a variable, not its value. "
            "For a Secret block, write prefect.blocks.secret.NAME."
        )
    return name


def is_fraction(value: Any) -> bool:
    return _within(value, 1)


def _within(value: Any, most: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) <= most
