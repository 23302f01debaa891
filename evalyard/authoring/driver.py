"""Calls the adapter, and records each turn however the call ends."""

import asyncio
import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, get_args

from pydantic import ValidationError

from evalyard.adapters.agent import Agent
from evalyard.adapters.context import AgentContext
from evalyard.authoring.recorder import Recorder, recording
from evalyard.authoring.replies import describe, read_reply, tidy
from evalyard.authoring.signals import AdapterFailure, MalformedTurn
from evalyard.gateway.cost import Prices
from evalyard.model.events import Event, Loc, Message
from evalyard.model.evidence import TurnRecord
from evalyard.model.settings import JudgeSettings
from evalyard.model.turn import Turn, TurnInput
from evalyard.model.usage import Usage
from evalyard.runtime.threads import call
from evalyard.scoring.transcript import Scope, Transcript
from evalyard.scoring.turns import cut_short, timed_out_after

if TYPE_CHECKING:
    from evalyard.gateway.attempt import CallScope

_NO_CALLS = (
    "The gateway saw no model call in a turn of the agent {!r}, so it knows neither that turn's "
    "usage nor its tool calls. gateway=True covers clients in this process that use httpx."
)
_PARTS_OF_A_TURN = {model.__name__ for model in (Turn, Usage, *get_args(get_args(Event)[0]))}


class User(Protocol):
    """Plays the person in `converse`. Its `repr` identifies it to `rescore`."""

    async def next(
        self, conversation: Sequence[Message], ctx: AgentContext, judge: JudgeSettings
    ) -> tuple[str | None, Usage | None]:
        """What to say, or `None` when done, and what finding it took."""


class Sender(NamedTuple):
    """Where a turn comes from: a session, a line of the test and, maybe, a `converse` call."""

    session: int
    ctx: AgentContext
    loc: Loc
    conversation: str | None = None


class Driver:
    """What all the sessions of one attempt share."""

    def __init__(
        self, agent: Agent, recorder: Recorder, prices: Prices, judge: JudgeSettings
    ) -> None:
        self.agent = agent
        self.recorder = recorder
        self.prices = prices
        self.judge = judge
        self.transcript = Transcript()
        self.unanswered: dict[int, Loc] = {}
        """The turns that the agent is working on, and where each was sent."""
        self.user_costs: list[float | None] = []
        self.around_send: Callable[[], AbstractAsyncContextManager[Any]] = nullcontext
        self.session_numbers = itertools.count()
        self._turn_numbers = itertools.count()
        self._sandbox_lock = asyncio.Lock() if agent.kind == "sandbox" else None

    def session_lock(self) -> asyncio.Lock:
        """Sends on one session are serial, as are all that share a sandbox."""
        return self._sandbox_lock or asyncio.Lock()

    def needs_sandbox(self) -> None:
        """The test is about to use `t.sandbox`, and there is none."""

    def test_returned(self) -> None:
        """The test has run to its end."""

    async def hear(self, user: User, sender: Sender, *, opening: bool) -> str | None:
        """What a simulated user says next, or `None` when it is done."""
        messages = self.transcript.scope(sender.session).messages
        text, usage = await user.next(messages, sender.ctx, self.judge)
        self.user_costs.append(self.prices.cost(usage, getattr(user, "model", None)))
        return text

    async def send(self, sender: Sender, input: TurnInput, timeout: float | None) -> Scope:
        """The caller holds the session's lock."""
        async with self.around_send():
            index = next(self._turn_numbers)
            with sender.ctx.gateway.scope(index, keep_calls=self.agent.gateway) as calls:
                return await self._take_turn(index, calls, sender, input, timeout)

    async def _take_turn(
        self,
        index: int,
        calls: "CallScope",
        sender: Sender,
        input: TurnInput,
        timeout: float | None,
    ) -> Scope:
        """Its duration and its timeout leave out the time that its calls wait for a rate limit."""
        ctx, started_at, start = sender.ctx, datetime.now(UTC), calls.clock.now()
        if ctx.telemetry is not None:
            ctx.telemetry.begin_turn(index)

        self.unanswered[index] = sender.loc

        def record(turn: Turn) -> Scope:
            del self.unanswered[index]
            return self.transcript.add(
                TurnRecord(
                    index=index,
                    session=sender.session,
                    session_id=ctx.session.id and str(ctx.session.id),
                    conversation=sender.conversation,
                    input=input,
                    turn=turn,
                    loc=sender.loc,
                    started_at=started_at,
                    duration_s=calls.clock.now() - start,
                    cost_usd=self.prices.cost(turn.usage, ctx.model),
                )
            )

        try:
            async with calls.clock.timeout(timeout) as limit:
                turn = await self._reply(input, ctx, calls)
        except BaseException as error:
            timed_out = limit.expired() and isinstance(error, Exception)
            reason = timed_out_after(timeout or 0) if timed_out else _why(error, ctx)
            scope = record(tidy(cut_short(ctx.take_kept(), reason), input.text))
            if timed_out:
                return scope
            if isinstance(error, AdapterFailure):
                self.recorder.abort(error)
            raise
        ctx.take_kept()
        return record(turn)

    async def _reply(self, input: TurnInput, ctx: AgentContext, calls: "CallScope") -> Turn:
        async def send() -> Turn:
            with recording(None):
                return read_reply(await call(self.agent.send, input, ctx), input.text)

        try:
            if not self.agent.gateway:
                return await send()
            from evalyard.adapters.observed import observe

            turn = await observe(send, calls, ctx, input.text)
            if not calls.calls:
                self.prices.notice(_NO_CALLS.format(self.agent.name))
            return tidy(turn, input.text)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            if (flaw := _flaw(error)) is not None:
                message = f"The agent {self.agent.name!r} returned a malformed turn: {flaw}"
                raise AdapterFailure(message) from MalformedTurn(message)
            message = f"The agent {self.agent.name!r} raised {type(error).__name__}: {error}"
            raise AdapterFailure(message) from error


def _flaw(error: BaseException) -> str | None:
    """What is wrong with the turn, also when the adapter failed while building it."""
    if isinstance(error, ValidationError) and error.title in _PARTS_OF_A_TURN:
        return describe(error)
    return str(error) if isinstance(error, MalformedTurn) else None


def _why(error: BaseException, ctx: AgentContext) -> str:
    return str(error) if isinstance(error, AdapterFailure) else ctx.signal.reason or "cancelled"
