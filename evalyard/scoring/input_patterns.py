"""The language in which an assertion describes a tool's input."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from evalyard.model.errors import AuthoringError
from evalyard.scoring.display import as_text
from evalyard.scoring.grade import Grade, truth
from evalyard.scoring.matchers import Matcher
from evalyard.scoring.text_search import found, found_within
from evalyard.scoring.values import difference, fields_of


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
