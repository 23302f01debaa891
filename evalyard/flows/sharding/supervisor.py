"""Deals an experiment's evals to shards, and deals again what a dead shard left."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from evalyard.flows.recorder import ExperimentRecorder
from evalyard.flows.run import RunContext
from evalyard.flows.scheduler import Wanted
from evalyard.flows.sharding import local
from evalyard.flows.sharding.order import ShardOrder
from evalyard.flows.sharding.shard import ShardDied
from evalyard.flows.stops import INTERRUPTED, Budget, StopCause
from evalyard.runtime.threads import in_thread

# An attempt that was running at two deaths runs alone, and a death there is its own doing.
_ALONE_AFTER = 2
_MOST_FRUITLESS_ROUNDS = 6

Launch = Callable[[RunContext, ShardOrder], Awaitable[StopCause | None]]


class ShardDealer:
    def __init__(self, session: RunContext, recorder: ExperimentRecorder, shards: int) -> None:
        self._session = session
        self._ledger = recorder
        self._shards = shards
        self._settings = recorder.experiment.settings
        self._deaths: Counter[tuple[str, int]] = Counter()
        self._reading = asyncio.Lock()
        self._fruitless = 0

    async def run(self) -> None:
        recorder, launch = self._ledger, await self._launcher()
        while not recorder.stop and (rest := await recorder.rest()):
            if self._session.interrupts.happened:
                recorder.stop = INTERRUPTED
            elif not (stop := Budget(self._settings.budget, recorder.spent).stop):
                self._fruitless += 1
                await self._round(launch, rest)
            else:
                recorder.stop = stop

    async def _launcher(self) -> Launch:
        plan = self._session.plan
        if plan.request.work_pool is None:
            return local.launch
        from evalyard.flows.sharding import remote

        deployment = await remote.shard_deployment(plan.project, plan.request.work_pool)
        return partial(remote.launch, deployment)

    async def _round(self, launch: Launch, rest: list[Wanted]) -> None:
        innocent = [(e, number) for e, number in rest if self._deaths[e.id, number] < _ALONE_AFTER]
        wanted = innocent or rest
        parts = deal(wanted, min(self._shards, self._settings.max_concurrency))
        cap = self._settings.budget
        left = None if cap is None else cap - self._ledger.spent
        shards = []
        for place, part in enumerate(parts):
            order = ShardOrder.of(
                self._session.plan,
                self._ledger.experiment,
                part,
                name=f"{place + 1}-{secrets.token_hex(3)}",
                concurrency=(self._settings.max_concurrency + place) // len(parts)
                if innocent
                else 1,
                budget=None if left is None else left * len(part) / len(wanted),
                sharers=len(parts),
            )
            shards.append(asyncio.create_task(self._see_through(launch, order, part)))
        while (await asyncio.wait(shards, timeout=1 if self._ledger.store.remote else 0.1))[1]:
            await self._read_journals()
        await asyncio.gather(*shards)
        await self._read_journals()

    async def _see_through(self, launch: Launch, order: ShardOrder, part: list[Wanted]) -> None:
        try:
            stop = await launch(self._session, order)
        except ShardDied as death:
            await self._read_journals()
            await self._after_death(str(death), order, part if death.began else [])
        else:
            # A shard's budget is only a share. What others leave of theirs is dealt again.
            if stop and (stop == INTERRUPTED or not (self._ledger.stop or stop.reason == "budget")):
                self._ledger.stop = stop

    async def _after_death(self, cause: str, order: ShardOrder, part: list[Wanted]) -> None:
        recorder = self._ledger
        if self._session.interrupts.happened:
            return
        self._session.services.notice(
            f"A shard died: {cause}. Its unfinished attempts will be retried."
        )
        if self._fruitless >= _MOST_FRUITLESS_ROUNDS:
            recorder.stop = StopCause(
                "halted", f"Shards keep dying before any attempt ends: {cause}."
            )
        unfinished = [(each, number) for each, number in part if (each.id, number) in recorder.open]
        for each, number in unfinished[: order.concurrency]:
            self._deaths[each.id, number] += 1
            if self._deaths[each.id, number] > _ALONE_AFTER:
                error = f"It takes down the process that runs it: {cause}."
                await recorder.deliver(
                    recorder.unmade(
                        each, number, outcome="errored", error_kind="agent", error=error
                    )
                )

    async def _read_journals(self) -> None:
        follow = self._ledger.writer.follow
        async with self._reading:
            for result in await in_thread(follow) if self._ledger.store.remote else follow():
                self._fruitless = 0
                self._ledger.note(result)


def deal(wanted: Sequence[Wanted], shards: int) -> list[list[Wanted]]:
    """An eval's attempts stay together, so that early exit needs no other shard."""
    places: dict[str, int] = {}
    parts: list[list[Wanted]] = [[] for _ in range(shards)]
    for each, number in wanted:
        parts[places.setdefault(each.id, len(places) % shards)].append((each, number))
    return [part for part in parts if part]
