"""The flow `evalyard-experiment`: one experiment's part in a run."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from prefect import State, flow, get_client
from prefect.states import Cancelled, Completed, Failed
from prefect.utilities.urls import url_for

from evalyard._prefect.flow_engine import run_flow
from evalyard.flows.calls import best_effort, current_flow_run
from evalyard.flows.connection import EventSink
from evalyard.flows.deployments.checks import in_deployment
from evalyard.flows.interrupts import Interrupts
from evalyard.flows.limits import declare_limits
from evalyard.flows.monitor import emit_ending, monitoring, publish_summary
from evalyard.flows.orphans import FLOW_NAME, close_flow_runs
from evalyard.flows.recorder import ExperimentRecorder
from evalyard.flows.scheduler import Scheduler
from evalyard.flows.stops import INTERRUPTED, Budget
from evalyard.model.errors import UsageError
from evalyard.model.summary import RunSummary
from evalyard.runtime import signals
from evalyard.runtime.owners import owner
from evalyard.runtime.terminal import printable
from evalyard.runtime.threads import in_thread
from evalyard.tasks.services import Services

if TYPE_CHECKING:
    from evalyard.flows.reruns import FollowUp


class ExperimentRun:
    """The flow's argument. Prefect does not look inside a plain object."""

    def __init__(
        self,
        recorder: ExperimentRecorder,
        services: Services,
        interrupts: Interrupts,
        events: EventSink,
        follow_up: "FollowUp | None",
    ) -> None:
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
            budget=Budget(settings.budget, recorder.pending.spent),
        )
        self.stored: asyncio.Future[Exception | None] = asyncio.Future()
        """Done once all that is left is to tell Prefect. It holds the error, if there was one."""

    def progress(self) -> float:
        return 1 - len(self.recorder.open) / self.recorder.experiment.attempts


@flow(name=FLOW_NAME, persist_result=False, validate_parameters=False, log_prints=False, retries=0)
async def experiment_flow(run: ExperimentRun) -> State[Any]:
    """Makes an experiment's attempts and stores them. It completes only if they pass."""
    recorder, scheduler, flow_run = run.recorder, run.scheduler, current_flow_run()
    experiment = recorder.experiment
    signals.reinstall()  # Prefect's own handler would cut cleanup short.
    try:
        url = url_for(flow_run)
        recorder.update(flow_run_id=str(flow_run.id), flow_run_url=url)
        run.services.notice(f"{experiment.id} in Prefect: {url or flow_run.name}")
        async with monitoring(flow_run.id, run.progress, run.interrupts.interrupt):
            await declare_limits(experiment, run.services.notice_once)
            with run.interrupts.calling(partial(scheduler.halt, INTERRUPTED)):
                await _make_planned_attempts(run)
                if not scheduler.stop:
                    await _follow_up(run)
            for key, spans in (await run.services.traces.drain(experiment.id)).items():
                recorder.writer.append_spans(key, spans)
            summary = await recorder.finish(scheduler.ending)
            run.stored.set_result(None)
            publishing = asyncio.create_task(publish_summary(flow_run.id, summary))
    except Exception as error:
        run.stored.set_result(error)
        return Failed(message=printable(f"{type(error).__name__}: {error}"))
    await publishing
    await run.events.catch_up()
    emit_ending(summary)
    return final_state(summary)


def final_state(summary: RunSummary) -> State[Any]:
    message = " ".join(sentence for part in summary.experiments for sentence in part.sentences)
    if any(part.run.status == "interrupted" for part in summary.experiments):
        return Cancelled(message=message)
    return Completed(message=message) if summary.exit_code == 0 else Failed(message=message)


async def _make_planned_attempts(run: ExperimentRun) -> None:
    if run.services.plan.request.shards:
        from evalyard.flows.sharding.dealer import ShardDealer

        await ShardDealer(run.recorder, run.scheduler, run.services, run.interrupts).run()
    else:
        await run.scheduler.run(run.recorder.rest)
    await run.scheduler.cancel_dropped(run.recorder.rest)


async def _follow_up(run: ExperimentRun) -> None:
    if run.follow_up or run.recorder.experiment.settings.confirm:
        from evalyard.flows.reruns import Reruns, confirm

        reruns = Reruns(run.recorder, run.scheduler, run.services, run.interrupts, run.events)
        await (run.follow_up or confirm)(reruns)


async def run_experiments(
    recorders: Sequence[ExperimentRecorder],
    services: Services,
    interrupts: Interrupts,
    events: EventSink,
    follow_up: "FollowUp | None",
) -> None:
    """Runs the flow once for each experiment, side by side, until all are stored."""
    tidying = asyncio.create_task(best_effort(asyncio.gather(close_flow_runs(), events.tidy())))
    warming = asyncio.create_task(in_thread(_warm_duckdb))
    runs = [
        ExperimentRun(recorder, services, interrupts, events, follow_up) for recorder in recorders
    ]
    if services.plan.request.max_concurrency == 1:
        for run in runs:
            await _run_experiment(run)
    else:
        for error in await asyncio.gather(*map(_run_experiment, runs), return_exceptions=True):
            if error is not None:
                raise error
    await asyncio.gather(tidying, warming)


async def _run_experiment(run: ExperimentRun) -> None:
    """Waits until the results are stored, and then for Prefect only as long as it answers."""
    if in_deployment():  # Prefect has made the flow run already.
        flow_run = asyncio.ensure_future(experiment_flow.fn(run))
    else:
        shown = {"experiment": run.recorder.experiment.id, "run_id": run.services.plan.run_id}
        fields = {"name": " ".join(shown.values()), "context": {"evalyard_owner": owner()}}
        flow_run = asyncio.create_task(
            run_flow(experiment_flow, {"run": run}, shown=shown, **fields)
        )
    either: list[asyncio.Future[Any]] = [flow_run, run.stored]
    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    if not run.stored.done():
        cause = flow_run.exception() or flow_run.result()
        raise UsageError(f"Prefect did not start the flow run: {cause}")
    # Prefect's client would go on calling a dead server for minutes.
    while (await asyncio.wait([flow_run], timeout=2))[1]:
        if await best_effort(get_client().hello()) is None:
            break
    if error := run.stored.result():
        raise error
    if not flow_run.done() or flow_run.exception():
        run.services.notice("Prefect does not answer. The results are stored all the same.")


def _warm_duckdb() -> None:
    """While the run waits for Prefect or its agent, so that the summary need not wait for this."""
    from evalyard.results.store.engine import borrow

    borrow().close()
