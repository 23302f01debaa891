"""`t`, the object that a test is given."""

import inspect
from collections.abc import Callable, Coroutine, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast, get_args, overload

from evalyard.adapters.context import AgentContext, Signal
from evalyard.authoring.driver import Driver
from evalyard.authoring.files import FileRef
from evalyard.authoring.handle import Handle, group
from evalyard.authoring.judging import Judge
from evalyard.authoring.locations import SourceLocation, here
from evalyard.authoring.session import Session
from evalyard.authoring.signals import StopTest
from evalyard.model.errors import AuthoringError
from evalyard.model.evidence import Better
from evalyard.scoring import arguments
from evalyard.scoring.activity import summarise_activity
from evalyard.scoring.grade import SCORE_ONLY, Grade, Graded, Weighted
from evalyard.scoring.matchers import Matcher
from evalyard.scoring.transcript import Scope

if TYPE_CHECKING:
    from evalyard.authoring.sandbox_view import SandboxView

T = TypeVar("T")


class EvalContext(Session):
    """`t`: sends messages to the agent, and asserts on what it does.

    It drives the main session. Its assertions cover every session, once the test has ended.

    Attributes:
        sandbox: The attempt's sandbox. With a remote agent, using it is an error.
        eval_id: The id of the eval.
        attempt: The number of this attempt, from 0.
        model: The experiment's model, or `None`.
        reasoning_effort: The experiment's reasoning effort, or `None`.
        flags: The experiment's flags, read-only.
        signal: Is set by a timeout, an interrupt or early exit.
        log: Prints a progress line.
    """

    def __init__(self, driver: Driver, ctx: AgentContext, sandbox: "SandboxView | None") -> None:
        super().__init__(driver, ctx)
        self.sandbox = sandbox or cast("SandboxView", _NoSandbox(driver))
        self.eval_id: str = ctx.eval_id
        self.attempt: int = ctx.attempt
        self.model: str | None = ctx.model
        self.reasoning_effort: str | None = ctx.reasoning_effort
        self.flags: Mapping[str, Any] = ctx.flags
        self.signal: Signal = ctx.signal
        self.log: Callable[[str], None] = ctx.log

    def _assert(self, name: str, rule: Callable[[Scope], Graded]) -> Handle:
        return self._recorder.defer(name, lambda: rule(self._driver.transcript.scope()))

    @property
    def judge(self) -> Judge:
        """Assertions that a model grades, by default on the main session as the test leaves it."""
        return Judge(self._recorder, self._scope, late=True)

    @property
    def o11y(self) -> Any:
        """The activity summary so far, as a dict whose keys are also attributes."""
        return _with_attributes(summarise_activity(self._driver.transcript.scope()))

    def new_session(self) -> Session:
        """An independent conversation in the same attempt and sandbox."""
        return Session(self._driver, self._ctx.for_new_session())

    def group(self, title: str) -> AbstractContextManager[None]:
        """Labels the assertions that are recorded inside the block.

        Args:
            title: The label. Groups nest.
        """
        return group(arguments.text(title, "t.group", "a title"))

    def skip(self, reason: str) -> NoReturn:
        """Ends the test as `skipped`, unless a gate has already failed.

        Args:
            reason: Why the eval does not apply. It is stored with the attempt.
        """
        self._recorder.skip_reason = arguments.text(reason, "t.skip", "a reason")
        raise StopTest

    def check(self, value: Any, matcher: Matcher) -> Handle:
        """Records how the value, as it is now, fares under the matcher. The test goes on.

        Args:
            value: What to grade, such as `t.reply` or `t.sandbox.file(path)`.
            matcher: A matcher from `evalyard.expect`, such as `includes("Friday")`.
        """
        _check_arguments("t.check", value, matcher)
        name, weight = matcher.name, matcher.weight
        if isinstance(value, FileRef):
            return self._recorder.defer(name, lambda: value.graded(matcher.grade), weight)
        return self._recorder.record(name, lambda: matcher.grade(value), weight)

    def metric(self, name: str, value: float, better: Better = "higher") -> None:
        """Records a measurement in any unit. It never fails the attempt.

        Args:
            name: What `report`, `compare` and an experiment's bounds call it.
            value: A finite number. Several under one name in an attempt are averaged.
            better: Whether a "higher" or a "lower" value is an improvement.
        """
        name = arguments.score_name(name, "t.metric")
        grade = Grade(arguments.measurement(value, f"t.metric({name!r})"))
        arguments.one_of(better, get_args(Better), "t.metric(better=)", "a direction")
        self._recorder.record(
            "metric", lambda: grade, replace(SCORE_ONLY, name=name, better=better)
        )

    @overload
    def require(self, value: FileRef, matcher: Matcher) -> Coroutine[Any, Any, str]: ...
    @overload
    def require(self, value: T, matcher: Matcher) -> Coroutine[Any, Any, T]: ...
    def require(self, value: Any, matcher: Matcher) -> Coroutine[Any, Any, Any]:
        """A gate that is graded at once. Await it: it returns the value, or stops the test.

        Args:
            value: What to grade. For `t.sandbox.file(path)`, the file's text is returned.
            matcher: A matcher from `evalyard.expect`.
        """
        _check_arguments("t.require", value, matcher)
        return self._recorder.track("require", self._require(value, matcher, here()))

    async def _require(self, value: Any, matcher: Matcher, place: SourceLocation) -> Any:
        def grade(read: Any) -> Graded:
            nonlocal value
            value = read
            return matcher.grade(read)

        def grader() -> Graded:
            return value.graded(grade) if isinstance(value, FileRef) else grade(value)

        gate = replace(matcher.weight.as_gate(), optional=False)
        if not await self._recorder.demand(matcher.name, grader, gate, place):
            raise StopTest
        return value


def _check_arguments(caller: str, value: Any, matcher: Any) -> None:
    if isinstance(value, Weighted):
        arguments.refuse(caller, "a value first and a matcher second", value)
    if inspect.isawaitable(value):
        if inspect.iscoroutine(value):
            value.close()
        raise AuthoringError(f"{here()}: the value in {caller} was never awaited. Add `await`.")
    if not isinstance(matcher, Matcher):
        if getattr(matcher, "__module__", "").startswith("evalyard.") and callable(matcher):
            mend = f"Call it: {matcher.__name__}(...)."
        elif callable(matcher):
            mend = "Wrap it in satisfies(...) or, for an autoevals scorer, from_autoevals(...)."
        else:
            mend = "Wrap it in equals(...) or includes(...)."
        arguments.refuse(caller, "a matcher from evalyard.expect", matcher, f" {mend}")


class _NoSandbox:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._driver.needs_sandbox()
        agent = self._driver.agent.name
        raise AuthoringError(
            f"{here()}: t.sandbox.{name} needs a sandbox, but the agent {agent!r} is remote. "
            "Run this eval with a sandbox agent (define_sandbox_agent), or remove the call."
        )


class _Attributes(dict[str, Any]):
    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The activity summary has no {name!r}, only {', '.join(self)}.")
        return self[name]


def _with_attributes(data: Any) -> Any:
    if isinstance(data, dict):
        return _Attributes({key: _with_attributes(item) for key, item in data.items()})
    return [_with_attributes(item) for item in data] if isinstance(data, list) else data
