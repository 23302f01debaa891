"""A run from end to end, around its flows. A run with nothing to attempt imports no Prefect."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from evalyard.flows.interrupts import Interrupts
from evalyard.flows.pending import PendingAttempts
from evalyard.flows.recorder import ExperimentRecorder
from evalyard.model.summary import RunSummary
from evalyard.project.plan import Plan
from evalyard.reporters.console import Console
from evalyard.reporters.dispatch import Dispatcher
from evalyard.results.store.writer import Store
from evalyard.runtime.threads import in_thread
from evalyard.sandboxes.lifecycle.dead_runs import clear_up
from evalyard.tasks.job import Attempt
from evalyard.tasks.services import Services
from evalyard.tasks.tries import prepare


@dataclass(frozen=True)
class RunContext:
    """What a run's experiments share."""

    plan: Plan
    services: Services
    interrupts: Interrupts


Conduct = Callable[[RunContext, list[ExperimentRecorder]], Awaitable[None]]


async def hold_session(
    plan: Plan, agendas: Sequence[PendingAttempts], console: Console, conduct: Conduct | None
) -> RunSummary:
    """`conduct` makes the attempts of the recorders that have work, and finishes them."""
    store = Store(plan.project.store)
    own_reporters = _evals_reporters(plan)
    async with AsyncExitStack() as stack:
        stack.callback(console.close)
        services = await stack.enter_async_context(Services(plan, console.notice, console.log))
        if destroyed := await clear_up():
            console.notice(f"Destroyed the sandboxes that dead runs had left: {destroyed}.")
        await _check(services, [agenda for agenda in agendas if agenda.wanted])
        await in_thread(store.recover)
        if earlier := [agenda.earlier for agenda in agendas if agenda.earlier]:
            from evalyard.flows.resume import refuse_if_taken

            refuse_if_taken(store, earlier)
        session = RunContext(plan, services, Interrupts(services))
        stack.enter_context(session.interrupts.handling())
        dispatcher = Dispatcher([console, *plan.project.config.reporters], console.notice)
        reporters = await stack.enter_async_context(dispatcher)
        reporters.run_start(plan, own_reporters)
        if earlier:
            console.expect(sum(len(agenda.wanted) for agenda in agendas))
        recorders = [ExperimentRecorder(plan, agenda, store, reporters) for agenda in agendas]
        for recorder in recorders:
            if not recorder.agenda.has_work:  # Now, or a kill would leave it `killed` too.
                await recorder.finish()
        if conduct:
            await conduct(session, [recorder for recorder in recorders if recorder.agenda.has_work])
        summaries = [recorder.summary or await recorder.finish() for recorder in recorders]
        summary = summaries[0] if len(summaries) == 1 else await in_thread(_whole, store, plan)
        reporters.run_complete(summary, own_reporters)
    return summary


async def _check(services: Services, agendas: Sequence[PendingAttempts]) -> None:
    """Finds what would spoil every attempt, before any is paid for."""
    services.traces.check()
    if agendas and (work_pool := services.plan.request.work_pool):
        from evalyard.flows.sharding.remote import check_work_pool

        await check_work_pool(work_pool)
    for agenda in agendas:
        await prepare(Attempt(services.plan.run_id, agenda.experiment, *agenda.wanted[0]), services)
    judges = {id(each.judge): each.judge for agenda in agendas for each, _ in agenda.wanted}
    configured = {judge for judge in judges.values() if judge.model}
    for problem in await asyncio.gather(*map(services.judges.probe, configured)):
        if problem:
            services.notice_once(problem)


def _evals_reporters(plan: Plan) -> list[Any]:
    evals = (each for experiment in plan.experiments for each in experiment.evals)
    return list({id(r): r for each in evals for r in each.case.definition.reporters}.values())


def _whole(store: Store, plan: Plan) -> RunSummary:
    from evalyard.results.analysis.summary import summarise
    from evalyard.results.store.reader import Results

    with Results(store) as results:
        return summarise(results, plan.run_id)
