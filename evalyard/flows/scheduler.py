"""The loop that keeps an experiment's task runs working, in this process."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

from evalyard.flows.connection import EventSink
from evalyard.flows.limits import Slots, limits_of
from evalyard.flows.stops import Budget, StopCause, Streak
from evalyard.model.attempt import AttemptResult, Purpose, StopReason
from evalyard.project.plan import ExperimentPlan, PlannedEval
from evalyard.reporters.failure import gist
from evalyard.results.store.sanitize import sanitize
from evalyard.tasks.attempt import run_task
from evalyard.tasks.failures import Failure
from evalyard.tasks.job import Attempt
from evalyard.tasks.services import Services

Wanted = tuple[PlannedEval, int]
_REPEAT_NOTICE_AFTER = 120
# Attempts that start together end together, and then each waits for all the others' bookkeeping.
_RAMP = 0.002


@dataclass
class Scheduler:
    experiment: ExperimentPlan
    services: Services
    feed: EventSink
    deliver: Callable[[AttemptResult], Awaitable[None]]
    concurrency: int
    budget: Budget
    purpose: Purpose = "planned"

    def __post_init__(self) -> None:
        self.stop: StopCause | None = None
        self.queue: deque[Wanted] = deque()
        self.finished = 0
        self._peak = 0
        self._running: set[Attempt] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()
        self._streak = Streak()
        self._passed: set[str] = set()
        self._unjudgeable: set[int] = set()
        self._announced: dict[str, float] = {}
        self._error: Exception | None = None
        names = list(limits_of(self.experiment))
        self._slots = Slots(names, self._demand, self._changed.set, self.services.notice)

    async def run(self, wanted: Iterable[Wanted]) -> StopCause | None:
        """Ends when all are done or it is stopped. What never started is not delivered."""
        self.queue.extend(wanted)
        async with self._slots:
            while (self.queue and not self.stop) or self._running:
                self._changed.clear()
                await self._start_what_may_start()
                if self._running or (self.queue and not self.stop):
                    await self._changed.wait()
        if self._error:
            raise self._error
        return self.stop

    def cancel(self, stop: StopCause) -> None:
        self.stop = self.stop if self.stop and stop.reason != "interrupted" else stop
        for job in list(self._running):
            job.stop(stop.reason)
        self._changed.set()

    def hand_over(self) -> None:
        """Starts nothing more, so that others can run the rest."""
        self.queue.clear()
        self._changed.set()

    async def _start_what_may_start(self) -> None:
        await self.feed.get_ready()
        while self.queue and not self.stop:
            running = len(self._running)
            if reason := self._dropped(self.queue[0][0]):
                await self.deliver(sanitize(self._next().result(stop_reason=reason)))
            elif stop := self.budget.stop:
                self.stop = stop
            elif self._has_room(running) and self._slots.allows(running):
                job = self._next()
                job.more_to_come = bool(self.queue)
                self._running.add(job)
                task = asyncio.create_task(self._run(job))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
                if running == self._peak:
                    self._peak += 1
                    await asyncio.sleep(_RAMP)
            else:
                return

    def _next(self) -> Attempt:
        planned, number = self.queue.popleft()
        return Attempt(
            self.services.plan.run_id, self.experiment, planned, number, purpose=self.purpose
        )

    def _dropped(self, planned: PlannedEval) -> StopReason | None:
        if planned.id in self._passed:
            return "early_exit"
        return "halted" if id(planned.case.definition) in self._unjudgeable else None

    def _has_room(self, running: int) -> bool:
        return running < self.concurrency and self.budget.allows(running)

    def _demand(self) -> tuple[int, int]:
        running = could = len(self._running)
        while not self.stop and could - running < len(self.queue) and self._has_room(could):
            could += 1
        return running, could - running

    async def _run(self, job: Attempt) -> None:
        try:
            await run_task(job, self.services, self)
            self.feed.sent(job.task_run_id or "")
        except Exception as error:
            self._error = self._error or error
            self.cancel(StopCause("halted", str(error)))
        finally:
            self._running.discard(job)
            self._changed.set()
            self._slots.changed.set()

    def grant_retry(self, job: Attempt, failure: Failure, cost: float) -> bool:
        if job.stop_reason or self.budget.stop or self._streak.is_hopeless(failure.message):
            return False
        if not self.budget.pay_for_retry(cost, others=len(self._running) - 1):
            return False
        kind, now = gist(failure.message), time.monotonic()
        if now > self._announced.get(kind, 0):
            self._announced[kind] = now + _REPEAT_NOTICE_AFTER
            self.services.notice(
                f"Retrying {job.eval.id} (attempt {job.key.attempt}), and others that end the "
                f"same way: {failure.message.splitlines()[0]}"
            )
        return True

    async def keep(self, job: Attempt, result: AttemptResult) -> None:
        await self.deliver(result)
        self.finished += 1
        self.budget.record(result)
        self._streak.record(result)
        if job.judge_problem:
            self._unjudgeable.add(id(job.eval.case.definition))
            self.services.notice_once(job.judge_problem)
        exits_early = self.experiment.settings.early_exit and self.purpose == "planned"
        if exits_early and result.outcome == "passed":
            self._passed.add(job.eval.id)
            for sibling in list(self._running):
                if sibling.eval is job.eval and sibling is not job:
                    sibling.stop("early_exit")
        if (stop := self._streak.stop) and (self.queue or len(self._running) > 1):
            self.cancel(stop)
