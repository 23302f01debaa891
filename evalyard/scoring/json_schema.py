"""JSON Schema, without the ways in which the standard lets a value through unchecked.

It ignores keywords and formats that it does not know, and each keyword passes over values of other
types: `required` holds for `Sorry, no.`. This module is slow to import.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import jsonschema
from pydantic import AnyUrl
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from evalyard.model.errors import AuthoringError, did_you_mean
from evalyard.runtime.secrets import clip
from evalyard.scoring.display import show

Schema = dict[str, Any]

_KEYWORDS_BY_TYPE = {
    "object": "properties required additionalProperties patternProperties propertyNames "
    "minProperties maxProperties dependencies dependentRequired dependentSchemas "
    "unevaluatedProperties",
    "array": "items prefixItems additionalItems contains minItems maxItems uniqueItems "
    "unevaluatedItems",
    "string": "pattern minLength maxLength format",
    "number": "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
}
# These check nothing by themselves: they describe, or another keyword reads them.
_PASSIVE_KEYWORDS = {
    *("$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$comment"),
    *("$defs", "definitions", "then", "else", "minContains", "maxContains"),
    *("exclusiveMinimum", "exclusiveMaximum", "contentEncoding", "contentMediaType"),
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("contentSchema", "discriminator", "example", "externalDocs", "nullable", "propertyOrdering"),
}
# OpenAPI's and Pydantic's hints about storage, which any value of the right type meets.
_PASSIVE_FORMATS = {"int32", "int64", "float", "double", "binary", "password", "path"}
_FORMATS = jsonschema.FormatChecker()
_FORMATS.checks("uri", ValueError)(lambda text: not isinstance(text, str) or bool(AnyUrl(text)))


class JsonSchema:
    """A checked schema. One with an unknown keyword or format raises `AuthoringError`."""

    def __init__(self, schema: Schema) -> None:
        dialect = jsonschema.validators.validator_for(schema)
        try:
            dialect.check_schema(schema)
        except jsonschema.SchemaError as error:
            raise AuthoringError(f"matches: the JSON Schema is invalid: {error.message}") from None
        if not schema.keys() & dialect.VALIDATORS.keys():
            raise AuthoringError(
                f"matches: {show(schema)} has no JSON Schema keyword, so anything would pass. "
                "To compare, use equals()."
            )
        _refuse_unknown(_resource(schema), {*dialect.VALIDATORS, *_PASSIVE_KEYWORDS})
        self._root = schema
        # An empty registry, or a remote `$ref` would be fetched.
        self._checker = dialect(schema, registry=Registry(), format_checker=_FORMATS)

    def error(self, data: Any) -> tuple[Iterable[Any], str] | None:
        """The path and the message of what is most wrong with the data, if anything is."""
        if error := jsonschema.exceptions.best_match(self._checker.iter_errors(data)):
            return error.absolute_path, clip(error.message, 300)
        if self._describes(self._root, data):
            return None
        types = " or ".join(map(repr, sorted(_implied(_in_place(self._root, self._root)))))
        return (), f"{show(data)} is not of type {types}, or fits no branch that is for its type"

    def _describes(self, schema: Schema | bool, data: Any) -> bool:
        """Whether valid data is so on its merits, and not because no keyword is for its type."""
        if isinstance(schema, bool) or _states_type(schema):
            return True
        if types := _implied([schema]):
            return self._is_any(data, types)
        if branches := schema.get("anyOf") or schema.get("oneOf"):
            valid = (one for one in branches if self._checker.evolve(schema=one).is_valid(data))
            return any(self._describes(one, data) for one in valid)
        parts = [*schema.get("allOf", ()), *_referred(schema, self._root)]
        if any(map(_states_type, parts)):
            return True
        if parts:
            return all(self._describes(one, data) for one in parts)
        types = _implied(_in_place(schema, self._root))
        return not types or self._is_any(data, types)

    def _is_any(self, data: Any, types: Iterable[str]) -> bool:
        return any(self._checker.is_type(data, type) for type in types)


def describes_structure(schema: Schema) -> bool:
    """Whether the schema speaks of the value as an object or an array."""
    parts = list(_in_place(schema, schema))
    types = _implied(parts)
    for part in parts:
        stated = part.get("type", [])
        types.update([stated] if isinstance(stated, str) else stated)
        if any(isinstance(one, dict | list) for one in [part.get("const"), *part.get("enum", ())]):
            return True
    return bool(types & {"object", "array"})


def _states_type(schema: Schema | bool) -> bool:
    return isinstance(schema, dict) and bool(schema.keys() & {"type", "const", "enum"})


def _implied(schemas: Iterable[Schema]) -> set[str]:
    keywords = {keyword for schema in schemas for keyword in schema}
    return {type for type, words in _KEYWORDS_BY_TYPE.items() if keywords & {*words.split()}}


def _in_place(schema: Schema, root: Schema) -> Iterator[Schema]:
    """The schema, and those within it that apply to the same value."""
    seen, waiting = set(), [schema]
    while waiting:
        one = waiting.pop()
        if isinstance(one, dict) and id(one) not in seen:
            seen.add(id(one))
            yield one
            waiting += [part for key in ("allOf", "anyOf", "oneOf") for part in one.get(key, ())]
            waiting += [one[key] for key in ("not", "if", "then", "else") if key in one]
            waiting += _referred(one, root)


def _referred(schema: Schema, root: Schema) -> list[Any]:
    reference = schema.get("$ref") or schema.get("$dynamicRef")
    if reference is None:
        return []
    try:
        return [Registry().resolver_with_root(_resource(root)).lookup(reference).contents]
    except Unresolvable:  # The validator reports it, or knows it as a metaschema.
        return []


def _resource(schema: Schema) -> Resource[Any]:
    return specification_with(schema.get("$schema", ""), DRAFT202012).create_resource(schema)


def _refuse_unknown(resource: Resource[Any], known: set[str]) -> None:
    schema = resource.contents
    if not isinstance(schema, dict):
        return
    for keyword in schema:
        if keyword not in known and not keyword.startswith("x-"):
            hint = did_you_mean(keyword, known) or " Remove it, or start its name with x-."
            raise AuthoringError(f"matches: the keyword {keyword!r} would check nothing.{hint}")
    if "format" in schema and schema["format"] not in {*_FORMATS.checkers, *_PASSIVE_FORMATS}:
        raise AuthoringError(
            f"matches: the format {schema['format']!r} would check nothing. Use a pattern, "
            f"a Pydantic type or one of {', '.join(sorted(_FORMATS.checkers))}."
        )
    for inner in resource.subresources():
        _refuse_unknown(inner, known)
