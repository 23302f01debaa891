"""What the attempts of one process share."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import cache
from typing import TYPE_CHECKING, Self

from evalyard.adapters.tracing.traces import Traces
from evalyard.project.plan import Plan
from evalyard.scoring.cost import Prices
from evalyard.scoring.judges import Judges
from evalyard.tasks.job import Attempt
from evalyard.tasks.watchdog import Watchdog

if TYPE_CHECKING:
    from evalyard.sandboxes.lifecycle.supply import Supply

CLEANUP_LIMIT = 30.0
_CLEANUP_STEPS = 6


class Services:
    def __init__(
        self,
        plan: Plan,
        notice: Callable[[str], None],
        log: Callable[[str, int, str], None] = lambda eval_id, attempt, text: None,
    ) -> None:
        self.plan = plan
        self.notice = notice
        self.notice_once = cache(notice)
        self.log = log
        self.prices = Prices(plan.project.config.pricing, self.notice_once)
        self.judges = Judges(self.prices)
        self.traces = Traces(plan.project.config.telemetry, notice)
        self.watchdog = Watchdog(notice)
        self._supplies: dict[tuple[str, int, object], asyncio.Task[Supply]] = {}
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        self._stack.enter_context(self.watchdog)
        await self._stack.enter_async_context(self.judges)
        await self._stack.enter_async_context(self.traces)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Destroys every sandbox that is left."""
        for opening in self._supplies.values():
            opening.cancel()
        await asyncio.gather(*self._supplies.values(), return_exceptions=True)
        await self._stack.aclose()

    async def supply(self, job: Attempt) -> "Supply":
        """The source of this job's sandboxes, checked and prepared the first time it is wanted."""
        key = (job.experiment.id, id(job.eval.sandbox), job.agent.installation)
        if key not in self._supplies:
            self._supplies[key] = asyncio.create_task(self._open_supply(job))
        return await asyncio.shield(self._supplies[key])

    async def _open_supply(self, job: Attempt) -> "Supply":
        from evalyard.sandboxes.lifecycle.supply import Supply

        backend = job.eval.sandbox
        longest = max(each.timeout for each in job.experiment.evals if each.sandbox is backend)
        supply = Supply(
            backend,
            run_id=self.plan.run_id,
            store=self.plan.project.store,
            lifetime=longest + CLEANUP_LIMIT * _CLEANUP_STEPS,
            installation=job.agent.installation,
            notice=self.notice_once,
        )
        return await self._stack.enter_async_context(supply)
