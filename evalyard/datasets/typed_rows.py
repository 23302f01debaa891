"""A row as an instance of the user's model. No value is dropped for the way its name is spelt."""

import re
import reprlib
from datetime import date
from decimal import Decimal
from functools import lru_cache
from numbers import Number
from typing import Any, TypeVar, get_args, get_origin

from pydantic import AliasChoices, BaseModel, ValidationError

from evalyard.model.checking import explain

M = TypeVar("M", bound=BaseModel)

_THOUSANDS_OR_DECIMAL = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_SERIAL_DAY = re.compile(r"\d{5}(\.\d+)?")
# From 1E+11 on, a spreadsheet writes a number like this by dropping its last digits.
_SCIENTIFIC = re.compile(r"\s*[-+]?\d(\.\d+)?[eE]\+?(0*\d|10)\s*")


def typed_row(row: dict[str, Any], model: type[M], delimiter: str | None) -> M:
    """Raises `ValueError`. Only a table's row, whose values are all text, has a `delimiter`."""
    try:
        if delimiter is None:
            return model.model_validate(row := _respelt(row, model))
        row = dict(zip(_spelling(tuple(row), model), row.values(), strict=True))
        typed = _from_cells(row, model)
    except ValidationError as error:
        problem = explain(error, model)
        if problem.endswith("is required."):
            problem += f" The row has {reprlib.repr(list(row))}; Field(alias=...) names one."
        raise ValueError(problem) from None
    _refuse_ambiguous(row, typed, delimiter)
    return typed


def _respelt(value: Any, annotation: Any) -> Any:
    """The value with its keys as the models in this annotation spell them, at any depth."""
    if not isinstance(value, dict | list):
        return value
    if isinstance(value, dict) and isinstance(annotation, type(BaseModel)):
        validators = annotation.__pydantic_decorators__.model_validators.values()
        if any(each.info.mode != "after" for each in validators):
            return value  # The model reads the keys itself.
        kinds = _annotations(annotation)
        pairs = zip(_spelling(tuple(value), annotation), value.values(), strict=True)
        return {key: _respelt(item, kinds.get(key)) for key, item in pairs}
    inner = [each for each in get_args(annotation) if each not in (type(None), ...)]
    if isinstance(value, dict) and get_origin(annotation) is dict and inner:
        return {key: _respelt(item, inner[-1]) for key, item in value.items()}
    if len(inner) != 1:
        return value
    if isinstance(value, list) and type(None) not in get_args(annotation):
        return [_respelt(item, inner[0]) for item in value]
    return _respelt(value, inner[0])


@lru_cache(maxsize=256)
def _keys(model: type[BaseModel]) -> dict[str, list[str]]:
    """For each field, the keys that fill it."""
    keys = {}
    for name, field in model.model_fields.items():
        alias = field.validation_alias or name
        choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
        keys[name] = [each for each in choices if isinstance(each, str)]
    return {name: found for name, found in keys.items() if found}


@lru_cache(maxsize=256)
def _annotations(model: type[BaseModel]) -> dict[str, Any]:
    fields = model.model_fields
    return {key: fields[name].annotation for name, keys in _keys(model).items() for key in keys}


@lru_cache(maxsize=256)
def _spelling(columns: tuple[str, ...], model: type[BaseModel]) -> list[str]:
    """`Max cost` and `maxCost` fill the field `max_cost`, which would else keep its default."""
    unfilled = {
        _plain(spelling): keys[0]
        for name, keys in _keys(model).items()
        if not set(keys) & set(columns)
        for spelling in (name, *keys)
    }
    exact = _annotations(model)
    spelt = [each if each in exact else unfilled.get(_plain(each), each) for each in columns]
    if len(set(spelt)) < len(spelt):
        raise ValueError(
            "two columns differ only in case or punctuation, and fit one field. Rename one."
        )
    return spelt


def _plain(name: object) -> str:
    return re.sub(r"[\W_]+", "", str(name).casefold()) or str(name)


def _from_cells(row: dict[str, str], model: type[M]) -> M:
    """A blank cell that its field refuses stands for the default, or else for `None`."""
    try:
        return model.model_validate(row, strict=False)
    except ValidationError as error:
        problems = error.errors()
    required = {
        key
        for name, keys in _keys(model).items()
        if model.model_fields[name].is_required()
        for key in keys
    }
    values: dict[Any, Any] = dict(row)
    for problem in problems:
        key = problem["loc"][0] if problem["loc"] else None
        if not isinstance(key, str) or key not in row:
            continue
        if not row[key].strip():
            values[key] = None
            if key not in required:
                del values[key]
        elif problem["type"] == "int_parsing" and _SCIENTIFIC.fullmatch(row[key]):
            values[key] = Decimal(row[key])
    return model.model_validate(values, strict=False)


def _refuse_ambiguous(row: dict[str, str], typed: BaseModel, delimiter: str) -> None:
    for name, keys in _keys(type(typed)).items():
        cell, value = row.get(keys[0], "").strip(), getattr(typed, name)
        if isinstance(value, date) and _SERIAL_DAY.fullmatch(cell):
            raise ValueError(
                f"{name} is {cell!r}, which could be a spreadsheet's day number or seconds since "
                "1970. Write it as 2024-01-31 or 2024-01-31T09:30."
            )
        # Semicolons are the mark of a locale in which 1.234 is over a thousand.
        if delimiter == ";" and isinstance(value, Number) and _THOUSANDS_OR_DECIMAL.fullmatch(cell):
            raise ValueError(
                f"{name} is {cell!r}, whose dot could mark thousands or decimals in a file with "
                f"semicolons. Write {cell.replace('.', '')} or {cell}0."
            )
