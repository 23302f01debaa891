"""Validates a value against a Pydantic model, a type annotation or a JSON Schema."""

import inspect
import json
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from evalyard.model.errors import AuthoringError
from evalyard.runtime.secrets import clip
from evalyard.scoring import arguments
from evalyard.scoring.display import as_text, show

Validator = Callable[[Any], str | None]
_WANTED = "a Pydantic model, a type or a JSON Schema dict"
_KEYWORDS = {
    "object": "properties required",
    "array": "items prefixItems contains minItems maxItems",
    "string": "pattern minLength maxLength",
    "number": "minimum maximum exclusiveMinimum exclusiveMaximum",
}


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

    def flaw(value: Any) -> str | None:
        try:
            adapter.validate_python(value)
        except ValidationError as error:
            return "; ".join(
                _at(found["loc"], f"{found['msg']} (got {show(found['input'], 80)})")
                for found in error.errors()[:3]
            )
        return None

    return flaw


@lru_cache(maxsize=256)
def _json_schema(text: str) -> Validator:
    import jsonschema
    from referencing import Registry

    schema = json.loads(text)
    dialect = jsonschema.validators.validator_for(schema)
    try:
        dialect.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise AuthoringError(f"matches: the JSON Schema is invalid: {error.message}") from None
    if not schema.keys() & dialect.VALIDATORS.keys():
        hint = " It has no JSON Schema keyword, so anything would pass. To compare, use equals()."
        arguments.refuse("matches", _WANTED, schema, hint)
    # Each keyword passes over values of other types, such as plain text or a missing output.
    if implied := [kind for kind, words in _KEYWORDS.items() if schema.keys() & words.split()]:
        schema.setdefault("type", implied if len(implied) > 1 else implied[0])
    # An empty registry, or a remote `$ref` would be fetched.
    checker = dialect(schema, registry=Registry(), format_checker=dialect.FORMAT_CHECKER)

    def flaw(value: Any) -> str | None:
        data = value if isinstance(value, str) else json.loads(as_text(value))
        error = jsonschema.exceptions.best_match(checker.iter_errors(data))
        return None if error is None else _at(error.absolute_path, clip(error.message, 300))

    return flaw


def _at(path: Iterable[Any], problem: str) -> str:
    place = ".".join(map(str, path))
    return f"{place}: {problem}" if place else problem
