"""An experiment's `matrix`: its axes, and the name and settings of each cell."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, product
from typing import Any

from evalyard.adapters.agent import Agent
from evalyard.model.errors import UsageError
from evalyard.runtime.digest import digest
from evalyard.runtime.secrets import is_secret_name, mask, remember_variables

MOST_CELLS = 1000
SETTINGS = ("agent", "model", "reasoning_effort")
"""The axes that are an experiment's own fields. Any other is a flag."""
_LONGEST_LABEL = 48
_PLAIN = re.compile(r"[\w.+-]+([ /:@][\w.+-]+)*")

Matrix = dict[str, list[Any] | dict[Any, Any]]


def as_matrix(given: Any) -> Matrix:
    """Checks the shape and the size, and reads any iterable into a list."""
    if not isinstance(given, Mapping) or not given:
        raise _mistake('Give the values of each axis, as in matrix={"model": ["a", "b"]}.')
    matrix: Matrix = {}
    for key, values in given.items():
        if not isinstance(key, str):
            raise _mistake(f"The name of an axis is text, and {key!r} is not.")
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise _mistake(f"The axis {key!r} is one value. Give a list, or a dict of names.")
        if isinstance(values, Mapping):
            matrix[key] = dict(values)
        else:
            matrix[key] = list(islice(values, MOST_CELLS + 1))
        if not matrix[key]:
            raise _mistake(f"The axis {key!r} is empty, which leaves no cell. Give it a value.")
        if len(matrix[key]) > MOST_CELLS:
            raise _mistake(f"The axis {key!r} alone makes more than {MOST_CELLS:,} cells.")
    if (cells := math.prod(map(len, matrix.values()))) > MOST_CELLS:
        sizes = " x ".join(f"{len(values)} {key}" for key, values in matrix.items())
        raise _mistake(f"{sizes} makes {cells:,} cells, and the most is {MOST_CELLS:,}.")
    return matrix


def combinations(matrix: Matrix) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each cell's name, and its value on each axis.

    The name depends on neither the order of the axes nor the other values of an axis.
    """
    keys = [key for key in SETTINGS if key in matrix] + sorted(matrix.keys() - set(SETTINGS))
    for chosen in product(*(_labelled(key, matrix[key]).items() for key in keys)):
        labels, values = zip(*chosen, strict=True)
        yield ",".join(labels), dict(zip(keys, values, strict=True))


def _labelled(key: str, values: list[Any] | dict[Any, Any]) -> dict[str, Any]:
    if isinstance(values, dict):
        pairs = [(_slug(str(name)), value) for name, value in values.items()]
    else:
        pairs = [(_label(key, value), value) for value in values]
    labelled: dict[str, Any] = {}
    for label, value in pairs:
        if not label or label in labelled:
            problem = f"Two values would be called {label!r}" if label else "A name is empty"
            raise _mistake(
                f"{problem} on the axis {key!r}. Give each value a name of its own, "
                f'as in "{key}": {{"first": ..., "second": ...}}.'
            )
        labelled[label] = value
    return labelled


def _label(key: str, value: Any) -> str:
    """A short word stands for itself. Long text, structures and credentials become a digest."""
    if isinstance(value, Agent):
        return _slug(value.name)
    if value is None or isinstance(value, bool | int | float):
        return f"{_slug(key)}={str(value).lower()}"
    remember_variables({key: value})
    short = isinstance(value, str) and len(value) <= _LONGEST_LABEL
    if short and _PLAIN.fullmatch(value) and not is_secret_name(key) and mask(value) == value:
        return _slug(value)
    return f"{_slug(key)}={digest(json.dumps(value, sort_keys=True, default=repr))[:6]}"


def _slug(text: str) -> str:
    """Needs no quotes in a shell, and has neither the `/` of groups nor the `,` between axes."""
    return re.sub(r"[^\w.+:@-]+", "-", text.strip())


def _mistake(text: str) -> UsageError:
    return UsageError(f"define_experiment: matrix: {text}")
