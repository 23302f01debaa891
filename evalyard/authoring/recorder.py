"""Records one attempt's assertions, and grades those that had to wait."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn, TypeVar

from evalyard.authoring.awaiting import OpenCalls
from evalyard.authoring.gaps import Gap, Gaps
from evalyard.authoring.handle import Handle
from evalyard.authoring.locations import SourceLocation, here
from evalyard.model.errors import AuthoringError, SandboxError
from evalyard.model.evidence import AssertionResult
from evalyard.runtime.command_log import CommandLog
from evalyard.scoring.evidence import unverifiable
from evalyard.scoring.grade import GATE, Grade, Graded, Question, Weight

T = TypeVar("T")
Grader = Callable[[], Graded]

active: ContextVar["Recorder | None"] = ContextVar("recorder", default=None)
"""Where a bare `assert` records itself. It is unset inside adapters and scoring functions."""


@contextmanager
def recording(recorder: "Recorder | None") -> Iterator[None]:
    token = active.set(recorder)
    try:
        yield
    finally:
        active.reset(token)


class Recorder:
    def __init__(self, ask: Callable[[Question], Awaitable[Grade]]) -> None:
        self.skip_reason: str | None = None
        self.fatal: Exception | None = None
        """What errors the attempt even if the test catches it."""
        self.gaps = Gaps()
        self.commands = CommandLog()
        self._ask = ask
        self._grades: dict[Handle, Grade | None] = {}
        self._deferred: dict[Handle, Grader] = {}
        self._unsettled: dict[Handle, Grader] = {}
        self._gaps_before: dict[Handle, set[Gap]] = {}
        self._calls = OpenCalls()
        self._ended = False

    def record(
        self, name: str, grader: Grader, weight: Weight = GATE, place: SourceLocation | None = None
    ) -> Handle:
        """Grades now, as far as can be done without waiting."""
        handle = self._add(name, weight, place)
        graded = _attempt(grader)
        if isinstance(graded, Question):
            self._deferred[handle] = lambda: graded
        elif not isinstance(graded, Grade):
            self._unsettled[handle] = lambda: graded
        else:
            self._grades[handle] = graded
            if graded.unverified:
                # A later turn may yet show that this adapter reports its actions.
                self._unsettled[handle] = grader
        return handle

    def defer(
        self, name: str, grader: Grader, weight: Weight = GATE, place: SourceLocation | None = None
    ) -> Handle:
        """Grades after the test, unless it is skipped."""
        handle = self._add(name, weight, place)
        self._deferred[handle] = grader
        del self._gaps_before[handle]  # It will see every turn.
        return handle

    async def demand(
        self, name: str, grader: Grader, weight: Weight, place: SourceLocation
    ) -> bool:
        """Grades now, waiting if need be, and says whether it passed."""
        handle = self._add(name, weight, place)
        graded = await _settle(grader)
        grade = self._grades[handle] = (
            graded if isinstance(graded, Grade) else await self._ask(graded)
        )
        return weight.status(grade.score) == "passed"

    def track(self, name: str, work: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        """The same call, which errors the attempt unless the test waits for it."""
        place = here()
        if self._ended:
            work.close()
            self._refuse_late(name, place)
        return self._calls.track(name, place, work)

    def abort(self, error: Exception) -> NoReturn:
        self.fatal = self.fatal or error
        raise error

    async def end(self, *, stopped_early: bool) -> AuthoringError | None:
        """Ends the test, and returns the error for a call that it never awaited."""
        self._ended = True
        return await self._calls.abandon(stopped_early=stopped_early)

    async def finish(self) -> None:
        """Grades what was left, in recorded order; then the judges run side by side."""
        graders = self._unsettled | (self._deferred if self.skip_reason is None else {})
        self._unsettled, self._deferred = {}, {}
        questions: dict[Handle, Question] = {}
        for handle in [handle for handle in self._grades if handle in graders]:
            graded = await _settle(graders[handle])
            if isinstance(graded, Grade):
                self._grades[handle] = graded
            else:
                questions[handle] = graded
        if questions:
            await asyncio.gather(*map(self._judge, questions, questions.values()))

    def void_presumed(self, *, every_pass: bool) -> None:
        """Makes `unavailable` each pass that may be owed to a gap which is still open.

        With no pass and no gate at all, the soft scores are voided: alone they would let it pass.
        """
        if not every_pass:
            self.gaps.excuse_silent_work()
        graded = self.graded if self.gaps.open else []
        passes = {
            handle
            for handle, grade in graded
            if handle.weight.threshold is not None and handle.weight.status(grade.score) == "passed"
        }
        unproved = not passes and all(handle.weight.severity == "soft" for handle, _ in graded)
        for handle, grade in graded:
            why = self.gaps.first(self._gaps_before.get(handle))
            presumed = handle in passes and (grade.presumed or every_pass)
            if why and (presumed or (unproved and grade.score is not None)):
                voided = unverifiable(why)
                self._grades[handle] = voided._replace(
                    evidence=grade.evidence, usage=grade.usage, cost_usd=grade.cost_usd
                )

    @property
    def graded(self) -> list[tuple[Handle, Grade]]:
        return [(handle, grade) for handle, grade in self._grades.items() if grade is not None]

    @property
    def results(self) -> tuple[AssertionResult, ...]:
        return tuple(handle._result(grade) for handle, grade in self.graded)

    async def _judge(self, handle: Handle, question: Question) -> None:
        self._grades[handle] = await self._ask(question)

    def _add(self, name: str, weight: Weight, place: SourceLocation | None) -> Handle:
        place = place or here()
        if self._ended:
            self._refuse_late(name, place)
        handle = Handle(name, weight, place)
        self._grades[handle] = None
        self._gaps_before[handle] = set(self.gaps.open)
        return handle

    def _refuse_late(self, name: str, place: SourceLocation) -> NoReturn:
        late = f"{place}: {name} ran after the test had ended, in a task that was never awaited."
        self.abort(AuthoringError(late))


def _attempt(grader: Grader) -> Graded:
    try:
        with recording(None):
            return grader()
    except Exception as error:
        return _unavailable(error)


async def _settle(grader: Grader) -> Grade | Question:
    graded = _attempt(grader)
    try:
        with recording(None):
            while inspect.isawaitable(graded):
                graded = await graded
    except Exception as error:
        return _unavailable(error)
    return graded


def _unavailable(error: Exception) -> Grade:
    detail = f"scoring raised {type(error).__name__}: {error}"
    return Grade(None, detail, infra=isinstance(error, SandboxError))
