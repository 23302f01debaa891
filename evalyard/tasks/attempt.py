"""An attempt as a Prefect task run: its four phases, its retries and its final state."""

import asyncio
from typing import Any, Protocol

from prefect import State, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Cancelled, Completed, Failed

from evalyard._prefect.task_engine import NO_RESULT, Engine, new_task_run
from evalyard.model.attempt import AttemptResult, Retry
from evalyard.reporters.failure import reason
from evalyard.tasks.failures import RETRY_WAITS, Failure
from evalyard.tasks.phases import collect_diff, prepare_sandbox, run_test, score
from evalyard.tasks.services import Services
from evalyard.tasks.tries import Attempt, AttemptTry

_LONGEST_RETRY_AFTER = 600
_CANCELLED = {"early_exit": "EarlyExit", "eliminated": "Eliminated"}


class ResultSink(Protocol):
    async def store(self, result: AttemptResult) -> None:
        """Once this has returned, the result survives `kill -9`."""


class RetryPolicy(Protocol):
    def allows(self, attempt: Attempt, failure: Failure, cost: float) -> bool:
        """Whether to try again. If so, what the failed try cost is counted at once."""


class AttemptRun:
    """The task's argument and its result. Prefect does not look inside a plain object."""

    result: AttemptResult

    def __init__(
        self, attempt: Attempt, services: Services, sink: ResultSink, retries: RetryPolicy
    ) -> None:
        self.attempt = attempt
        self.services = services
        self.sink = sink
        self.retries = retries
        self.retry_after = 0.0

    async def pause(self, seconds: float) -> None:
        """Waits between tries. It heeds `Retry-After`, and ends when the attempt is stopped."""
        await self.attempt.unless_stopped(asyncio.sleep(max(seconds, self.retry_after)))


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
async def attempt_task(run: AttemptRun) -> State[Any]:
    current = AttemptTry(run.attempt, run.services)
    result = await current.run(prepare_sandbox, run_test, collect_diff, score)

    failure = current.retryable_failure
    if failure and run.retries.allows(run.attempt, failure, result.last_try_usd or 0):
        run.retry_after = min(failure.retry_after or 0, _LONGEST_RETRY_AFTER)
        run.attempt.tries.append(Retry(reason=result.error or "", cost_usd=result.last_try_usd))
        return Failed(name="TryFailed", message=reason(result))

    await run.sink.store(result)  # Before Prefect hears of it.
    run.result = result
    if result.outcome is None:
        name = _CANCELLED.get(result.stop_reason or "", "Interrupted")
        return Cancelled(name=name, message=reason(result))
    state = Completed if result.outcome in ("passed", "skipped") else Failed
    return state(name=result.outcome.capitalize(), message=reason(result), data=NO_RESULT)


async def run_attempt(
    attempt: Attempt, services: Services, sink: ResultSink, retries: RetryPolicy
) -> AttemptResult:
    """Makes the attempt as a task run of the current flow run, and gives its stored result."""
    run = AttemptRun(attempt, services, sink, retries)
    task_run = await new_task_run(attempt_task, f"{attempt.eval.id} #{attempt.number}")
    attempt.task_run_id = str(task_run.id)
    await Engine(attempt_task, parameters={"run": run}, task_run=task_run, pause=run.pause).run()
    result = run.result
    del run.result  # The loop's timers keep the task run's context, and so `run`, long after.
    return result
