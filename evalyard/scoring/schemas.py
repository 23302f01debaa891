"""Validates a value against a Pydantic model, a type annotation or a JSON Schema."""

import inspect
import json
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import from_json

from evalyard.scoring import arguments
from evalyard.scoring.display import as_text, show

Validator = Callable[[Any], str | None]
_WANTED = "a Pydantic model, a type or a JSON Schema dict"
_FENCE = re.compile(r"^ *```\w*|```(?= *\r?$)", re.MULTILINE)


def validator(schema: Any) -> Validator:
    """A function that says what is wrong with a value, or `None` when it is valid."""
    if isinstance(schema, str | re.Pattern):
        arguments.refuse("matches", _WANTED, schema, " For a regex, use includes(re.compile(...)).")
    if inspect.isroutine(schema):
        arguments.refuse("matches", _WANTED, schema, " For a function, use satisfies(...).")
    try:
        if isinstance(schema, Mapping):
            return _json_schema(json.dumps(dict(schema)))
        return _annotation(schema)
    except (TypeError, PydanticUserError):
        arguments.refuse("matches", _WANTED, schema)


def _annotation(annotation: Any) -> Validator:
    adapter = TypeAdapter(annotation)

    def flaw(validate: Callable[[Any], Any], value: Any) -> str | None:
        try:
            validate(value)
        except ValidationError as error:
            return "; ".join(
                _at(found["loc"], f"{found['msg']} (got {show(found['input'], 80)})")
                for found in error.errors()[:3]
            )
        return None

    def describes_structure() -> bool:
        from evalyard.scoring.json_schema import describes_structure

        try:
            return describes_structure(adapter.json_schema())
        except PydanticUserError:  # It has a class that JSON Schema cannot express.
            return True

    return _parsing_text(
        lambda value: flaw(adapter.validate_python, value),
        lambda source: flaw(adapter.validate_json, source),
        describes_structure,
    )


@lru_cache(maxsize=256)
def _json_schema(text: str) -> Validator:
    from evalyard.scoring.json_schema import JsonSchema, describes_structure

    schema = json.loads(text)
    checker, is_structure = JsonSchema(schema), describes_structure(schema)

    def flaw(value: Any) -> str | None:
        error = checker.error(value if isinstance(value, str) else json.loads(as_text(value)))
        return None if error is None else _at(*error)

    return _parsing_text(flaw, lambda source: flaw(json.loads(source)), lambda: is_structure)


def _parsing_text(
    of_value: Validator, of_json: Validator, describes_structure: Callable[[], bool]
) -> Validator:
    """For a schema that describes structure, text stands for the JSON that it holds."""

    def flaw(value: Any) -> str | None:
        source = _json_in(value) if isinstance(value, str) else None
        if source is None or not describes_structure():
            return of_value(value)
        why_not = of_json(source)
        # `42` may also be meant as text, where the schema allows text beside the structure.
        if why_not and source[0] not in "{[" and of_value(value) is None:
            return None
        return why_not

    return flaw


def _json_in(text: str) -> str | None:
    """The text if it is JSON, or else its only Markdown code block if that is."""
    pieces = _FENCE.split(text, maxsplit=3)
    blocks = [pieces[1]] if len(pieces) == 3 else []
    for source in (text, *blocks):
        source = source.strip().removeprefix("\ufeff").lstrip()
        try:
            from_json(source.encode(), allow_inf_nan=False)
        except ValueError:
            continue
        return source
    return None


def _at(path: Iterable[Any], problem: str) -> str:
    place = ".".join(map(str, path))
    return f"{place}: {problem}" if place else problem
