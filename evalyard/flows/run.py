"""A run from end to end, around its flows. A run with nothing to attempt imports no Prefect."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from evalyard.flows.connection import connect
from evalyard.flows.interrupts import Interrupts
from evalyard.flows.pending import PendingAttempts
from evalyard.flows.recorder import ExperimentRecorder
from evalyard.model.errors import UsageError
from evalyard.model.summary import RunSummary
from evalyard.project.judge_check import check_judges
from evalyard.project.plan import Plan
from evalyard.reporters.console import Console
from evalyard.reporters.dispatch import Dispatcher
from evalyard.results.store.writer import Store
from evalyard.runtime.process import paused_collector
from evalyard.runtime.threads import in_thread
from evalyard.sandboxes.lifecycle.cleanup import clear_up
from evalyard.tasks.debugger import around_prompts
from evalyard.tasks.services import Services

if TYPE_CHECKING:
    from evalyard.flows.reruns import FollowUp


async def run_plan(
    plan: Plan,
    pending: Sequence[PendingAttempts],
    console: Console,
    follow_up: "FollowUp | None" = None,
) -> RunSummary:
    """Makes the pending attempts, in one flow run for each experiment, and sums up the run."""
    checking = asyncio.create_task(in_thread(_check_store, plan))
    await asyncio.sleep(0)  # Its thread starts now, and works while Prefect is imported.
    if not any(each.has_work for each in pending):
        await checking
        async with open_run(plan, pending, console) as run:
            return await run.finish()
    async with connect() as events, AsyncExitStack() as stack:
        with paused_collector():
            from evalyard.flows.deployments.checks import check_deployment
            from evalyard.flows.experiment import run_experiments

        await checking
        check_deployment(plan)
        if plan.request.against:
            from evalyard.flows.against import open_base

            follow_up = stack.enter_context(open_base(plan, plan.request.against))
        async with open_run(plan, pending, console) as run:
            flows = run_experiments(run.recorders, run.services, run.interrupts, events, follow_up)
            await run.interrupts.on_cancellation(flows)
            return await run.finish()


def _check_store(plan: Plan) -> None:
    """Refuses a store in a newer format. It also starts DuckDB, which the summary will need."""
    from evalyard.results.store.engine import borrow

    borrow().close()
    Store.of(plan.project).check_format()


@dataclass(frozen=True)
class RunContext:
    """What a run's experiments share."""

    plan: Plan
    store: Store
    services: Services
    interrupts: Interrupts
    reporters: Dispatcher
    recorders: list[ExperimentRecorder]

    async def finish(self) -> RunSummary:
        """Sums up the experiments, which have all ended, and waits for the reporters."""
        from evalyard.results.analysis.summary import summarise_run

        parts = [recorder.summarised for recorder in self.recorders if recorder.summarised]
        assert len(parts) == len(self.recorders)
        summary = await in_thread(summarise_run, self.plan.run_id, parts)
        all_written = await self.reporters.run_complete(summary, _evals_reporters(self.plan))
        if not all_written and summary.exit_code == 0:
            return summary.model_copy(update={"exit_code": 1})
        return summary


@asynccontextmanager
async def open_run(
    plan: Plan, pending: Sequence[PendingAttempts], console: Console
) -> AsyncIterator[RunContext]:
    """Clears up after dead runs, checks what it can, and begins each experiment's journal."""
    from evalyard.results.store.engine import one_thread

    store = Store.of(plan.project)
    async with AsyncExitStack() as stack:
        stack.callback(console.close)
        stack.enter_context(one_thread())
        services = await stack.enter_async_context(Services(plan, console.notice, console.log))
        stack.enter_context(around_prompts(services.watchdog.paused, console.paused))
        if destroyed := await clear_up():
            console.notice(f"Destroyed the sandboxes that dead runs had left: {destroyed}.")
        await _preflight(services, [each for each in pending if each.wanted])
        await in_thread(store.recover)
        if earlier := [each.earlier for each in pending if each.earlier]:
            from evalyard.flows.resume import refuse_if_taken

            refuse_if_taken(store, earlier)
        interrupts = Interrupts(services)
        stack.enter_context(interrupts.handling())
        dispatcher = Dispatcher([console, *plan.project.config.reporters], console.notice)
        reporters = await stack.enter_async_context(dispatcher)
        reporters.run_start(plan, _evals_reporters(plan))
        if earlier or any(each.bisection for each in pending):
            console.expect(sum(len(each.wanted) for each in pending))
        recorders = []
        for each in pending:
            recorders.append(ExperimentRecorder(plan, each, store, reporters))
            stack.callback(recorders[-1].writer.release)
        for recorder in recorders:
            if not recorder.pending.has_work:  # Now, or a kill would leave it `killed` too.
                await recorder.finish()
        yield RunContext(plan, store, services, interrupts, reporters, recorders)


async def _preflight(services: Services, pending: Sequence[PendingAttempts]) -> None:
    """Finds what would spoil every attempt, before any is paid for."""
    request, telemetry = services.plan.request, services.plan.project.config.telemetry
    services.traces.check()
    if pending and request.shards and telemetry and telemetry.port:
        raise UsageError("Shards cannot share telemetry.port. Leave it unset, or use one process.")
    if pending and request.work_pool:
        from evalyard.flows.sharding.remote import check_work_pool

        await check_work_pool(request.work_pool)
    for each in pending:
        await services.preflight(each.experiment, each.wanted[0][0], each.experiment.agent)
    if not request.replay:
        evals = (planned for each in pending for planned, _ in each.wanted)
        await check_judges(services.judges, evals, services.notice_once)


def _evals_reporters(plan: Plan) -> list[Any]:
    evals = (each for experiment in plan.experiments for each in experiment.evals)
    return list({id(r): r for each in evals for r in each.case.definition.reporters}.values())
