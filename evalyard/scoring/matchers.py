"""`Matcher`, which `t.check` applies to a value, and those that `evalyard.expect` exports."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from typing import Any, NoReturn, Self, get_args

from evalyard.model.errors import AuthoringError
from evalyard.model.evidence import Severity
from evalyard.runtime.secrets import mask
from evalyard.scoring import arguments
from evalyard.scoring.arguments import Needle
from evalyard.scoring.comments import without_comments
from evalyard.scoring.display import as_evidence, show
from evalyard.scoring.grade import (
    GATE,
    Grade,
    Graded,
    Question,
    Weight,
    Weighted,
    scored,
    truth,
)
from evalyard.scoring.look_alikes import fold
from evalyard.scoring.numbers import exact, numbers_in
from evalyard.scoring.schemas import validator
from evalyard.scoring.scorers import cannot_equal, checked_inputs, weight_of
from evalyard.scoring.text_search import found, found_within
from evalyard.scoring.values import difference, is_bare, snapshot


@dataclass(frozen=True, repr=False)
class Matcher(Weighted):
    """How `t.check` grades a value. `at_least`, `gate`, `optional` and `named` return a new one.

    To make your own, call `make_assertion`.
    """

    name: str
    grade: Callable[[Any], Graded]
    weight: Weight = GATE

    def _weighing(self, weight: Weight) -> Self:
        return replace(self, weight=weight)

    def __bool__(self) -> NoReturn:
        raise AuthoringError(
            f"The matcher {self!r} has no truth value. Apply it with t.check(value, {self!r})."
        )

    def __repr__(self) -> str:
        return f"{self.name}(...)"


def apply(function: Callable[[Any], Any], value: Any, grade: Callable[[Any], Grade]) -> Graded:
    """Grades what a user's function, `def` or `async def`, returns for the value as it is now."""
    answer = function(snapshot(value) if inspect.iscoroutinefunction(function) else value)
    return _awaiting(answer, grade) if inspect.isawaitable(answer) else grade(answer)


async def _awaiting(answer: Awaitable[Any], grade: Callable[[Any], Grade]) -> Grade:
    return grade(await answer)


def _matcher(name: str, flaw: Callable[[Any], str | None], *, absence: bool = False) -> Matcher:
    """A gate that passes when `flaw` finds nothing to say about the value."""

    def grade(value: Any) -> Grade:
        why_not = flaw(value)
        presumed = absence or is_bare(value)
        return Grade.of(why_not is None, why_not or "", as_evidence(value), presumed=presumed)

    return Matcher(name, grade)


def includes(needle: Needle, strip_comments: bool = False) -> Matcher:
    """`str(value)`, or a string inside the value, contains the needle. `None` fails.

    Args:
        needle: A string, or a compiled pattern to search for.
        strip_comments: First drops `#`, `//` and `/* */` comments outside string literals.
    """
    return _search("includes", needle, strip_comments, wanted=True)


def excludes(needle: Needle, strip_comments: bool = False) -> Matcher:
    """The reverse of `includes`, except that `None` fails here too.

    Args:
        needle: A string, or a compiled pattern to search for.
        strip_comments: First drops `#`, `//` and `/* */` comments outside string literals.
    """
    return _search("excludes", needle, strip_comments, wanted=False)


def _search(name: str, needle: Needle, strip_comments: bool, *, wanted: bool) -> Matcher:
    arguments.needle(needle, name)

    def flaw(value: Any) -> str | None:
        if value is None:
            return "the value is None"
        text = without_comments(_text(value, name)) if strip_comments else _text(value, name)
        has_parts = not strip_comments and type(value) is not str
        if (found(needle, text) or (has_parts and found_within(needle, value))) == wanted:
            return None
        return f"{show(needle)} is {'not in' if wanted else 'in'} {show(text)}"

    return _matcher(name, flaw, absence=not wanted)


def _text(value: Any, caller: str) -> str:
    """`<Thing object at 0x...>` lacks any needle, whatever the thing holds."""
    kind: Any = type(value)
    is_opaque = kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__
    if is_opaque or inspect.isroutine(value) or isinstance(value, Iterator):
        arguments.refuse(caller, "text or data", value, " That has no text of its own.")
    return str(value)


def equals(expected: Any) -> Matcher:
    """Deep equality: key order is irrelevant, NaN equals NaN, 1 equals 1.0 but not `True`.

    Args:
        expected: The value to compare with. Text must be exactly the same.
    """
    expected = snapshot(expected)
    return _matcher("equals", lambda value: difference(value, expected))


def equals_number(expected: float | Decimal | Fraction | str, tolerance: float = 0) -> Matcher:
    """The value is this number, or is text whose last number is: `It comes to $1,200.00.`

    Args:
        expected: A number, or text that holds just one, as a cell of a dataset does.
        tolerance: How far off the value may be, either way.
    """
    written = numbers_in(expected) if isinstance(expected, str) else []
    wanted = written[0][1] if len(written) == 1 else exact(expected)
    if wanted is None:
        arguments.refuse("equals_number", "one finite number", expected)
    allowed = exact(tolerance)
    if allowed is None or allowed < 0:
        arguments.refuse("equals_number(tolerance=)", "a finite number, 0 or more", tolerance)
    target = f"{expected} ± {tolerance}" if tolerance else str(expected)

    def flaw(value: Any) -> str | None:
        number, shown = exact(value), show(value)
        if isinstance(value, str):
            if not (numbers := numbers_in(value)):
                return f"there is no number in {shown}"
            spelling, number = numbers[-1]
            shown = f"{show(spelling)}, the last number in {shown}"
        if number is None:
            return f"expected {target}, but cannot read as a number {shown}"
        return None if abs(number - wanted) <= allowed else f"expected {target}, got {shown}"

    return _matcher("equals_number", flaw)


def matches(schema: Any) -> Matcher:
    """The value validates against a schema.

    Where the schema describes an object or an array, text is read as JSON, bare or in a code block.

    Args:
        schema: A Pydantic model, a type annotation or a JSON Schema dict.
    """
    return _matcher("matches", validator(schema))


def similarity(expected: str) -> Matcher:
    """Scores 1 − Levenshtein distance ÷ the longer length. It is soft, at 0.6.

    Args:
        expected: The text to compare with.
    """
    if not isinstance(expected, str):
        arguments.refuse("similarity", "a string", expected)

    def grade(value: Any) -> Grade:
        from rapidfuzz.distance import Levenshtein

        if value is None:
            return Grade(0.0, "the value is None")
        text = str(value)
        got, wanted = fold(text), fold(expected)
        longer = max(len(got), len(wanted), 1)
        # One division, so that 3 edits in 10 is exactly the 0.7 that a threshold spells.
        score = (longer - Levenshtein.distance(got, wanted)) / longer
        return Grade(score, f"{show(text)} is {score:.0%} like {show(expected)}", as_evidence(text))

    return Matcher("similarity", grade, Weight("soft", 0.6))


def satisfies(predicate: Callable[[Any], Any], label: str | None = None) -> Matcher:
    """A rule of your own is true of the value.

    Args:
        predicate: Takes the value, and returns whether the rule holds. It may be `async`.
        label: What to call the assertion in the results.
    """
    arguments.function(predicate, "satisfies")

    def grade(value: Any) -> Graded:
        why_not, evidence = f"the predicate is false for {show(value)}", as_evidence(value)
        return apply(
            predicate, value, lambda held: Grade.of(truth(held), why_not, evidence, presumed=True)
        )

    return Matcher(_label(label, "satisfies"), grade)


def is_defined(label: str | None = None) -> Matcher:
    """The value is not `None`.

    Args:
        label: What to call the assertion in the results.
    """
    name = _label(label, "is_defined")
    return _matcher(name, lambda value: "the value is None" if value is None else None)


def is_true(label: str | None = None) -> Matcher:
    """The value is `True` itself, not merely true.

    Args:
        label: What to call the assertion in the results.
    """
    return _identical(_label(label, "is_true"), True)


def is_false(label: str | None = None) -> Matcher:
    """The value is `False` itself, not merely false.

    Args:
        label: What to call the assertion in the results.
    """
    return _identical(_label(label, "is_false"), False)


def _identical(name: str, wanted: bool) -> Matcher:
    return _matcher(name, lambda got: None if got is wanted else f"got {show(got)}, not {wanted}")


def _label(label: str | None, name: str) -> str:
    return name if label is None else arguments.text(label, name, "its label as text")


_CUT = "[... earlier output left out ...]"


def _end_of(output: str) -> str:
    return output if len(output) <= 1900 else f"{_CUT}\n{output[-1900:]}"


def command_succeeded() -> Matcher:
    """A command's `exit_code` is 0. A failure shows the command and the end of its output."""

    def grade(result: Any) -> Grade:
        if not hasattr(result, "exit_code"):
            arguments.refuse("command_succeeded", "the result of a command", result)
        streams = (getattr(result, stream, "") for stream in ("stdout", "stderr"))
        tail = "\n".join(_end_of(mask(text).rstrip()) for text in streams if text)
        command = show(getattr(result, "command", "the command"))
        ending = "timed out" if getattr(result, "timed_out", False) else "exited"
        lines = tail.splitlines()
        last_lines = "\n".join([_CUT, *lines[-15:]] if len(lines) > 15 else lines)
        why_not = f"{command} {ending} with code {result.exit_code}\n{last_lines}".rstrip()
        return Grade.of(result.exit_code == 0, why_not, tail)

    return Matcher("command_succeeded", grade)


def make_assertion(
    name: str,
    score: Callable[[Any], Any],
    severity: Severity = "gate",
    threshold: float | None = None,
) -> Matcher:
    """Makes a matcher from a scoring function of your own.

    Args:
        name: The assertion's name in the results.
        score: Takes the value, and returns a bool or a number from 0 to 1. It may be `async`.
        severity: `"gate"` can fail the attempt, and `"soft"` can only under `--strict`.
        threshold: The lowest score that passes. Default: 0.5 for a gate, and none for a soft one.
    """
    caller = "make_assertion"
    arguments.function(score, caller)
    arguments.one_of(severity, get_args(Severity), caller, "a severity")
    weight = Weight("soft", None if threshold is None else arguments.threshold(threshold, caller))

    def grade(value: Any) -> Graded:
        evidence = as_evidence(value)
        return apply(score, value, lambda answer: scored(answer, evidence))

    name = arguments.text(name, caller, "a name")
    return Matcher(name, grade, weight.as_gate() if severity == "gate" else weight)


def from_autoevals(scorer: Any, *, model: str | None = None, **inputs: Any) -> Matcher:
    """Makes a soft matcher from an autoevals scorer. Its requests go to the judge's endpoint.

    Args:
        scorer: The scorer's class or an instance. The value that is checked becomes its `output`.
        model: The judge's model, in place of the configured one.
        **inputs: The scorer's other arguments, such as `expected`.
    """
    if not hasattr(scorer, "eval_async"):
        arguments.refuse("from_autoevals", "an autoevals scorer, such as Factuality", scorer)
    if isinstance(scorer, type):
        name, scorer = scorer.__name__, scorer()
    else:
        name = getattr(scorer, "name", type(scorer).__name__)
    given = snapshot(checked_inputs(name, scorer, inputs))

    def grade(value: Any) -> Graded:
        if value is None:
            return Grade(0.0, "the value is None")
        if cannot_equal(scorer, value, given):
            return Grade(0.0, "only one of the two is a list or a mapping", as_evidence(value))
        return Question(name, lambda _: scorer, snapshot(value), given, model)

    return Matcher(name, grade, weight_of(name))
