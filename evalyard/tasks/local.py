"""Attempts that are neither stored nor shown in Prefect, for `check`."""

import asyncio
import sys
from collections.abc import Sequence

from evalyard.adapters.agent import Agent
from evalyard.model.attempt import AttemptResult
from evalyard.project.plan import ExperimentPlan, Plan, PlannedEval
from evalyard.runtime.terminal import printable
from evalyard.tasks.phases import collect_diff, prepare_sandbox, run_test, score
from evalyard.tasks.services import Services
from evalyard.tasks.tries import Attempt, AttemptTry


async def run_attempts(
    plan: Plan,
    wanted: Sequence[tuple[ExperimentPlan, PlannedEval, int, Agent]],
) -> list[AttemptResult]:
    """Tries each once, and gives the results in the same order."""
    attempts = [
        Attempt(plan.run_id, experiment, each, number, stand_in=agent)
        for experiment, each, number, agent in wanted
    ]
    if not attempts:
        return []
    limits = [one.eval.sandbox.default_limit for one in attempts if one.eval.sandbox is not None]
    slots = asyncio.Semaphore(min([attempts[0].experiment.settings.max_concurrency, *limits]))

    async def run(attempt: Attempt) -> AttemptResult:
        async with slots:
            current = AttemptTry(attempt, services)
            return await current.run(prepare_sandbox, run_test, collect_diff, score)

    async with Services(plan, lambda text: print(printable(text), file=sys.stderr)) as services:
        for first in {one.experiment.id: one for one in reversed(attempts)}.values():
            await services.preflight(first.experiment, first.eval, first.agent)
        running = asyncio.gather(*map(run, attempts))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            # Each attempt works in a task of its own, which only stopping the attempt reaches.
            for attempt in attempts:
                attempt.stop("interrupted")
            await running
            raise
