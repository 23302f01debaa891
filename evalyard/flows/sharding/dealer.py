"""Deals an experiment's evals to shards, and deals again what a dead shard left."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from evalyard.flows.interrupts import Interrupts
from evalyard.flows.recorder import ExperimentRecorder
from evalyard.flows.scheduler import Scheduler
from evalyard.flows.sharding import local
from evalyard.flows.sharding.order import ShardOrder
from evalyard.flows.sharding.shard import ShardDied
from evalyard.flows.stops import StopCause
from evalyard.project.plan import Wanted
from evalyard.runtime.threads import in_thread
from evalyard.tasks.services import Services

# An attempt that was running at two deaths runs alone, and a death there is its own doing.
_ALONE_AFTER = 2
_MOST_FRUITLESS_ROUNDS = 6

Launch = Callable[[ShardOrder, Services, Interrupts], Awaitable[StopCause | None]]


class ShardDealer:
    """Has shards make the planned attempts. It passes what they store on to the scheduler."""

    def __init__(
        self,
        recorder: ExperimentRecorder,
        scheduler: Scheduler,
        services: Services,
        interrupts: Interrupts,
    ) -> None:
        self._recorder = recorder
        self._scheduler = scheduler
        self._services = services
        self._interrupts = interrupts
        self._deaths: Counter[tuple[str, int]] = Counter()
        self._reading = asyncio.Lock()
        self._fruitless = 0

    async def run(self) -> None:
        scheduler, launch = self._scheduler, await self._launcher()
        while not scheduler.stop:
            rest = [wanted for wanted in self._recorder.rest if not scheduler.dropped(wanted[0])]
            if not rest:
                return
            if stop := scheduler.budget.stop:
                scheduler.halt(stop)
            else:
                self._fruitless += 1
                await self._round(launch, rest)

    async def _launcher(self) -> Launch:
        plan = self._services.plan
        if plan.request.work_pool is None:
            self._services.gateway.share(as_shard=False)
            return local.launch
        from evalyard.flows.sharding import remote

        deployment = await remote.shard_deployment(plan.project, plan.request.work_pool)
        return partial(remote.launch, deployment)

    async def _round(self, launch: Launch, rest: list[Wanted]) -> None:
        plan, experiment = self._services.plan, self._recorder.experiment
        innocent = [(e, number) for e, number in rest if self._deaths[e.id, number] < _ALONE_AFTER]
        wanted = innocent or rest
        concurrency, left = experiment.settings.max_concurrency, self._scheduler.budget.left
        self._services.gateway.set_budget(experiment.payer, left)
        parts = deal(wanted, min(plan.request.shards, concurrency))
        shards = []
        for place, part in enumerate(parts):
            order = ShardOrder.of(
                plan,
                experiment,
                part,
                name=f"{place + 1}-{secrets.token_hex(3)}",
                concurrency=(concurrency + place) // len(parts) if innocent else 1,
                budget=None if left is None else left * len(part) / len(wanted),
                sharers=len(parts),
            )
            shards.append(asyncio.create_task(self._run_shard(launch, order, part)))
        pause = 1 if self._recorder.result_store.remote else 0.1
        while (await asyncio.wait(shards, timeout=pause))[1]:
            await self._read_journals()
        await asyncio.gather(*shards)
        await self._read_journals()

    async def _run_shard(self, launch: Launch, order: ShardOrder, part: list[Wanted]) -> None:
        try:
            stop = await launch(order, self._services, self._interrupts)
        except ShardDied as death:
            await self._read_journals()
            await self._after_death(str(death), order, part if death.began else [])
        else:
            # A shard's budget is only a share. What others leave of theirs is dealt again.
            if stop and stop.reason != "budget":
                self._scheduler.halt(stop)

    async def _after_death(self, cause: str, order: ShardOrder, part: list[Wanted]) -> None:
        recorder = self._recorder
        if self._interrupts.happened:
            return
        self._services.notice(f"A shard died: {cause}. Its unfinished attempts will be retried.")
        if self._fruitless >= _MOST_FRUITLESS_ROUNDS:
            message = f"Shards keep dying before any attempt ends: {cause}."
            self._scheduler.halt(StopCause("halted", message))
        unfinished = [(each, number) for each, number in part if (each.id, number) in recorder.open]
        for each, number in unfinished[: order.concurrency]:
            self._deaths[each.id, number] += 1
            if self._deaths[each.id, number] > _ALONE_AFTER:
                error = f"It takes down the process that runs it: {cause}."
                blamed = {"outcome": "errored", "error_kind": "agent", "error": error}
                await recorder.store(recorder.unmade((each, number), **blamed))

    async def _read_journals(self) -> None:
        recorder, follow = self._recorder, self._recorder.writer.follow
        async with self._reading:
            for result in await in_thread(follow) if recorder.result_store.remote else follow():
                self._fruitless = 0
                recorder.report(result)
                self._scheduler.observe(result)
                counted = recorder.experiment.replaced_usd.get((result.eval_id, result.attempt), 0)
                self._scheduler.budget.spent += (result.spent_usd or 0) - counted


def deal(wanted: Sequence[Wanted], shards: int) -> list[list[Wanted]]:
    """An eval's attempts stay together, so that early exit needs no other shard."""
    places: dict[str, int] = {}
    parts: list[list[Wanted]] = [[] for _ in range(shards)]
    for each, number in wanted:
        parts[places.setdefault(each.id, len(places) % shards)].append((each, number))
    return [part for part in parts if part]
