"""Matchers for `t.check` and `t.require`."""

from evalyard.scoring.matchers import (
    Matcher,
    command_succeeded,
    equals,
    equals_number,
    excludes,
    from_autoevals,
    includes,
    is_defined,
    is_false,
    is_true,
    make_assertion,
    matches,
    satisfies,
    similarity,
)

__all__ = [
    "Matcher",
    "command_succeeded",
    "equals",
    "equals_number",
    "excludes",
    "from_autoevals",
    "includes",
    "is_defined",
    "is_false",
    "is_true",
    "make_assertion",
    "matches",
    "satisfies",
    "similarity",
]
