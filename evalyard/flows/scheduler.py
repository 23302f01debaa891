"""What starts next, and when to stop. Early exit, the budget and halts are decided only here."""

import asyncio
import threading
from collections import deque
from collections.abc import Iterable
from typing import Protocol, Self

from evalyard.flows.connection import EventSink
from evalyard.flows.limits import Slots, limits_of
from evalyard.flows.stops import BUDGET_SPENT, Budget, Retries, StopCause, Streak
from evalyard.flows.task_logs import TaskLogs
from evalyard.model.attempt import AttemptResult, Purpose, StopReason
from evalyard.project.plan import ExperimentPlan, PlannedEval, Wanted
from evalyard.runtime.threads import abandoned_threads
from evalyard.tasks.attempt import ResultSink, run_attempt
from evalyard.tasks.services import Services
from evalyard.tasks.tries import Attempt

# Attempts that start together end together, and then each waits for all the others' bookkeeping.
_RAMP = 0.002
_THREAD_POLL = 0.05


class SlotSource(Protocol):
    """Says whether one more attempt may start, and wakes the scheduler when that may change."""

    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *exception: object) -> None: ...
    def take(self) -> bool: ...
    def put_back(self) -> None: ...
    def want(self, more: int) -> None: ...


class Scheduler:
    """Keeps one experiment's task runs going in this process, within its limits and budget."""

    def __init__(
        self,
        experiment: ExperimentPlan,
        services: Services,
        events: EventSink,
        sink: ResultSink,
        *,
        concurrency: int,
        budget: Budget,
    ) -> None:
        self.experiment = experiment
        self.budget = budget
        self.finished = 0
        self.stop: StopCause | None = None
        """Once this is set, nothing more starts."""
        self._services = services
        self._events = events
        self._sink = sink
        self._concurrency = concurrency
        self._queue: deque[Wanted] = deque()
        self._running: dict[Attempt, asyncio.Task[None]] = {}
        self._peak = 0
        self._changed = asyncio.Event()
        self._logs = TaskLogs()
        self._streak = Streak()
        self._retries = Retries(budget, self._streak, self._running, services.notice)
        self._passed: set[str] = set()
        self._unjudgeable: set[int] = set()
        self._left_out = False
        self._error: Exception | None = None
        self._results: list[AttemptResult] = []

    async def run(
        self,
        wanted: Iterable[Wanted],
        purpose: Purpose = "planned",
        slots: SlotSource | None = None,
    ) -> list[AttemptResult]:
        """Makes these attempts in order, until all are done or it is stopped.

        Each result goes to the sink as it comes. Those of planned attempts, which may be
        millions, are not returned as well. What never started has no result.
        `slots` are for an experiment that shares them with others.
        """
        self._queue, self._results = deque(wanted), []
        self._services.gateway.set_budget(self.experiment.payer, self.budget.left)
        limits = list(limits_of(self.experiment))
        self._slots = slots or Slots(limits, self.wake, self._services.notice)
        async with self._logs, self._slots:
            while self._running or self._has_more():
                self._changed.clear()
                await self._start_what_may_start(purpose)
                self._slots.want(self._could_start())
                if self._running or self._has_more():
                    await self._changed.wait()
        if self._error:
            raise self._error
        return self._results

    @property
    def upcoming(self) -> Wanted | None:
        """The attempt that would start next."""
        return self._queue[0] if self._has_more() else None

    def wake(self) -> None:
        """Has it look again at whether an attempt can start."""
        self._changed.set()

    def halt(self, cause: StopCause) -> None:
        """Starts nothing more and cancels what runs. The first cause stands, or an interrupt."""
        if self.stop is None or cause.reason == "interrupted":
            self.stop = cause
        for attempt in list(self._running):
            attempt.stop(cause.reason)
        self._changed.set()

    def observe(self, result: AttemptResult) -> None:
        """Takes account of a stored result, from this process or from a shard."""
        self._left_out |= result.stop_reason == "halted"
        if result.stop_reason == "budget":  # The gateway refused one of its calls.
            self.stop = self.stop or BUDGET_SPENT
        exits_early = self.experiment.settings.early_exit and result.purpose == "planned"
        if exits_early and result.outcome == "passed":
            self._passed.add(result.eval_id)
            for sibling in list(self._running):
                if sibling.eval.id == result.eval_id:
                    sibling.stop("early_exit")

    def dropped(self, planned: PlannedEval) -> StopReason | None:
        """Why this eval's remaining attempts are not worth making, if they are not."""
        if planned.id in self._passed:
            return "early_exit"
        return "halted" if id(planned.case.definition) in self._unjudgeable else None

    @property
    def ending(self) -> StopCause | None:
        """Why the experiment did not run to its end, if it did not."""
        if self.stop is None and self._left_out:
            return StopCause("halted", "Some evals were left out, because their judge cannot work.")
        return self.stop

    async def cancel_dropped(self, wanted: Iterable[Wanted]) -> None:
        """Ends the attempts that early exit has dropped as cancelled task runs, stop or no stop."""
        for planned, number in wanted:
            if planned.id in self._passed:
                await self._drop(self._attempt(planned, number, "planned"), "early_exit")

    def _has_more(self) -> bool:
        return bool(self._queue) and self.stop is None

    async def _start_what_may_start(self, purpose: Purpose) -> None:
        await self._events.get_ready()
        while self._has_more():
            running = len(self._running)
            if purpose == "planned" and (reason := self.dropped(self._queue[0][0])):
                await self._drop(self._attempt(*self._queue.popleft(), purpose), reason)
            elif stop := self.budget.stop:
                self.stop = stop
            elif self._could_start() and self._slots.take():
                attempt = self._attempt(*self._queue.popleft(), purpose)
                attempt.more_to_come = bool(self._queue)
                self._running[attempt] = asyncio.create_task(self._run(attempt))
                if running == self._peak:
                    self._peak += 1
                    await asyncio.sleep(_RAMP)
            else:
                return

    def _attempt(self, planned: PlannedEval, number: int, purpose: Purpose) -> Attempt:
        return Attempt(self._services.plan.run_id, self.experiment, planned, number, purpose)

    def _could_start(self) -> int:
        """How many more attempts would start now, given the slots."""
        if not self._has_more():
            return 0
        room = min(self._concurrency, self.budget.most_at_once) - len(self._running)
        return max(0, min(room, len(self._queue)))

    async def _drop(self, attempt: Attempt, reason: StopReason) -> None:
        attempt.stop(reason)
        await self._events.get_ready()
        self.observe(await self._make(attempt))
        await asyncio.sleep(0)  # There may be thousands in a row.

    async def _make(self, attempt: Attempt) -> AttemptResult:
        result = await run_attempt(attempt, self._services, self._sink, self._retries)
        self._events.sent(attempt.task_run_id or "")
        self._logs.add(result)
        self.finished += 1
        return result

    async def _run(self, attempt: Attempt) -> None:
        threads: list[threading.Thread] = []
        abandoned_threads.set(threads)
        try:
            self._account_for(attempt, await self._make(attempt))
            await self._outwait(attempt, threads)
        except Exception as error:
            self._error = self._error or error
            self.halt(StopCause("halted", str(error)))
        finally:
            del self._running[attempt]
            self._slots.put_back()
            self._changed.set()

    def _account_for(self, attempt: Attempt, result: AttemptResult) -> None:
        self.observe(result)
        self.budget.record(result)
        self._streak.record(result)
        if result.purpose != "planned":
            self._results.append(result)
        if attempt.judge_problem:
            self._unjudgeable.add(id(attempt.eval.case.definition))
            self._services.notice_once(attempt.judge_problem)
        if (stop := self._streak.stop) and (self._queue or len(self._running) > 1):
            self.halt(stop)

    async def _outwait(self, attempt: Attempt, threads: list[threading.Thread]) -> None:
        """Holds the attempt's slot while a thread of its `def` agent is still at work."""
        said = False
        while threads and self._has_more():
            await asyncio.sleep(_THREAD_POLL)
            threads[:] = [thread for thread in threads if thread.is_alive()]
            if threads and not said:
                said = True
                self._services.notice(
                    f"{attempt.eval.id} (attempt {attempt.number}) has ended, but its thread is "
                    "still running a call that cannot be stopped. It holds its slot until then."
                )
