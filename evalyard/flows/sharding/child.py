"""The entrypoint of a shard on a work pool, which works for as long as it is wanted."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any
from uuid import UUID

from prefect import State, flow, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.states import Cancelled, Completed

from evalyard.flows.blocks import using_blocks
from evalyard.flows.calls import best_effort, current_flow_run
from evalyard.flows.monitor import has_been_ended
from evalyard.flows.orphans import SHARD_FLOW_NAME
from evalyard.flows.sharding.order import ShardOrder
from evalyard.flows.sharding.shard import Shard, open_shard
from evalyard.flows.stops import INTERRUPTED, StopCause
from evalyard.model.errors import StoreError, UsageError
from evalyard.results.store import layout
from evalyard.results.store.writer import Store
from evalyard.runtime.loop import run_loop
from evalyard.runtime.terminal import printable

_BEAT = 5.0


@flow(name=SHARD_FLOW_NAME, persist_result=False, log_prints=False, retries=0)
def shard_flow(order: dict[str, Any], parent: str) -> State[Any]:
    """Makes some of an experiment's attempts. `evalyard run --work-pool` starts these."""
    shard_order = ShardOrder.model_validate(order)
    heartbeat = _Heartbeat(shard_order, UUID(parent))
    try:
        with heartbeat.beating(), using_blocks():
            stop = run_loop(_work(shard_order, heartbeat))
    except (UsageError, StoreError) as error:
        stop = StopCause("halted", str(error))
    if stop is None:
        return Completed()
    if stop.reason == "interrupted":
        return Cancelled(message="It was stopped before its attempts were made.")
    return Completed(name=stop.reason.capitalize(), message=printable(stop.message))


async def _work(order: ShardOrder, heartbeat: "_Heartbeat") -> StopCause | None:
    async with open_shard(order, lambda text: print(printable(text)), lambda *line: None) as shard:
        # It may have waited for a worker for longer than its run lasted.
        if not heartbeat.is_wanted():
            shard.interrupts.interrupt()
        heartbeat.working = shard, asyncio.get_running_loop()
        with shard.interrupts.handling():
            stop = await shard.run()
            if stop == INTERRUPTED:
                own = await best_effort(get_client().read_flow_run(current_flow_run().id))
                if own and own.state and own.state.message == INTERRUPTED.message:
                    await shard.store_interrupted()
        return stop


class _Heartbeat:
    """Shows progress in the flow run's name, as its sign of life, and stops an unwanted shard."""

    def __init__(self, order: ShardOrder, parent: UUID) -> None:
        self.working: tuple[Shard, asyncio.AbstractEventLoop] | None = None
        self._order = order
        self._parent = parent
        self._own, self._name = current_flow_run().id, current_flow_run().name
        self._client = get_client(sync_client=True)

    @contextmanager
    def beating(self) -> Iterator[None]:
        ended = threading.Event()
        threading.Thread(target=copy_context().run, args=(self._beat, ended), daemon=True).start()
        try:
            yield
        finally:
            ended.set()
            with suppress(Exception):
                self._show_progress()

    def is_wanted(self) -> bool:
        """Prefect does not notice that a run in a terminal was killed, but the store does."""
        both = FlowRunFilter.model_validate({"id": {"any_": [self._own, self._parent]}})
        states = {run.id: run.state for run in self._client.read_flow_runs(flow_run_filter=both)}
        own, parent = states.get(self._own), states.get(self._parent)
        if not (own and own.is_running()) or not parent or has_been_ended(parent):
            return False
        folder = layout.journal_folder(self._order.run_id, self._order.request.selector or "")
        return Store(self._order.store).place.is_live(folder)

    def _beat(self, ended: threading.Event) -> None:
        while not ended.wait(_BEAT):
            with suppress(Exception):
                self._show_progress()
                if self.working and not self.is_wanted():
                    shard, loop = self.working
                    loop.call_soon_threadsafe(shard.interrupts.interrupt)

    def _show_progress(self) -> None:
        done = self.working[0].scheduler.finished if self.working else 0
        self._client.set_flow_run_name(self._own, f"{self._name} ({done} done)")
