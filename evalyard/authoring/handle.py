"""One recorded assertion: where it was made, in which groups, and how much it counts."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NoReturn, Self

from evalyard.authoring.locations import SourceLocation
from evalyard.model.errors import AuthoringError
from evalyard.model.evidence import AssertionResult
from evalyard.runtime.secrets import clip
from evalyard.scoring.display import MAX_EVIDENCE
from evalyard.scoring.grade import Grade, Weight, Weighted
from evalyard.scoring.outcome import Outage

_groups: ContextVar[tuple[str, ...]] = ContextVar("groups", default=())


@contextmanager
def group(title: str) -> Iterator[None]:
    token = _groups.set((*_groups.get(), title))
    try:
        yield
    finally:
        _groups.reset(token)


class Handle(Weighted):
    """A recorded assertion. `at_least`, `gate`, `optional` and `named` change it."""

    def __init__(self, name: str, weight: Weight, place: SourceLocation) -> None:
        self.name = name
        self.weight = weight
        self._place = place
        self._groups = _groups.get()

    def _weighing(self, weight: Weight) -> Self:
        self.weight = weight
        return self

    def __bool__(self) -> NoReturn:
        raise AuthoringError(
            f"{self._place}: {self.name}(...) records its own result and returns a handle, which "
            "has no truth value. Call it on a line of its own, with no `assert` or `if`."
        )

    def __repr__(self) -> str:
        return f"<the handle of {self.name}(...) at {self._place}>"

    def _result(self, grade: Grade) -> AssertionResult:
        judgement = grade.judgement
        if judgement is not None:
            passed = self.weight.as_gate().status(grade.score) == "passed"
            judgement = judgement.model_copy(update={"passed": passed})
        return (Outage if grade.infra else AssertionResult)(
            name=self.weight.name or self.name,
            named=self.weight.name is not None,
            better=self.weight.better,
            severity=self.weight.severity,
            threshold=self.weight.threshold,
            optional=self.weight.optional,
            status=self.weight.status(grade.score),
            score=grade.score,
            unverified=grade.unverified,
            detail=clip(grade.detail, MAX_EVIDENCE),
            evidence=clip(grade.evidence, MAX_EVIDENCE),
            group_path=self._groups,
            loc=self._place.loc,
            source=self._place.source,
            hidden_tests=grade.hidden_tests,
            artifacts=grade.artifacts,
            judgement=judgement,
            rationale=grade.rationale,
            usage=grade.usage,
            cost_usd=grade.cost_usd,
        )
