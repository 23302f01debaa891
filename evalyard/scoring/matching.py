"""The language in which an assertion describes a tool's input."""

import inspect
import re
from collections.abc import Mapping, Set
from typing import Any

from evalyard.model.errors import AuthoringError
from evalyard.scoring.arguments import Needle
from evalyard.scoring.display import as_text
from evalyard.scoring.grade import Grade, truth
from evalyard.scoring.matcher import Matcher
from evalyard.scoring.values import difference, fields_of


def found(needle: Needle, text: str) -> bool:
    """Whether the text contains the string, or the pattern is found in it."""
    return needle in text if isinstance(needle, str) else needle.search(text) is not None


def found_within(needle: Needle, value: Any) -> bool:
    """Whether a string inside the value has it. As JSON or a repr, escapes could hide it."""
    value = fields_of(value)
    if isinstance(value, str | bytes):
        return found(needle, value if isinstance(value, str) else value.decode(errors="replace"))
    items = value.values() if isinstance(value, Mapping) else value
    is_container = isinstance(value, Mapping | list | tuple | Set)
    return is_container and any(found_within(needle, item) for item in items)


def text_fits(wanted: Needle | None, text: str | None) -> bool:
    """A filter on a field: none at all, an exact string or a pattern."""
    if wanted is None or text is None:
        return wanted is None
    return wanted == text if isinstance(wanted, str) else found(wanted, text)


def fits(expected: Any, actual: Any) -> bool:
    """Compares recursively, by the type of the expected value."""
    if isinstance(expected, Mapping):
        actual = fields_of(actual)
        return isinstance(actual, Mapping) and all(
            key in actual and fits(item, actual[key]) for key, item in expected.items()
        )
    if isinstance(expected, list | tuple):
        return (
            isinstance(actual, list | tuple)
            and len(actual) == len(expected)
            and all(map(fits, expected, actual))
        )
    if isinstance(expected, re.Pattern):
        return found(expected, as_text(actual)) or found_within(expected, actual)
    if isinstance(expected, Matcher):
        return _passes(expected, actual)
    if callable(expected):
        return truth(expected(actual))
    return difference(actual, expected) is None


def _passes(matcher: Matcher, actual: Any) -> bool:
    grade = matcher.grade(actual)
    if inspect.iscoroutine(grade):
        grade.close()
    if not isinstance(grade, Grade):
        raise AuthoringError(f"{matcher!r} is async or asks a judge, so it cannot be in input=.")
    if grade.score is None:
        raise AuthoringError(f"{matcher!r}: {grade.detail}")
    return matcher.weight.as_gate().status(grade.score) == "passed"
