"""What the attempts of one process share."""

import asyncio
import resource
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import cache
from typing import TYPE_CHECKING, Any, Self

from evalyard.adapters.agent import Agent
from evalyard.adapters.tracing.traces import Traces
from evalyard.gateway.cost import Prices
from evalyard.gateway.service import Gateway
from evalyard.model.errors import UsageError
from evalyard.project.plan import ExperimentPlan, Plan, PlannedEval
from evalyard.scoring.judges import Judges
from evalyard.tasks.watchdog import Watchdog

if TYPE_CHECKING:
    from evalyard.sandboxes.lifecycle.supply import Supply

CLEANUP_LIMIT = 30.0
_CLEANUP_STEPS = 6
_OPEN_FILES = 65_536


class Services:
    """Prices, the gateway, judges, the trace receiver, the watchdog and sandbox supplies."""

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
        self.gateway = Gateway(
            plan.run_id, self.prices, plan.project.config.rate_limits, offline=plan.request.replay
        )
        self.judges = Judges(self.prices, self.gateway.for_attempt)
        self.traces = Traces(plan.project.config.telemetry, notice)
        self.watchdog = Watchdog(notice)
        self._supplies: dict[tuple[str, int, object], asyncio.Task[Supply]] = {}
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        _allow_open_files()
        self._stack.enter_context(self.watchdog)
        await self._stack.enter_async_context(self.gateway)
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

    async def preflight(self, experiment: ExperimentPlan, first: PlannedEval, agent: Agent) -> None:
        """Raises `UsageError` for whatever would stop every attempt of this experiment."""
        workspace = self.plan.project.config.workspace
        request = self.plan.request
        if agent.bypasses_gateway and (request.record or request.replay):
            raise UsageError(
                f"{experiment.id} cannot be recorded or replayed, because {agent.name} calls its "
                "model without the gateway. Leave out gateway=False, and give a command the key "
                "of OpenAI, Anthropic or Gemini in the usual variable."
            )
        if agent.preflight and not request.replay:  # It checks keys, and a replay needs none.
            for backend in {id(each.sandbox): each.sandbox for each in experiment.evals}.values():
                agent.preflight(backend)
        if first.sandbox is not None:
            if workspace is not None and not (self.plan.project.root / workspace).is_dir():
                raise UsageError(f"The config's workspace, {workspace}, is not a folder.")
            await self.supply(experiment, first, agent)

    async def supply(
        self, experiment: ExperimentPlan, planned: PlannedEval, agent: Agent
    ) -> "Supply":
        """The source of this eval's sandboxes, checked and prepared the first time it is wanted."""
        key = (experiment.source, id(planned.sandbox), agent.installation)
        if key not in self._supplies:
            opening = self._open_supply(experiment, planned.sandbox, agent)
            self._supplies[key] = asyncio.create_task(opening)
        return await asyncio.shield(self._supplies[key])

    async def _open_supply(
        self, experiment: ExperimentPlan, backend: Any, agent: Agent
    ) -> "Supply":
        from evalyard.sandboxes.lifecycle.supply import Supply

        longest = max(each.timeout for each in experiment.evals if each.sandbox is backend)
        supply = Supply(
            backend,
            run_id=self.plan.run_id,
            store=self.plan.project.store,
            lifetime=longest + CLEANUP_LIMIT * _CLEANUP_STEPS,
            installation=agent.installation,
            notice=self.notice_once,
        )
        return await self._stack.enter_async_context(supply)


def _allow_open_files() -> None:
    """Each attempt holds a connection or several pipes, and a shell allows as few as 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError):  # macOS has a ceiling of its own.
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
