"""Deals an experiment's evals to shards, and deals again what a dead shard left."""

import asyncio
import secrets
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple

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
_MOST_FRUITLESS_STARTS = 6
_STARTS_IN_A_ROUND = 3

Launch = Callable[[ShardOrder, Services, Interrupts], Awaitable[StopCause | None]]


class _Share(NamedTuple):
    """What one shard of a round gets, and passes on if it dies."""

    place: int
    concurrency: int
    budget: float | None
    sharers: int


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
        """How many shards have been started since an attempt last ended."""
        self._spent: defaultdict[str, float] = defaultdict(float)

    async def run(self) -> None:
        scheduler, launch = self._scheduler, await self._launcher()
        while not scheduler.stop and (rest := self._unfinished(self._recorder.rest)):
            if stop := scheduler.budget.stop:
                scheduler.halt(stop)
            else:
                await self._round(launch, rest)

    def _unfinished(self, wanted: list[Wanted]) -> list[Wanted]:
        return [
            (each, number)
            for each, number in wanted
            if (each.id, number) in self._recorder.open and not self._scheduler.dropped(each)
        ]

    def _innocent(self, wanted: list[Wanted]) -> list[Wanted]:
        return [(e, number) for e, number in wanted if self._deaths[e.id, number] < _ALONE_AFTER]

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
        innocent = self._innocent(rest)
        wanted = innocent or rest
        concurrency, left = experiment.settings.max_concurrency, self._scheduler.budget.left
        self._services.gateway.set_budget(experiment.payer, left)
        parts = deal(wanted, min(plan.request.shards, concurrency))
        shards = []
        for place, part in enumerate(parts):
            share = _Share(
                place=place + 1,
                concurrency=(concurrency + place) // len(parts) if innocent else 1,
                budget=None if left is None else left * len(part) / len(wanted),
                sharers=len(parts),
            )
            shards.append(asyncio.create_task(self._see_through(launch, share, part)))
        pause = 1 if self._recorder.result_store.remote else 0.1
        while (await asyncio.wait(shards, timeout=pause))[1]:
            await self._read_journals()
        await asyncio.gather(*shards)
        await self._read_journals()

    async def _see_through(self, launch: Launch, share: _Share, part: list[Wanted]) -> None:
        """A new shard takes a dead one's place at once. What is left waits for a new round."""
        ids = {each.id for each, _ in part}
        before, budget = sum(self._spent[id] for id in ids), share.budget
        for _ in range(_STARTS_IN_A_ROUND):
            order = ShardOrder.of(
                self._services.plan,
                self._recorder.experiment,
                part,
                name=f"{share.place}-{secrets.token_hex(3)}",
                concurrency=share.concurrency,
                budget=budget,
                sharers=share.sharers,
            )
            if not await self._dies(launch, order, part) or self._scheduler.stop:
                return
            part = self._innocent(self._unfinished(part))
            if share.budget is not None:
                budget = share.budget - (sum(self._spent[id] for id in ids) - before)
            if not part or (budget is not None and budget <= 0):
                return

    async def _dies(self, launch: Launch, order: ShardOrder, part: list[Wanted]) -> bool:
        """Runs a shard, and says whether it died."""
        self._fruitless += 1
        try:
            stop = await launch(order, self._services, self._interrupts)
        except ShardDied as death:
            await self._read_journals()
            await self._after_death(str(death), order, part if death.began else [])
            return True
        # A shard's budget is only a share. What others leave of theirs is dealt again.
        if stop and stop.reason != "budget":
            self._scheduler.halt(stop)
        return False

    async def _after_death(self, cause: str, order: ShardOrder, part: list[Wanted]) -> None:
        recorder = self._recorder
        if self._interrupts.happened:
            return
        self._services.notice(f"A shard died: {cause}. Its unfinished attempts will be retried.")
        if self._fruitless >= _MOST_FRUITLESS_STARTS * order.sharers:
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
                spent = (result.spent_usd or 0) - counted
                self._scheduler.budget.spent += spent
                self._spent[result.eval_id] += spent


def deal(wanted: Sequence[Wanted], shards: int) -> list[list[Wanted]]:
    """An eval's attempts stay together, so that early exit needs no other shard."""
    places: dict[str, int] = {}
    parts: list[list[Wanted]] = [[] for _ in range(shards)]
    for each, number in wanted:
        parts[places.setdefault(each.id, len(places) % shards)].append((each, number))
    return [part for part in parts if part]
