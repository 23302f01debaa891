"""What grading one assertion yields, and how much that counts."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn, Self, TypeAlias

from evalyard.model.errors import AuthoringError
from evalyard.model.evidence import (
    Artifact,
    AssertionStatus,
    Better,
    HiddenTest,
    Judgement,
    Severity,
)
from evalyard.model.usage import Usage
from evalyard.scoring import arguments
from evalyard.scoring.display import show

GATE_THRESHOLD = 0.5


class Grade(NamedTuple):
    """A score in [0, 1], or `None` with the reason in `detail`."""

    score: float | None
    detail: str = ""
    evidence: str = ""
    unverified: bool = False
    """No violation was seen, but the agent did not report enough to rule one out."""
    presumed: bool = False
    """It may hold only because the agent broke off, as `excludes` does for an empty reply."""
    infra: bool = False
    """A judge or the sandbox is why there is no score."""
    judge_unusable: bool = False
    judgement: Judgement | None = None
    rationale: str | None = None
    usage: Usage | None = None
    cost_usd: float | None = None
    hidden_tests: tuple[HiddenTest, ...] = ()
    artifacts: tuple[Artifact, ...] = ()

    @staticmethod
    def of(passed: bool, why_not: str, evidence: str = "", *, presumed: bool = False) -> "Grade":
        return Grade(float(passed), "" if passed else why_not, evidence, presumed=presumed)


PASSED = Grade(1.0)


@dataclass(frozen=True)
class Question:
    """What to ask a judge. `scorer` makes an autoevals scorer, given that module."""

    name: str
    scorer: Callable[[Any], Any]
    output: Any
    """A `Material`, or the value that a matcher was applied to."""
    arguments: Mapping[str, Any]
    model: str | None = None
    presumed: bool = True


Graded: TypeAlias = "Grade | Question | Awaitable[Graded]"


def scored(score: Any, evidence: str) -> Grade:
    """The grade for what a user's scoring function returned."""
    if isinstance(score, bool) or arguments.is_fraction(score):
        detail = "" if score == 1 else f"scored {score:.3g}"
        return Grade(float(score), detail, evidence, presumed=True)
    return Grade(None, f"the score is {show(score)}, not a bool or a number in [0, 1]", evidence)


def truth(value: Any) -> bool:
    """`bool(value)`, refusing what is true whatever the agent did."""
    if value is True or value is False:
        return value
    if inspect.isawaitable(value):
        if inspect.iscoroutine(value):
            value.close()
        raise AuthoringError("An awaitable is always true, and this one is not awaited.")
    if isinstance(value, Iterator | AsyncIterator):
        raise AuthoringError(
            "A generator or iterator is always true. Wrap it in all(...), any(...) or list(...)."
        )
    if isinstance(getattr(value, "exit_code", None), int):
        raise AuthoringError(
            "A command's result is always true. Use t.check(result, command_succeeded())."
        )
    if inspect.isroutine(value) and not inspect.ismodule(getattr(value, "__self__", inspect)):
        raise AuthoringError(f"A method is always true. Call it: {value.__name__}().")
    return bool(value)


@dataclass(frozen=True)
class Weight:
    """How an assertion counts. A soft one with no threshold only records its score."""

    severity: Severity = "gate"
    threshold: float | None = GATE_THRESHOLD
    optional: bool = False
    name: str | None = None
    """The name that the eval gave it."""
    better: Better | None = None
    """Set only for a metric."""
    pass_mark: float = GATE_THRESHOLD
    """The threshold that it gets when it becomes a gate without one."""

    def as_gate(self) -> "Weight":
        threshold = self.pass_mark if self.threshold is None else self.threshold
        return replace(self, severity="gate", threshold=threshold)

    def status(self, score: float | None) -> AssertionStatus:
        if score is None:
            return "unavailable"
        return "passed" if self.threshold is None or score >= self.threshold else "failed"


GATE = Weight()
SCORE_ONLY = Weight("soft", None)


class Weighted(ABC):
    """The calls that matchers and handles share."""

    weight: Weight

    @abstractmethod
    def _weighing(self, weight: Weight) -> Self: ...

    @abstractmethod
    def __bool__(self) -> NoReturn:
        """Raises, since `assert` on a matcher or a handle would always hold."""

    def at_least(self, threshold: float) -> Self:
        """Makes it soft: a lower score fails the attempt only under `--strict`.

        Args:
            threshold: The lowest score that passes, from 0 to 1.
        """
        threshold = arguments.threshold(threshold, "at_least")
        return self._weighing(replace(self.weight, severity="soft", threshold=threshold))

    def gate(self, threshold: float | None = None) -> Self:
        """Makes it a gate: a lower score fails the attempt.

        Args:
            threshold: The lowest score that passes. Default: its present one, else 0.5.
        """
        if threshold is None:
            return self._weighing(self.weight.as_gate())
        threshold = arguments.threshold(threshold, "gate")
        return self._weighing(replace(self.weight, severity="gate", threshold=threshold))

    def optional(self) -> Self:
        """Lets it be `unavailable` without harm."""
        return self._weighing(replace(self.weight, optional=True))

    def named(self, name: str) -> Self:
        """Gives it a `name`, under which its score is reported, compared and bounded."""
        return self._weighing(replace(self.weight, name=arguments.score_name(name, "named")))
