"""Attempts that are neither stored nor shown in Prefect, for `check`."""

import asyncio
import sys
from collections.abc import Sequence

from evalyard.adapters.agent import Agent
from evalyard.model.attempt import AttemptResult
from evalyard.project.plan import ExperimentPlan, Plan, PlannedEval
from evalyard.runtime.terminal import printable
from evalyard.tasks.job import Attempt
from evalyard.tasks.services import Services
from evalyard.tasks.tries import prepare, try_once


async def run_attempts(
    plan: Plan,
    wanted: Sequence[tuple[ExperimentPlan, PlannedEval, int, Agent]],
) -> list[AttemptResult]:
    """Tries each once, and gives the sanitized results in the same order."""
    jobs = [
        Attempt(plan.run_id, exp, each, number, agent=agent) for exp, each, number, agent in wanted
    ]
    if not jobs:
        return []
    limits = [job.eval.sandbox.default_limit for job in jobs if job.eval.sandbox is not None]
    slots = asyncio.Semaphore(min([jobs[0].experiment.settings.max_concurrency, *limits]))

    async def run(job: Attempt) -> AttemptResult:
        async with slots:
            result, _ = await try_once(job, services)
        return result

    async with Services(plan, lambda text: print(printable(text), file=sys.stderr)) as services:
        for job in {job.experiment.id: job for job in reversed(jobs)}.values():
            await prepare(job, services)
        running = asyncio.gather(*map(run, jobs))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            # Each attempt works in a task of its own, which only stopping its job reaches.
            for job in jobs:
                job.stop("interrupted")
            await running
            raise
