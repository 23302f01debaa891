"""Shards as child flow runs on a Prefect work pool."""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial
from typing import Any
from uuid import UUID

from prefect import flow, get_client
from prefect.client.schemas.objects import FlowRun
from prefect.deployments import arun_deployment
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run as this_run
from prefect.states import Cancelling, Completed, Crashed, State

from evalyard.flows.connection import best_effort
from evalyard.flows.interrupts import Interrupts
from evalyard.flows.orphans import SHARD_FLOW_NAME
from evalyard.flows.pool import Pool
from evalyard.flows.session import Session
from evalyard.flows.sharding.order import ShardOrder
from evalyard.flows.sharding.shard import ShardDied, work
from evalyard.flows.stops import Stop
from evalyard.flows.storage import refuse_vanishing_store
from evalyard.model.errors import UsageError
from evalyard.project.plan import Project
from evalyard.runtime.secrets import mask
from evalyard.runtime.terminal import printable

_BEAT = 2.0
_SILENT_WHILE_RUNNING = 20.0
# Starting may take an image pull.
_SILENT_WHILE_STARTING = 300.0
_UNCLAIMED = 30.0
_STOPS: dict[str | None, Any] = {"Halted": "halted", "Budget": "budget", "Stopped": "interrupted"}


@flow(name=SHARD_FLOW_NAME, persist_result=False, log_prints=False, retries=0)
def shard_flow(order: dict[str, Any], parent: str) -> State[Any]:
    """Makes some of an experiment's attempts. `evalyard run --work-pool` starts these."""
    shard = ShardOrder.model_validate(order)
    try:
        refuse_vanishing_store(shard.store)
    except UsageError as error:
        return Completed(name="Halted", message=str(error))
    tether = partial(_tether, UUID(parent))
    stop = work(shard, tether, lambda text: print(printable(text)), lambda *line: None)
    names = {reason: name for name, reason in _STOPS.items()}
    return Completed(name=names[stop.reason], message=mask(stop.message)) if stop else Completed()


@contextmanager
def _tether(parent: UUID, interrupts: Interrupts, pool: Pool) -> Iterator[None]:
    """Shows progress in the flow run's name, which is also its sign of life."""
    loop, ended = asyncio.get_running_loop(), threading.Event()
    own, name = UUID(this_run.id), this_run.name

    def beat() -> None:
        with get_client(sync_client=True) as client:
            while True:
                with suppress(Exception):
                    client.set_flow_run_name(own, f"{name} ({pool.finished} done)")
                    states = [client.read_flow_run(id).state for id in (own, parent)]
                    if not all(state and state.is_running() for state in states):
                        loop.call_soon_threadsafe(interrupts.interrupt)
                if ended.wait(_BEAT):
                    return

    threading.Thread(target=copy_context().run, args=(beat,), daemon=True).start()
    with interrupts.handling():
        yield
    ended.set()


async def shard_deployment(project: Project, work_pool: str) -> tuple[UUID, bool]:
    """The pool's deployment of the shard flow, and whether it fetches the project by itself."""
    client = get_client()
    name = f"{project.config.deployment_prefix}{work_pool}"
    try:
        await client.read_work_pool(work_pool)
    except ObjectNotFound:
        raise UsageError(
            f"Prefect has no work pool {work_pool!r}. `prefect work-pool ls` lists them."
        ) from None
    with suppress(ObjectNotFound):
        found = await client.read_deployment_by_name(f"{SHARD_FLOW_NAME}/{name}")
        return found.id, found.pull_steps != _STAY
    id = await client.create_deployment(
        await client.create_flow(shard_flow),
        name,
        work_pool_name=work_pool,
        entrypoint=f"{__name__}.shard_flow",
        pull_steps=_STAY,
    )
    return id, False


_STAY = [{"prefect.deployments.steps.set_working_directory": {"directory": "."}}]


async def launch(deployment: tuple[UUID, bool], session: Session, order: ShardOrder) -> Stop | None:
    deployment_id, fetches = deployment
    given = order.model_copy(update={"project": None}) if fetches else order
    child = await arun_deployment(
        deployment_id,
        {"order": given.model_dump(mode="json"), "parent": this_run.id},
        flow_run_name=f"{order.request.selector} shard {order.name}",
        timeout=0,
    )
    state = await _follow(session, child)
    if not state.is_completed():
        raise ShardDied(f"its flow run ended {state.name}: {state.message}")
    return Stop(_STOPS[state.name], state.message or "") if state.name in _STOPS else None


async def _follow(session: Session, child: FlowRun) -> State[Any]:
    client, heard, cancelled = get_client(), time.monotonic(), False
    while not (child.state and child.state.is_final()):
        await asyncio.sleep(0.5)
        if session.interrupts.happened and not cancelled:
            cancelled = bool(await best_effort(client.set_flow_run_state(child.id, Cancelling())))
        now = await best_effort(client.read_flow_run(child.id)) or child
        heard = heard if now.updated == child.updated else time.monotonic()
        child, silent = now, time.monotonic() - heard
        if child.state_type == "SCHEDULED" and not session.interrupts.happened:
            if silent > _UNCLAIMED:
                session.bench.notice_once(f"Waiting for a worker of {child.work_pool_name}.")
            continue
        starting = child.state_type == "PENDING" and not session.interrupts.happened
        if silent > (_SILENT_WHILE_STARTING if starting else _SILENT_WHILE_RUNNING):
            crashed = Crashed(message=f"It gave no sign of life for {silent:.0f} s.")
            await best_effort(client.set_flow_run_state(child.id, crashed, force=True))
            return crashed
    return child.state
