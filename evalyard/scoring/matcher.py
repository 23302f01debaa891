"""What `t.check` and `t.require` apply to a value."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

from evalyard.model.errors import AuthoringError
from evalyard.scoring.grade import GATE, Grade, Graded, Weight, Weighted
from evalyard.scoring.values import snapshot


@dataclass(frozen=True, repr=False)
class Matcher(Weighted):
    """Immutable: `at_least`, `gate` and `optional` return a new one."""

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
