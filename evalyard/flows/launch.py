"""Starts a run from a terminal: one flow run for each experiment that has attempts to make."""

import asyncio
from collections.abc import Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

from prefect import State, flow, get_client
from prefect.context import AsyncClientContext
from prefect.flow_engine import run_flow_async
from prefect.states import Pending

from evalyard.flows.answers import best_effort, reached
from evalyard.flows.connection import EventSink
from evalyard.flows.experiment import ExperimentFlow
from evalyard.flows.orphans import FLOW_NAME, close_flow_runs
from evalyard.flows.pending import PendingAttempts
from evalyard.flows.recorder import ExperimentRecorder
from evalyard.flows.run import RunContext, hold_session
from evalyard.model.errors import UsageError
from evalyard.model.summary import RunSummary
from evalyard.project.plan import Plan
from evalyard.reporters.console import Console
from evalyard.runtime.owners import owner
from evalyard.runtime.threads import in_thread

_body: ContextVar[ExperimentFlow] = ContextVar("body")


@flow(name=FLOW_NAME, persist_result=False, validate_parameters=False, log_prints=False, retries=0)
async def experiment_flow(experiment: str, run_id: str) -> State[Any]:
    return await _run_body()


async def _run_body() -> State[Any]:
    """Apart from the flow's function, which Prefect pickles by value for the shards."""
    return await _body.get().run()


async def run_flows(
    plan: Plan, agendas: Sequence[PendingAttempts], console: Console, feed: EventSink
) -> RunSummary:
    async with reached():
        return await hold_session(plan, agendas, console, partial(_conduct, feed))


async def _conduct(
    feed: EventSink, session: RunContext, recorders: list[ExperimentRecorder]
) -> None:
    tidying = asyncio.create_task(best_effort(asyncio.gather(close_flow_runs(), feed.tidy())))
    warming = asyncio.create_task(in_thread(_warm_duckdb))
    bodies = [ExperimentFlow(session, recorder, feed) for recorder in recorders]
    if session.plan.request.max_concurrency == 1:
        for body in bodies:
            await _run_flow(body)
    else:
        for ended in await asyncio.gather(*map(_run_flow, bodies), return_exceptions=True):
            if ended is not None:
                raise ended
    await asyncio.gather(tidying, warming, feed.flush())


def _warm_duckdb() -> None:
    """While the run waits for Prefect or its agent, so that the summary need not wait for this."""
    from evalyard.results.store.engine import borrow

    borrow().close()


async def _run_flow(body: ExperimentFlow) -> None:
    running = asyncio.create_task(_as_flow_run(body))
    over = asyncio.create_task(body.over.wait())
    await asyncio.wait([running, over], return_when=asyncio.FIRST_COMPLETED)
    over.cancel()
    if not body.over.is_set():
        raise UsageError(
            f"Prefect did not start the flow run: {running.exception() or running.result()}"
        )
    # Prefect's client would go on calling a dead server for minutes.
    while (await asyncio.wait([running], timeout=2))[1]:
        if await best_effort(get_client().hello()) is None:
            break
    if body.error:
        raise body.error
    if not running.done() or running.exception():
        body.session.services.notice(
            "Prefect does not answer. The results are stored all the same."
        )


async def _as_flow_run(body: ExperimentFlow) -> State[Any]:
    _body.set(body)
    parameters = {"experiment": body.recorder.experiment.id, "run_id": body.session.plan.run_id}
    async with AsyncClientContext.get_or_create() as context:
        flow_run = await context.client.create_flow_run(
            experiment_flow,
            name=" ".join(parameters.values()),
            parameters=parameters,
            context={"evalyard_owner": owner()},
            state=Pending(),
        )
    state = await run_flow_async(experiment_flow, flow_run, parameters, return_type="state")
    assert isinstance(state, State)
    return state
