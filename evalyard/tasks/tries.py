"""What comes of one try: a sanitized result, or the wish to be retried."""

import asyncio
from contextlib import suppress

from evalyard.model.attempt import AttemptResult
from evalyard.model.errors import UsageError
from evalyard.results.store.sanitize import sanitize
from evalyard.tasks.failures import Failure
from evalyard.tasks.job import Attempt
from evalyard.tasks.phases import AttemptTry
from evalyard.tasks.services import Services


async def try_once(job: Attempt, services: Services) -> tuple[AttemptResult, Failure | None]:
    """The failure is given only when the rules allow another try."""
    if job.eval.sandbox is not None:
        # Preparing an image is not on the attempt's clock. The attempt reports it if it failed.
        with suppress(Exception):
            await until_stopped(job, asyncio.ensure_future(services.supply(job)))
    if job.stop_reason:
        return sanitize(job.result(stop_reason=job.stop_reason)), None
    attempt = AttemptTry(job, services)
    result = await attempt.perform()
    trial, failure = attempt.trial, attempt.failure
    if trial and trial.judge_problem:
        job.judge_problem = trial.judge_problem
    if services.plan.request.classify and result.outcome == "failed" and job.eval.sandbox:
        from evalyard.tasks.classify import classify

        result = await classify(result, services.judges, job.eval.judge)
    retry = failure and len(job.tries) < failure.retries and not (trial and trial.gate_failed)
    return sanitize(result), failure if retry else None


async def until_stopped(job: Attempt, waiting: "asyncio.Future[object]") -> None:
    """Waits for it, unless the job is stopped first."""
    job.on_stop = waiting.cancel
    if job.stop_reason:
        waiting.cancel()
    await asyncio.wait([waiting])
    if not waiting.cancelled():
        waiting.result()


async def prepare(job: Attempt, services: Services) -> None:
    """Raises `UsageError` for whatever would stop every attempt like this one."""
    workspace = services.plan.project.config.workspace
    if job.agent.preflight:
        for backend in {id(each.sandbox): each.sandbox for each in job.experiment.evals}.values():
            job.agent.preflight(backend)
    if job.eval.sandbox is not None:
        if workspace is not None and not (services.plan.project.root / workspace).is_dir():
            raise UsageError(f"The config's workspace, {workspace}, is not a folder.")
        await services.supply(job)
