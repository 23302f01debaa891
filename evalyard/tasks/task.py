"""An attempt as a Prefect task run: its name, its retries and its final state."""

import asyncio
from datetime import UTC, datetime
from typing import Any, Protocol

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.states import Cancelled, Completed, Failed, State
from prefect.task_engine import AsyncTaskRunEngine

from evalyard.model.attempt import AttemptResult
from evalyard.reporters.failure import reason
from evalyard.tasks.failures import RETRY_WAITS, Failure
from evalyard.tasks.job import Job
from evalyard.tasks.tries import note_retry, try_once, until_stopped
from evalyard.tasks.workbench import Workbench

_LONGEST_RETRY_AFTER = 600


class Keeper(Protocol):
    """The flow's side of an attempt."""

    def may_retry(self, job: Job, failure: Failure) -> bool: ...

    async def keep(self, job: Job, result: AttemptResult) -> None:
        """Stores the final result. Prefect hears of it only afterwards."""


class _Run:
    """The task's one parameter. Prefect does not look inside a plain object, which is quick."""

    def __init__(self, job: Job, bench: Workbench, keeper: Keeper) -> None:
        self.job = job
        self.bench = bench
        self.keeper = keeper
        self.retry_after = 0.0


def _name(parameters: dict[str, Any]) -> str:
    key = parameters["run"].job.key
    return f"{key.eval_id} #{key.attempt}"


@task(
    name="attempt",
    task_run_name=_name,
    retries=len(RETRY_WAITS),
    retry_delay_seconds=list(RETRY_WAITS),
    retry_jitter_factor=0.2,
    retry_condition_fn=lambda task, run, state: state.name == "TryFailed",
    cache_policy=NO_CACHE,
    persist_result=False,
    log_prints=False,
)
async def attempt(run: _Run) -> State[Any]:
    result, failure = await try_once(run.job, run.bench)
    if failure and run.keeper.may_retry(run.job, failure):
        run.retry_after = min(failure.retry_after or 0, _LONGEST_RETRY_AFTER)
        note_retry(run.job, result)
        return Failed(name="TryFailed", message=reason(result))
    await run.keeper.keep(run.job, result)
    if result.outcome is None:
        name = "EarlyExit" if result.stop_reason == "early_exit" else "Interrupted"
        return Cancelled(name=name, message=reason(result))
    state = Completed if result.outcome in ("passed", "skipped") else Failed
    return state(name=result.outcome.capitalize(), message=reason(result))


class _Engine(AsyncTaskRunEngine[..., State[Any]]):
    """Prefect's engine, with a wait between tries that heeds `Retry-After` and can be cut short."""

    async def wait_until_ready(self) -> None:
        details = self.state.state_details
        if details.scheduled_time is None:
            return
        run: _Run = (self.parameters or {})["run"]
        now = datetime.now(UTC)
        wait = max((details.scheduled_time - now).total_seconds(), run.retry_after)
        await until_stopped(run.job, asyncio.ensure_future(asyncio.sleep(wait)))
        details.scheduled_time = now
        await super().wait_until_ready()


async def run_task(job: Job, bench: Workbench, keeper: Keeper) -> None:
    """Runs the job as a task run of the current flow run, on this event loop."""
    engine = _Engine(task=attempt, parameters={"run": _Run(job, bench, keeper)})
    async with engine.start():
        assert engine.task_run is not None
        job.task_run_id = str(engine.task_run.id)
        while engine.is_running():
            await engine.wait_until_ready()
            async with engine.run_context(), engine.transaction_context() as transaction:
                await engine.call_task_fn(transaction)
    await engine.result()  # Raises what Evalyard itself raised in the task, if anything.
