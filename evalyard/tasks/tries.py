"""What comes of one try: a sanitized result, or the wish to be retried."""

import asyncio
from contextlib import suppress

from evalyard.model.attempt import AttemptResult
from evalyard.model.errors import UsageError
from evalyard.results.store.sanitize import sanitize
from evalyard.tasks.attempt import Attempt
from evalyard.tasks.failures import Failure
from evalyard.tasks.job import Job
from evalyard.tasks.workbench import Workbench


async def try_once(job: Job, bench: Workbench) -> tuple[AttemptResult, Failure | None]:
    """The failure is given only when the rules allow another try."""
    if job.eval.sandbox is not None:
        # Preparing an image is not on the attempt's clock. The attempt reports it if it failed.
        with suppress(Exception):
            await until_stopped(job, asyncio.ensure_future(bench.supply(job)))
    if job.stop_reason:
        return sanitize(job.result(stop_reason=job.stop_reason)), None
    attempt = Attempt(job, bench)
    result = await attempt.perform()
    trial, failure = attempt.trial, attempt.failure
    if trial and trial.judge_problem:
        job.judge_problem = trial.judge_problem
    if bench.plan.request.classify and result.outcome == "failed" and job.eval.sandbox:
        from evalyard.tasks.classify import classify

        result = await classify(result, bench.judges, job.eval.judge)
    retry = failure and len(job.tries) < failure.retries and not (trial and trial.gate_failed)
    return sanitize(result), failure if retry else None


async def until_stopped(job: Job, waiting: "asyncio.Future[object]") -> None:
    """Waits for it, unless the job is stopped first."""
    job.on_stop = waiting.cancel
    if job.stop_reason:
        waiting.cancel()
    await asyncio.wait([waiting])
    if not waiting.cancelled():
        waiting.result()


async def prepare(job: Job, bench: Workbench) -> None:
    """Raises `UsageError` for whatever would stop every attempt like this one."""
    workspace = bench.plan.project.config.workspace
    if job.agent.preflight:
        for backend in {id(each.sandbox): each.sandbox for each in job.experiment.evals}.values():
            job.agent.preflight(backend)
    if job.eval.sandbox is not None:
        if workspace is not None and not (bench.plan.project.root / workspace).is_dir():
            raise UsageError(f"The config's workspace, {workspace}, is not a folder.")
        await bench.supply(job)
