"""A shard: the experiment's own scheduler over some of its evals, with a journal of its own."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from functools import partial

from evalyard.flows.connection import EventSink, connect
from evalyard.flows.interrupts import Interrupts
from evalyard.flows.limits import declare_limits
from evalyard.flows.recorder import append
from evalyard.flows.scheduler import Scheduler
from evalyard.flows.sharding.order import ShardOrder
from evalyard.flows.stops import INTERRUPTED, Budget, StopCause
from evalyard.model.attempt import AttemptResult
from evalyard.model.errors import UsageError
from evalyard.project.plan import Wanted
from evalyard.results.store.journal import Journal
from evalyard.results.store.writer import Store
from evalyard.runtime.process import own_process, paused_collector
from evalyard.tasks.services import Services


class ShardDied(Exception):
    """It ended without saying how it went."""

    def __init__(self, cause: str, *, began: bool = True) -> None:
        super().__init__(cause)
        self.began = began
        """If it never began, no attempt is to blame."""


class Shard:
    """A share of an experiment's attempts, ready to be made in this process."""

    def __init__(
        self,
        order: ShardOrder,
        wanted: list[Wanted],
        services: Services,
        events: EventSink,
        journal: Journal,
    ) -> None:
        self.services = services
        self.interrupts = Interrupts(services)
        self.scheduler = Scheduler(
            services.plan.experiments[0],
            services,
            events,
            self,
            concurrency=order.concurrency,
            budget=Budget(order.budget),
        )
        self._wanted = wanted
        self._events = events
        self._store = Store(order.store)
        self._journal = journal
        self._interrupted: list[AttemptResult] = []

    async def run(self) -> StopCause | None:
        with self.interrupts.calling(partial(self.scheduler.halt, INTERRUPTED)):
            await self.scheduler.run(self._wanted)
        if not self.interrupts.happened:
            await self._events.catch_up()
        for key, spans in (await self.services.traces.drain()).items():
            self._journal.append_spans(key, spans)
        return self.scheduler.stop

    async def store(self, result: AttemptResult) -> None:
        if result.stop_reason == "interrupted":
            self._interrupted.append(result)
        else:
            await append(self._store, self._journal, result)

    async def store_interrupted(self) -> None:
        """Only for a whole run that stops. Otherwise another shard makes these attempts."""
        for result in self._interrupted:
            await append(self._store, self._journal, result)


@asynccontextmanager
async def open_shard(
    order: ShardOrder, notice: Callable[[str], None], log: Callable[[str, int, str], None]
) -> AsyncIterator[Shard]:
    """Loads the project into this process, and connects to Prefect and the store."""
    own_process()
    try:
        with paused_collector():
            plan, wanted = order.unpack()
    except UsageError as error:
        raise UsageError(f"A shard cannot load the project: {error}") from error
    (experiment,) = plan.experiments
    with closing(Store(order.store).journal(plan.run_id, experiment.id, order.name)) as journal:
        async with (
            connect(sharers=order.sharers) as events,
            Services(plan, notice, log) as services,
        ):
            if plan.request.work_pool:
                # A sandbox's default limit is named after its host.
                await declare_limits(experiment, services.notice_once)
                services.gateway.live.machines = order.sharers
            else:
                services.gateway.share(as_shard=True)
            yield Shard(order, wanted, services, events, journal)
