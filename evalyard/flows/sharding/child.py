"""A shard as a worker runs it: a child flow run, which works for as long as it is wanted."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial
from typing import Any
from uuid import UUID

from prefect import State, flow, get_client
from prefect.runtime import flow_run as this_run
from prefect.states import Cancelled, Completed

from evalyard.flows.answers import best_effort
from evalyard.flows.interrupts import Interrupts
from evalyard.flows.orphans import SHARD_FLOW_NAME
from evalyard.flows.scheduler import Scheduler
from evalyard.flows.sharding.order import ShardOrder
from evalyard.flows.sharding.shard import work
from evalyard.flows.stops import INTERRUPTED
from evalyard.model.attempt import AttemptResult
from evalyard.results.store import layout
from evalyard.results.store.writer import Store
from evalyard.runtime.secrets import mask
from evalyard.runtime.terminal import printable

_BEAT = 2.0


@flow(name=SHARD_FLOW_NAME, persist_result=False, log_prints=False, retries=0)
def shard_flow(order: dict[str, Any], parent: str) -> State[Any]:
    """Makes some of an experiment's attempts. `evalyard run --work-pool` starts these."""
    shard = ShardOrder.model_validate(order)
    tether = _Tether(shard, UUID(parent))
    with tether.beating():
        stop = work(shard, tether.tie, lambda text: print(printable(text)), lambda *line: None)
    if stop is None:
        return Completed()
    if stop.reason == "interrupted":
        return Cancelled(message="It was stopped before its attempts were made.")
    return Completed(name=stop.reason.capitalize(), message=printable(mask(stop.message)))


class _Tether:
    def __init__(self, order: ShardOrder, parent: UUID) -> None:
        self._order = order
        self._parent = parent
        self._own, self._name = UUID(this_run.id), this_run.name
        self._client = get_client(sync_client=True)
        self._tied: tuple[Scheduler, Callable[[], object]] | None = None

    @contextmanager
    def beating(self) -> Iterator[None]:
        """Shows progress in the flow run's name, which is also its sign of life."""
        ended = threading.Event()
        threading.Thread(target=copy_context().run, args=(self._beat, ended), daemon=True).start()
        try:
            yield
        finally:
            ended.set()
            with suppress(Exception):
                self._show_progress()

    def _beat(self, ended: threading.Event) -> None:
        while not ended.wait(_BEAT):
            with suppress(Exception):
                self._show_progress()
                if self._tied and not self._is_wanted():
                    self._tied[1]()

    def _show_progress(self) -> None:
        done = self._tied[0].finished if self._tied else 0
        self._client.set_flow_run_name(self._own, f"{self._name} ({done} done)")

    def _is_wanted(self) -> bool:
        """Prefect does not notice that a run in a terminal was killed, but the store does."""
        own, parent = (self._client.read_flow_run(id).state for id in (self._own, self._parent))
        if not (own and own.is_running()) or not parent or parent.is_final():
            return False
        folder = layout.journal_folder(self._order.run_id, self._order.request.selector or "")
        return Store(self._order.store).place.is_live(folder)

    @contextmanager
    def tie(self, interrupts: Interrupts, pool: Scheduler) -> Iterator[None]:
        store = pool.deliver

        async def deliver(result: AttemptResult) -> None:
            # Unless the whole run stops, another shard makes the attempt, and its row must stand.
            if result.stop_reason != "interrupted" or await self._run_was_interrupted():
                await store(result)

        pool.deliver = deliver
        # It may have waited for a worker for longer than its run lasted.
        if not self._is_wanted():
            interrupts.interrupt()
        loop = asyncio.get_running_loop()
        self._tied = pool, partial(loop.call_soon_threadsafe, interrupts.interrupt)
        with interrupts.handling():
            yield

    async def _run_was_interrupted(self) -> bool:
        own = await best_effort(get_client().read_flow_run(self._own))
        return bool(own and own.state and own.state.message == INTERRUPTED.message)
