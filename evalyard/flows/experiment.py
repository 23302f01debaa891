"""The flow `evalyard-experiment`: one experiment's part in a run."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from prefect import State, flow
from prefect.context import SyncClientContext
from prefect.states import Cancelled, Completed, Failed
from prefect.utilities.urls import url_for

from evalyard._prefect.flow_engine import run_flow
from evalyard.flows.calls import best_effort, current_flow_run, server_answers
from evalyard.flows.connection import EventSink, how_to_log_in
from evalyard.flows.deployments.checks import in_deployment
from evalyard.flows.interrupts import Interrupts
from evalyard.flows.limits import declare_limits
from evalyard.flows.monitor import emit_ending, label, monitoring, publish_summary
from evalyard.flows.origin import Origin
from evalyard.flows.orphans import FLOW_NAME, close_flow_runs
from evalyard.flows.recorder import ExperimentRecorder
from evalyard.flows.scheduler import Scheduler
from evalyard.flows.stops import INTERRUPTED, Budget
from evalyard.flows.sweep import Sweep
from evalyard.model.errors import UsageError
from evalyard.model.summary import RunSummary
from evalyard.reporters import leaderboard
from evalyard.runtime import signals
from evalyard.runtime.owners import owner
from evalyard.runtime.terminal import printable
from evalyard.tasks.services import Services

if TYPE_CHECKING:
    from evalyard.flows.reruns import FollowUp


class Queues:
    """Lets a run's experiments begin and end a few at a time. All at once, each would crawl."""

    def __init__(self) -> None:
        self.prefect = asyncio.Semaphore(6)
        self.store = asyncio.Lock()


class ExperimentRun:
    """The flow's argument. Prefect does not look inside a plain object."""

    def __init__(
        self,
        recorder: ExperimentRecorder,
        services: Services,
        interrupts: Interrupts,
        events: EventSink,
        follow_up: "FollowUp | None",
        sweep: Sweep | None,
        queues: Queues,
    ) -> None:
        self.origin = Origin.of(services.plan.project.identity)
        self.queues = queues
        self.sweep = sweep
        self.follow_up = follow_up
        self.recorder = recorder
        self.services = services
        self.interrupts = interrupts
        self.events = events
        settings = recorder.experiment.settings
        self.scheduler = Scheduler(
            recorder.experiment,
            services,
            events,
            recorder,
            concurrency=settings.max_concurrency,
            budget=sweep.budget if sweep else Budget(settings.budget, recorder.pending.spent),
        )
        self.seat = sweep.seat(self.scheduler) if sweep else None
        self.began: asyncio.Future[None] = asyncio.Future()
        self.flow_run: asyncio.Future[State[Any]]
        self.stored: asyncio.Future[Exception | None] = asyncio.Future()
        """Done once all that is left is to tell Prefect. It holds the error, if there was one."""

    def alone(self) -> AbstractAsyncContextManager[None]:
        """Waits until no other cell of its sweep makes attempts, and keeps it so."""
        if self.sweep is None or self.seat is None:
            return nullcontext()
        self.seat.leave()
        return self.sweep.alone()

    def progress(self) -> float:
        return 1 - len(self.recorder.open) / self.recorder.experiment.attempts


@flow(name=FLOW_NAME, persist_result=False, validate_parameters=False, log_prints=False, retries=0)
async def experiment_flow(run: ExperimentRun) -> State[Any]:
    """Makes an experiment's attempts and stores them. It completes only if they pass."""
    recorder, scheduler, flow_run = run.recorder, run.scheduler, current_flow_run()
    experiment = recorder.experiment
    run.began.set_result(None)
    signals.reinstall()  # Prefect's own handler would cut cleanup short.
    name = f"{experiment.id} {run.services.plan.run_id}"
    labelling = asyncio.create_task(label(flow_run, run.origin, name))
    try:
        url = url_for(flow_run)
        recorder.update(flow_run_id=str(flow_run.id), flow_run_url=url)
        if not run.sweep:
            login = f" ({how})" if url and (how := how_to_log_in()) else ""
            run.services.notice(f"{experiment.id} in Prefect{login}: {url or name}")
        flows = len(run.services.plan.experiments)
        async with monitoring(flow_run.id, run.progress, run.interrupts.interrupt, flows):
            if not run.sweep:
                await declare_limits(experiment, run.services.notice_once)
            with run.interrupts.calling(partial(scheduler.halt, INTERRUPTED)):
                await _make_planned_attempts(run)
                if not scheduler.stop:
                    await _follow_up(run)
            for key, spans in (await run.services.traces.drain(experiment.id)).items():
                recorder.writer.append_spans(key, spans)
            async with run.queues.store:
                summary = await recorder.finish(scheduler.ending)
            run.stored.set_result(None)
            await run.queues.prefect.acquire()
            run.flow_run.add_done_callback(lambda _: run.queues.prefect.release())
            store = run.services.plan.project.store
            publishing = asyncio.gather(
                labelling, publish_summary(flow_run.id, run.origin, summary, store)
            )
    except Exception as error:
        run.stored.set_result(error)
        return Failed(message=printable(f"{type(error).__name__}: {error}"))
    await publishing
    await run.events.catch_up()
    emit_ending(summary, run.origin)
    return final_state(summary)


def final_state(summary: RunSummary) -> State[Any]:
    message = " ".join(sentence for part in summary.experiments for sentence in part.sentences)
    message = " ".join(leaderboard.sentences(summary)) or message
    if all(part.run.status == "eliminated" for part in summary.experiments):
        return Cancelled(name="Eliminated", message=summary.experiments[0].run.stop_message)
    if any(part.run.status == "interrupted" for part in summary.experiments):
        return Cancelled(message=message)
    return Completed(message=message) if summary.exit_code == 0 else Failed(message=message)


async def _make_planned_attempts(run: ExperimentRun) -> None:
    if run.services.plan.request.shards:
        from evalyard.flows.sharding.dealer import ShardDealer

        async with run.alone():
            await ShardDealer(run.recorder, run.scheduler, run.services, run.interrupts).run()
    elif run.sweep:
        await run.scheduler.run(sorted(run.recorder.rest, key=run.sweep.place_of), slots=run.seat)
    else:
        await run.scheduler.run(run.recorder.rest)
    await run.scheduler.cancel_dropped(run.recorder.rest)


async def _follow_up(run: ExperimentRun) -> None:
    if run.follow_up or run.recorder.experiment.settings.confirm:
        from evalyard.flows.reruns import Reruns, confirm

        reruns = Reruns(run.recorder, run.scheduler, run.services, run.interrupts, run.events)
        async with run.alone():
            await (run.follow_up or confirm)(reruns)


async def run_experiments(
    recorders: Sequence[ExperimentRecorder],
    services: Services,
    interrupts: Interrupts,
    events: EventSink,
    follow_up: "FollowUp | None",
) -> None:
    """Runs the flow once for each experiment that has work, side by side, until all are stored."""
    tidying = asyncio.create_task(best_effort(asyncio.gather(close_flow_runs(), events.tidy())))
    groups, queues = defaultdict(list), Queues()
    for recorder in recorders:
        groups[recorder.experiment.payer].append(recorder)

    async def run_group(group: list[ExperimentRecorder]) -> None:
        sweep = Sweep(group, services) if len(group) > 1 else None
        busy = (recorder for recorder in group if recorder.pending.has_work)
        shared = services, interrupts, events, follow_up, sweep, queues
        runs = [ExperimentRun(recorder, *shared) for recorder in busy]
        await (_run_sweep(sweep, runs) if sweep else _side_by_side(map(_run_experiment, runs)))

    # Each flow run would otherwise make a client of its own, which loads the certificates again.
    with SyncClientContext.get_or_create():
        if services.plan.request.max_concurrency == 1:
            for group in groups.values():
                await run_group(group)
        else:
            await _side_by_side(map(run_group, groups.values()))
    await tidying


async def _side_by_side(work: Iterable[Awaitable[None]]) -> None:
    """An error is raised only when all have ended, so that it loses no other's results."""
    for error in await asyncio.gather(*work, return_exceptions=True):
        if error is not None:
            raise error


async def _run_sweep(sweep: Sweep, runs: Sequence[ExperimentRun]) -> None:
    async def run_cell(run: ExperimentRun) -> None:
        try:
            await _run_experiment(run)
        finally:
            if run.seat:  # Or the others would wait for a cell that never began.
                run.seat.leave()

    if in_deployment() and runs:  # The cells are subflows of a flow run that Prefect has named.
        name = f"{runs[0].recorder.experiment.payer} {runs[0].services.plan.run_id}"
        await label(current_flow_run(), runs[0].origin, name)
    async with sweep.holding_limits():
        work = list(map(run_cell, runs))
        if sweep.race:
            from evalyard.flows.racing import Referee

            work.append(Referee(sweep, sweep.race).run())
        await _side_by_side(work)


async def _begin(run: ExperimentRun) -> None:
    if in_deployment() and not run.sweep:  # Prefect has made the flow run. Cells are subflows.
        run.flow_run = asyncio.ensure_future(experiment_flow.fn(run))
        return
    shown = {"experiment": run.recorder.experiment.id, "run_id": run.services.plan.run_id}
    fields = {"name": " ".join(shown.values()), "context": {"evalyard_owner": owner()}}
    async with run.queues.prefect:
        run.flow_run = asyncio.create_task(
            run_flow(experiment_flow, {"run": run}, shown=shown, **fields)
        )
        either: list[asyncio.Future[Any]] = [run.flow_run, run.began]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)


async def _run_experiment(run: ExperimentRun) -> None:
    """Waits until the results are stored, and then for Prefect only as long as it answers."""
    await _begin(run)
    flow_run = run.flow_run
    either: list[asyncio.Future[Any]] = [flow_run, run.stored]
    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    if not run.stored.done():
        cause = flow_run.exception() or flow_run.result()
        raise UsageError(f"Prefect did not start the flow run: {cause}")
    # Prefect's client would go on calling a dead server for minutes.
    while (await asyncio.wait([flow_run], timeout=2))[1]:
        if not await server_answers():
            break
    if error := run.stored.result():
        raise error
    if not flow_run.done() or flow_run.exception():
        run.services.notice("Prefect does not answer. The results are stored all the same.")
