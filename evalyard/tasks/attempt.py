"""An attempt as a Prefect task run: its name, its retries and its final state."""

import asyncio
from typing import Any, Protocol

from prefect import State, task
from prefect._internal.result_records import ResultRecord, ResultRecordMetadata
from prefect.cache_policies import NO_CACHE
from prefect.states import Cancelled, Completed, Failed

from evalyard.model.attempt import AttemptResult, Retry
from evalyard.reporters.failure import reason
from evalyard.tasks.engine import Engine, new_task_run
from evalyard.tasks.failures import RETRY_WAITS, Failure
from evalyard.tasks.job import Attempt
from evalyard.tasks.services import Services
from evalyard.tasks.tries import try_once, until_stopped

_LONGEST_RETRY_AFTER = 600
# The result is in the store. With no record, Prefect would work out a file name for each.
_NO_RESULT = ResultRecord(metadata=ResultRecordMetadata(), result=None)


class Keeper(Protocol):
    """The flow's side of an attempt."""

    def grant_retry(self, job: Attempt, failure: Failure, cost: float) -> bool:
        """Whether to try again. If so, what the failed try cost is counted at once."""

    async def keep(self, job: Attempt, result: AttemptResult) -> None:
        """Stores the final result. Prefect hears of it only afterwards."""


class _Run:
    """The task's one parameter. Prefect does not look inside a plain object, which is quick."""

    def __init__(self, job: Attempt, services: Services, keeper: Keeper) -> None:
        self.job = job
        self.services = services
        self.keeper = keeper
        self.retry_after = 0.0

    async def pause(self, seconds: float) -> None:
        """Heeds `Retry-After`, and ends as soon as the job is stopped."""
        waiting = asyncio.sleep(max(seconds, self.retry_after))
        await until_stopped(self.job, asyncio.ensure_future(waiting))


@task(
    name="attempt",
    retries=len(RETRY_WAITS),
    retry_delay_seconds=list(RETRY_WAITS),
    retry_jitter_factor=0.2,
    retry_condition_fn=lambda task, run, state: state.name == "TryFailed",
    cache_policy=NO_CACHE,
    persist_result=False,
    log_prints=False,
)
async def attempt(run: _Run) -> State[Any]:
    result, failure = await try_once(run.job, run.services)
    if failure and run.keeper.grant_retry(run.job, failure, result.last_try_usd or 0):
        run.retry_after = min(failure.retry_after or 0, _LONGEST_RETRY_AFTER)
        run.job.tries.append(Retry(reason=result.error or "", cost_usd=result.last_try_usd))
        return Failed(name="TryFailed", message=reason(result))
    await run.keeper.keep(run.job, result)
    if result.outcome is None:
        name = "EarlyExit" if result.stop_reason == "early_exit" else "Interrupted"
        return Cancelled(name=name, message=reason(result))
    state = Completed if result.outcome in ("passed", "skipped") else Failed
    return state(name=result.outcome.capitalize(), message=reason(result), data=_NO_RESULT)


async def run_task(job: Attempt, services: Services, keeper: Keeper) -> None:
    """Runs the job as a task run of the current flow run, on this event loop."""
    run = _Run(job, services, keeper)
    task_run = await new_task_run(attempt, f"{job.key.eval_id} #{job.key.attempt}")
    job.task_run_id = str(task_run.id)
    await Engine(task=attempt, parameters={"run": run}, task_run=task_run, pause=run.pause).run()
