"""The gateway as one try of one attempt sees it: it meters the calls and enforces the budgets."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from evalyard.gateway.call import Call
from evalyard.gateway.client import send_once
from evalyard.gateway.clock import WorkClock
from evalyard.gateway.cost import Prices
from evalyard.gateway.formats import format_of
from evalyard.gateway.live import LiveProvider, error_of
from evalyard.gateway.messages import Endpoint, Json, Request, Response
from evalyard.gateway.shared import Allowance, Shared
from evalyard.gateway.stream_usage import asking_for_usage, refuses_to_be_asked, without_usage
from evalyard.gateway.tokens import read_usage
from evalyard.model.errors import AgentError
from evalyard.model.model_call import ModelCall, Role
from evalyard.model.usage import Usage, sum_known

Provider = Callable[[Call], Awaitable[Response]]
"""Answers a call: a real provider, or recordings in its place."""

_ROUNDING = 1e-9


class BudgetSpent(AgentError):
    """The experiment's `budget` allows no more calls."""


class AttemptBudgetSpent(AgentError):
    """The attempt has spent its own `attempt_budget`."""


class CallScope:
    """The calls of one turn or one judgement, and a clock that leaves out their waits."""

    def __init__(self, gateway: "AttemptGateway", turn: int | None, keep_calls: bool) -> None:
        self.gateway = gateway
        self.turn = turn
        self.clock = WorkClock()
        self.calls: list[Call] = []
        """Filled only with `keep_calls`, since each holds a whole prompt."""
        self.keep_calls = keep_calls
        self.is_open = True


_scope: ContextVar[CallScope | None] = ContextVar("call scope", default=None)


class AttemptGateway:
    """Every model call of one try passes through here, from any thread.

    Args:
        provider: Answers the calls.
        prices: Prices their usage.
        allowance: What is left of the experiment's budget, if it has one.
        attempt_budget: US dollars after which the agent and simulated users get no more calls.
        try_number: Which try of the attempt this is, from 0.
    """

    def __init__(
        self,
        provider: Provider,
        prices: Prices,
        *,
        allowance: Shared[Allowance] | None = None,
        attempt_budget: float | None = None,
        try_number: int = 0,
    ) -> None:
        self.provider = provider
        """Wrap it to record calls, or replace it to replay them."""
        self.is_recorded: Callable[[Call], bool] | None = None
        """In a replay, whether the recording has an answer for this call."""
        self.rewrites: list[Callable[[Call], Request]] = []
        """Each gives the request to send in place of the call's own."""
        self.on_failure: Callable[[], object] = lambda: None
        """Called once, from any thread, when `failure` is set."""
        self.failure: Exception | None = None
        """Why the attempt must end, whatever the agent makes of it."""
        self.clock = WorkClock()
        self.calls: list[ModelCall] = []
        self._prices = prices
        self._allowance = allowance
        self._attempt_budget = attempt_budget
        self._try_number = try_number
        self._budgeted_usd = 0.0
        self._unpriced: str | None = None
        self._open: set[Call] = set()
        self._turn: CallScope | None = None
        self._ended = False
        self._lock = threading.RLock()

    async def send(self, endpoint: Endpoint, request: Request, role: Role = "agent") -> Response:
        """Passes a request on, and gives the response as it arrives, also a refusal.

        Raises `AgentError` if there is no answer, a budget is spent or the attempt has ended.
        """
        return await self.relay(Call(endpoint, request, format_of(request), role))

    async def relay(self, call: Call, scope: CallScope | None = None) -> Response:
        """Like `send`, for a caller that has more to say about the call."""
        asking = asking_for_usage(call)
        if asking is None:
            return await self._make(call, scope)
        as_given, call.request = replace(call), asking
        response = await self._make(call, scope)
        if refuses_to_be_asked(response):
            return await self._make(as_given, scope)
        return without_usage(response)

    async def complete(self, endpoint: Endpoint, path: str, body: Json, role: Role) -> Call:
        """Makes a call and reads all of its response. It raises as `send` does."""
        request = Request.post(path, body)
        call = Call(endpoint, request, format_of(request), role, whole=True)
        await (await self._make(call, None)).read()
        return call

    @contextmanager
    def scope(self, turn: int | None = None, *, keep_calls: bool = False) -> Iterator[CallScope]:
        """Gathers the calls that are made inside it. A turn also gets those from its sandbox."""
        scope = CallScope(self, turn, keep_calls)
        token = _scope.set(scope)
        if turn is not None:
            self._turn = scope
        try:
            yield scope
        finally:
            scope.is_open = False
            if self._turn is scope:
                self._turn = None
            _scope.reset(token)

    def cost_of(self, role: Role) -> float | None:
        """What this role's calls are known to have cost."""
        return sum_known(call.cost_usd for call in self.calls if call.role == role)

    def fail(self, error: Exception) -> None:
        """Ends the attempt with this error, even if the agent catches or never sees it."""
        with self._lock:
            if self.failure is not None or self._ended:
                return
            self.failure = error
        self.on_failure()

    def close(self) -> None:
        """The attempt has ended: calls that are still open are given up, and no more are made."""
        with self._lock:
            self._ended = True
            for call in list(self._open):
                self.abandon(call)

    def abandon(self, call: Call) -> None:
        """Stores an open call as cancelled. Its caller gets an error in place of the rest."""
        self._finish(call, asyncio.CancelledError())
        call.leave_queue()

    async def _make(self, call: Call, scope: CallScope | None) -> Response:
        self._admit(call)
        for rewrite in self.rewrites:
            call.request = rewrite(call)
        if call.format is None:
            return await self.provider(call)
        self._begin(call, scope or _scope.get())
        try:
            response = await self.provider(call)
        except BaseException as error:
            self._finish(call, error)
            raise
        call.status = response.status
        if response.body is None:
            return self._metered(call, response)
        if call.reply is None:
            call.read(response, response.body)
        self._finish_with(call, response)
        return response

    def _admit(self, call: Call) -> None:
        if self._ended:
            raise AgentError("The attempt has ended, so it can make no more model calls.")
        if call.record is not None:
            raise AgentError("The model call outlasted its turn.")
        # Judges are let through: without them, what the agent was paid for would be lost.
        if call.role != "judge" and call.format is not None and (refusal := self._over_budget()):
            self.fail(refusal)
        if self.failure is not None:
            raise AgentError(str(self.failure))

    def _over_budget(self) -> AgentError | None:
        if self._allowance is not None:
            with self._allowance.locked() as allowance:
                if allowance.left <= _ROUNDING:
                    return BudgetSpent("The experiment's budget is spent.")
        if self._attempt_budget is None:
            return None
        if self._unpriced is not None:
            return AgentError(
                f"attempt_budget cannot be enforced, because the cost of {self._unpriced} is "
                "unknown. The endpoint must report usage, and the config may need a price: "
                'pricing={"<model>": {"input_per_mtok": 1.0, "output_per_mtok": 5.0}}.'
            )
        if self._budgeted_usd >= self._attempt_budget - _ROUNDING:
            return AttemptBudgetSpent(
                f"The attempt was stopped after spending ${self._budgeted_usd:.4g}: "
                f"its attempt_budget is ${self._attempt_budget:g}."
            )
        return None

    def _begin(self, call: Call, scope: CallScope | None) -> None:
        if scope is None or scope.gateway is not self or not scope.is_open:
            scope = self._turn if call.role == "agent" else None
        call.clocks, call.check = (self.clock,), self._admit
        if scope is not None:
            call.clocks, call.turn = (self.clock, scope.clock), scope.turn
            if scope.keep_calls:
                scope.calls.append(call)
        for clock in call.clocks:
            clock.count(opened=1)
        with self._lock:
            self._open.add(call)

    def _metered(self, call: Call, response: Response) -> Response:
        """Hands on each chunk at once, and keeps a copy to read the usage from at the end."""
        seen: list[bytes] = []

        async def close(*, by_caller: bool = True) -> None:
            if call.record is None:
                call.read(response, b"".join(seen))
                if by_caller and call.fault and call.fault.cut:  # It had heard enough.
                    self.abandon(call)
                else:
                    self._finish_with(call, response)
            await response.aclose()

        async def chunks() -> AsyncIterator[bytes]:
            try:
                async for chunk in response.chunks:
                    if call.record is not None:
                        raise AgentError("The model call outlasted its attempt or its turn.")
                    seen.append(chunk)
                    yield chunk
                await close(by_caller=False)
            except AgentError as error:
                call.error = error
                await close(by_caller=False)
                raise
            finally:
                await close()

        return Response(response.status, response.headers, chunks(), close)

    def _finish_with(self, call: Call, response: Response) -> None:
        call.error = call.error or error_of(call, response)
        self._finish(call, call.error)

    def _finish(self, call: Call, error: BaseException | None) -> None:
        with self._lock:
            if call not in self._open:
                return
            self._open.remove(call)
            call.usage = _usage_of(call)
            call.record = record = self._record(call, error)
            self.calls.append(record)
            if call.role != "judge":
                self._budgeted_usd += record.cost_usd or 0
                if record.cost_usd is None and error is None:
                    self._unpriced = record.model or record.endpoint
        for clock in call.clocks:
            clock.count(opened=-1)
        if record.cost_usd and self._allowance is not None:
            with self._allowance.locked() as allowance:
                allowance.left -= record.cost_usd
        if call.usage and call.on_usage:
            call.on_usage(call.usage)

    def _record(self, call: Call, error: BaseException | None) -> ModelCall:
        now, usage = time.monotonic(), call.usage or Usage()
        sent_at = call.sent_at or call.began
        return ModelCall(
            role=call.role,
            try_number=self._try_number,
            turn=call.turn,
            model=usage.model or call.model,
            endpoint=call.endpoint.shown,
            started_at=datetime.now(UTC) - timedelta(seconds=now - call.began),
            status=call.status,
            error=None if error is None else str(error) or "It was cancelled.",
            retries=call.retries,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            cost_usd=0.0 if call.free else self._prices.cost(call.usage, call.model),
            wait_s=call.wait_s,
            first_token_s=call.first_token_at and call.first_token_at - sent_at,
            duration_s=now - sent_at,
        )


def standalone_gateway(prices: Prices | None = None) -> AttemptGateway:
    """One for use outside a run. It leaves no connection open, so it need not be closed."""
    live = LiveProvider()

    async def provider(call: Call) -> Response:
        call.transport = call.transport or send_once
        return await live(call)

    return AttemptGateway(provider, prices or Prices({}, lambda notice: None))


def _usage_of(call: Call) -> Usage | None:
    reply = call.reply or {}
    model = reply.get("model") or reply.get("modelVersion") or call.model
    if call.format and call.format.name == "moderations":  # It is free, and reports no usage.
        return Usage(input_tokens=0, output_tokens=0, requests=1, cost_usd=0.0)
    model = model if isinstance(model, str) else None
    counts = reply.get("usage") or reply.get("usageMetadata")
    usage = read_usage(counts, model, endpoint=call.endpoint.shown, output=reply.get("output"))
    if usage and call.format and call.format.name == "embeddings":
        usage = usage.model_copy(update={"output_tokens": 0})
    return usage
