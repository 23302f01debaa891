"""A shard: the experiment's own loop over some of its evals, writing a journal of its own."""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from functools import partial

from prefect.context import AsyncClientContext

from evalyard.flows.connection import EventSink, connect
from evalyard.flows.interrupts import Interrupts
from evalyard.flows.limits import declare_limits
from evalyard.flows.recorder import write
from evalyard.flows.scheduler import Scheduler, Wanted
from evalyard.flows.sharding.order import ShardOrder
from evalyard.flows.stops import INTERRUPTED, Budget, StopCause
from evalyard.model.errors import StoreError, UsageError
from evalyard.project.plan import Plan
from evalyard.results.store.writer import Store
from evalyard.runtime.collector import paused_collector
from evalyard.runtime.loop import run_loop
from evalyard.tasks.services import Services

CANNOT_LOAD = "A shard cannot load the project: "
Tether = Callable[[Interrupts, Scheduler], AbstractContextManager[object]]
"""Ties a shard to whatever may interrupt it."""


class ShardDied(Exception):
    """It ended without saying how it went."""

    def __init__(self, cause: str, *, began: bool = True) -> None:
        super().__init__(cause)
        self.began = began
        """If it never began, no attempt is to blame."""


def work(
    order: ShardOrder,
    tether: Tether,
    notice: Callable[[str], None],
    log: Callable[[str, int, str], None],
) -> StopCause | None:
    try:
        with paused_collector():
            plan, wanted = order.unpack()
    except UsageError as error:
        return StopCause("halted", f"{CANNOT_LOAD}{error}")
    try:
        with connect(sharers=order.sharers) as feed:
            return run_loop(_work(order, plan, wanted, Services(plan, notice, log), feed, tether))
    except (UsageError, StoreError) as error:
        return StopCause("halted", str(error))


async def _work(
    order: ShardOrder,
    plan: Plan,
    wanted: list[Wanted],
    services: Services,
    feed: EventSink,
    tether: Tether,
) -> StopCause | None:
    (experiment,) = plan.experiments
    store = Store(plan.project.store)
    with closing(store.journal(plan.run_id, experiment.id, order.name)) as journal:
        async with AsyncClientContext.get_or_create(), services:
            if plan.request.work_pool:  # A sandbox's default limit is named after its host.
                await declare_limits(experiment, services.notice_once)
            deliver = partial(write, store, journal)
            pool = Scheduler(
                experiment, services, feed, deliver, order.concurrency, Budget(order.budget)
            )
            interrupts = Interrupts(services)
            with tether(interrupts, pool), interrupts.calling(partial(pool.cancel, INTERRUPTED)):
                stop = await pool.run(wanted)
                if not interrupts.happened:
                    await feed.catch_up()
            for key, spans in (await services.traces.drain(experiment.id)).items():
                journal.append_spans(key, spans)
            await feed.flush()
    return stop
