"""Starts shards as child flow runs on a Prefect work pool, and follows them."""

import asyncio
import time
from contextlib import suppress
from typing import Any, NamedTuple
from uuid import UUID

import httpx
from prefect import State, get_client
from prefect.client.schemas.objects import FlowRun
from prefect.deployments import arun_deployment
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run as this_run
from prefect.states import Cancelling, Crashed

from evalyard.flows.calls import best_effort
from evalyard.flows.deployments.names import qualified
from evalyard.flows.interrupts import Interrupts
from evalyard.flows.origin import project_in, project_tag
from evalyard.flows.orphans import SHARD_FLOW_NAME
from evalyard.flows.sharding.child import shard_flow
from evalyard.flows.sharding.order import ShardOrder
from evalyard.flows.sharding.shard import ShardDied
from evalyard.flows.stops import INTERRUPTED, StopCause
from evalyard.model.errors import UsageError
from evalyard.project.plan import Project
from evalyard.tasks.services import Services

_POLL = 1.0
_UNCLAIMED = 30.0
_SILENT_WHILE_RUNNING = 20.0
# Starting may take an image pull.
_SILENT_WHILE_STARTING = 300.0
_STAY = [{"prefect.deployments.steps.set_working_directory": {"directory": "."}}]


class ShardDeployment(NamedTuple):
    id: UUID
    fetches_project: bool


async def check_work_pool(name: str) -> None:
    try:
        await get_client().read_work_pool(name)
    except ObjectNotFound:
        raise UsageError(
            f"Prefect has no work pool {name!r}. `prefect work-pool ls` lists them."
        ) from None


async def shard_deployment(project: Project, work_pool: str) -> ShardDeployment:
    """The user's deployment of the shard flow for this pool, or else a plain one."""
    client = get_client()
    name = f"{project.config.deployment_prefix}{work_pool}"
    own = qualified(name, project)
    for candidate in (own, name):
        with suppress(ObjectNotFound):
            found = await client.read_deployment_by_name(f"{SHARD_FLOW_NAME}/{candidate}")
            if project_in(found.tags) not in (None, project.identity.id):
                name = own
            elif found.work_pool_name == work_pool:
                return ShardDeployment(found.id, found.pull_steps != _STAY)
    id = await client.create_deployment(
        await client.create_flow(shard_flow),
        name,
        work_pool_name=work_pool,
        entrypoint=f"{shard_flow.fn.__module__}.{shard_flow.fn.__name__}",
        pull_steps=_STAY,
        job_variables={"env": {"DO_NOT_TRACK": "1"}},
    )
    return ShardDeployment(id, fetches_project=False)


async def launch(
    deployment: ShardDeployment, order: ShardOrder, services: Services, interrupts: Interrupts
) -> StopCause | None:
    given = order.model_copy(update={"project": None}) if deployment.fetches_project else order
    try:
        child = await arun_deployment(
            deployment.id,
            parameters={"order": given.model_dump(mode="json"), "parent": this_run.id},
            flow_run_name=f"{order.request.selector} shard {order.name}",
            tags=[project_tag(services.plan.project.identity)],
            timeout=0,
        )
    except (httpx.HTTPError, ObjectNotFound) as error:
        raise ShardDied(f"Prefect did not take it ({error!r})", began=False) from error
    child, state = await _follow(child, services, interrupts)
    if not state.is_completed():
        cause = f"its flow run ended {state.name} ({(state.message or '').rstrip('.')})"
        raise ShardDied(cause, began=child.run_count > 0)
    if state.name == "Completed":
        return None
    return StopCause("budget" if state.name == "Budget" else "halted", state.message or "")


async def _follow(
    child: FlowRun, services: Services, interrupts: Interrupts
) -> tuple[FlowRun, State[Any]]:
    """Waits for its end. Prefect would leave it Running for ever if its worker were killed."""
    client, heard, cancelled = get_client(), time.monotonic(), False
    while not (child.state and child.state.is_final()):
        await asyncio.sleep(_POLL)
        stopping = interrupts.happened
        if stopping and not cancelled:
            cancelling: State[Any] = Cancelling(message=INTERRUPTED.message)
            cancelled = bool(await best_effort(client.set_flow_run_state(child.id, cancelling)))
        now = await best_effort(client.read_flow_run(child.id))
        if now is None and not stopping:
            services.notice_once("Prefect does not answer. Waiting for it; shards go on.")
            heard = time.monotonic()
        elif now and now.updated != child.updated:
            child, heard = now, time.monotonic()
        silent = time.monotonic() - heard
        if child.state_type == "SCHEDULED" and not stopping:
            if silent > _UNCLAIMED:
                services.notice_once(f"Waiting for a worker of {child.work_pool_name}.")
            continue
        starting = child.state_type == "PENDING" and not stopping
        if silent > (_SILENT_WHILE_STARTING if starting else _SILENT_WHILE_RUNNING):
            crashed: State[Any] = Crashed(message=f"It gave no sign of life for {silent:.0f} s.")
            await best_effort(client.set_flow_run_state(child.id, crashed, force=True))
            return child, crashed
    return child, child.state
