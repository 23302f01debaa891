"""One try of one test: runs it, scores it, and holds what it left behind."""

import asyncio
import inspect
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict

from evalyard.adapters.agent import Agent
from evalyard.adapters.context import AgentContext
from evalyard.authoring.asserts import RECORDED
from evalyard.authoring.context import EvalContext
from evalyard.authoring.definitions import Test
from evalyard.authoring.driver import Driver
from evalyard.authoring.locations import raised_at
from evalyard.authoring.recorder import Recorder, recording
from evalyard.authoring.replay import RecordedAgent, ReplayDriver
from evalyard.authoring.signals import AdapterFailure as AdapterFailure
from evalyard.authoring.signals import StopTest
from evalyard.authoring.signals import TurnFailed as TurnFailed
from evalyard.gateway.cost import Prices
from evalyard.model.command import CommandRecord
from evalyard.model.errors import AuthoringError
from evalyard.model.events import Loc
from evalyard.model.evidence import AssertionResult, FileChange, Span, ToolCall, TurnRecord
from evalyard.model.settings import JudgeSettings
from evalyard.model.usage import Usage, sum_known
from evalyard.scoring.activity import summarise_activity
from evalyard.scoring.grade import Grade
from evalyard.scoring.judges import Judges
from evalyard.scoring.turns import was_cut_short

if TYPE_CHECKING:
    from evalyard.sandboxes.diff.changes import Changes


class Evidence(TypedDict, total=False):
    """The fields of an `AttemptResult` that say what happened in a try."""

    assertions: tuple[AssertionResult, ...]
    turns: tuple[TurnRecord, ...]
    tool_calls: tuple[ToolCall, ...]
    commands: tuple[CommandRecord, ...]
    activity: dict[str, Any]
    usage: Usage
    skip_reason: str | None
    cost_usd: float | None
    cost_partial: bool
    judge_cost_usd: float | None
    user_cost_usd: float | None
    diff: tuple[FileChange, ...] | None
    spans: tuple[Span, ...]


class TestRunner:
    """Runs and scores one test. What it left can be read at any time, also after cancellation."""

    __test__ = False

    def __init__(
        self,
        *,
        agent: Agent,
        context: AgentContext,
        changes: "Changes | None",
        judge: JudgeSettings,
        judges: Judges,
        prices: Prices,
    ) -> None:
        self._recorder = Recorder(partial(judges.ask, judge, gateway=context.gateway))
        self._driver = (
            ReplayDriver(agent, self._recorder, prices, judge)
            if isinstance(agent, RecordedAgent)
            else Driver(agent, self._recorder, prices, judge)
        )
        self._transcript = self._driver.transcript
        self.commands = self._recorder.commands
        self._changes = changes
        view = None
        if changes is not None:
            from evalyard.authoring.sandbox_view import SandboxView

            view = SandboxView(context.sandbox, changes, self._recorder, self._transcript)
            self._driver.around_send = view.during_send
        self._t = EvalContext(self._driver, context, view)

    async def run(self, test: Test, arguments: Sequence[Any]) -> None:
        """Returns after a pass, a failed `assert` or `require`, or a skip.

        Raises `AdapterFailure` or `TurnFailed`, even if the test caught it, `AuthoringError` for
        a call that was never awaited, or whatever else the test raised.
        """
        recorder = self._recorder
        error: BaseException | None = None
        stopped_early = False
        try:
            with recording(recorder):
                _refuse_verdict(await test(self._t, *arguments))
        except BaseException as raised:
            error, stopped_early = self._unexplained(raised), True
        fatal = recorder.fatal
        forgotten = await recorder.end(stopped_early=stopped_early)
        if not stopped_early:
            self._driver.test_returned()
            # A task that the test made and left now gets to run, and is caught if it uses `t`.
            await asyncio.sleep(0)
            fatal = fatal or forgotten or recorder.fatal
        if error is None or isinstance(error, Exception):
            error = fatal or forgotten or error
        if error is not None:
            raise error

    def _unexplained(self, error: BaseException) -> BaseException | None:
        """What is left of an exception once stops and failed asserts are accounted for."""
        if isinstance(error, BaseExceptionGroup):
            left = [found for one in error.exceptions if (found := self._unexplained(one))]
            return left[0] if left else None
        if isinstance(error, StopTest) or RECORDED in getattr(error, "__notes__", ()):
            return None
        if isinstance(error, AssertionError) and (place := raised_at(error.__traceback__)):
            failed = Grade(0.0, str(error) or "the assertion is false")
            self._recorder.record("assert", lambda: failed, place=place)
            return None
        return error

    async def score(self) -> None:
        """Grades the deferred assertions and asks the judges."""
        await self._recorder.finish()
        # A sandbox that the agent left as it was passes whatever checks it passed before.
        untouched = self._changes is not None and not self._changes.net()
        self._recorder.void_presumed(every_pass=untouched)

    def evidence(self) -> Evidence:
        scope = self._transcript.scope()
        return Evidence(
            assertions=self.assertions,
            turns=scope.turns,
            tool_calls=scope.calls,
            commands=tuple(self.commands.records),
            activity=summarise_activity(scope),
            usage=scope.usage,
            skip_reason=self.skip_reason,
            cost_usd=scope.cost_usd,
            cost_partial=self.cost_partial,
            judge_cost_usd=self.judge_cost_usd,
            user_cost_usd=self.user_cost_usd,
        )

    @property
    def turns(self) -> tuple[TurnRecord, ...]:
        return tuple(self._transcript.turns)

    @property
    def unanswered(self) -> dict[int, Loc]:
        """The turns that the agent is working on, by index, and where each was sent."""
        return self._driver.unanswered

    @property
    def assertions(self) -> tuple[AssertionResult, ...]:
        """Those graded so far, in recorded order."""
        return self._recorder.results

    @property
    def skip_reason(self) -> str | None:
        return self._recorder.skip_reason

    @property
    def gate_failed(self) -> bool:
        return any(one.severity == "gate" and one.status == "failed" for one in self.assertions)

    @property
    def cost_partial(self) -> bool:
        """Some turn's cost is unknown, or known only in part."""
        return any(one.cost_usd is None or was_cut_short(one.turn) for one in self.turns)

    @property
    def judge_cost_usd(self) -> float | None:
        return sum_known(grade.cost_usd for _, grade in self._recorder.graded)

    @property
    def user_cost_usd(self) -> float | None:
        return sum_known(self._driver.user_costs)

    @property
    def judge_problem(self) -> str | None:
        """Why a judge that a non-optional assertion needed cannot work."""
        for handle, grade in self._recorder.graded:
            if grade.judge_unusable and not handle.weight.optional:
                return grade.detail
        return None


def _refuse_verdict(returned: Any) -> None:
    """What a test returns is not scored, so it must not be meant as a check."""
    if inspect.iscoroutine(returned):
        returned.close()
        raise AuthoringError("The test returned a call that was never awaited. Add `await`.")
    if isinstance(returned, int | float):
        raise AuthoringError(
            f"The test returned {returned!r}, but only assertions are scored. "
            "Use `assert` or t.check(value, matcher)."
        )
