"""`limits`, as leases on Prefect's global concurrency limits.

A lease costs two calls to the server, so one serves many attempts in a row. It is given back
after a few seconds, so that another run which waits for the same limit gets its turn.
"""

import asyncio
import random
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitCreate as Create
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate as Update
from prefect.client.schemas.actions import VariableCreate, VariableUpdate
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound

from evalyard.flows.calls import best_effort
from evalyard.project.plan import ExperimentPlan
from evalyard.runtime.digest import digest

_LEASE_SECONDS = 60
_RENEW_EVERY = 15
_TENURE = 3.0
_POLL = 0.1
_STAND_BACK = 0.15
_MOST_LEASES = 16
_ON_THIS_HOST = ("local", "docker")


def limits_of(experiment: ExperimentPlan) -> dict[str, int]:
    """The experiment's own, and one for each kind of sandbox that it uses."""
    limits = dict(experiment.settings.limits)
    for backend in {id(e.sandbox): e.sandbox for e in experiment.evals if e.sandbox}.values():
        name = f"sandbox-{backend.name}"
        number = limits.pop(name, backend.default_limit)
        here = f"@{socket.gethostname()}" if backend.name in _ON_THIS_HOST else ""
        limits.setdefault(name + here, number)
    return limits


async def declare_limits(experiment: ExperimentPlan, notice: Callable[[str], None]) -> None:
    for name, number in limits_of(experiment).items():
        if not await best_effort(_declare(name, number)):
            notice(
                f"Prefect did not take the limit {name}={number}. "
                "Unless it has that limit already, attempts run one at a time."
            )


async def _declare(name: str, number: int) -> bool:
    """Creates the limit, and changes it only when the number in the file has changed."""
    client = get_client()
    memory = f"evalyard-limit-{digest(name)}"  # A variable's name allows fewer characters.
    try:
        await client.read_global_concurrency_limit_by_name(name)
    except ObjectNotFound:
        try:
            await client.create_global_concurrency_limit(Create(name=name, limit=number))
        except (ObjectAlreadyExists, httpx.HTTPStatusError):
            await client.read_global_concurrency_limit_by_name(name)  # Another run was quicker.
    declared = await client.read_variable_by_name(memory)
    if declared is None or declared.value != number:
        await client.update_global_concurrency_limit(name, Update(limit=number))
        await best_effort(
            client.update_variable(VariableUpdate(name=memory, value=number))
            if declared
            else client.create_variable(VariableCreate(name=memory, value=number))
        )
    return True


@dataclass
class _Lease:
    id: UUID | None
    slots: int
    taken: float = field(default_factory=time.monotonic)


class Slots:
    """The slots that one process holds for some limits. It calls `freed` when there are more."""

    def __init__(
        self, names: list[str], freed: Callable[[], None], notice: Callable[[str], None]
    ) -> None:
        self._names = names
        self._freed = freed
        self._in_use = self._wanted = 0
        self._notice = notice
        self._leases: deque[_Lease] = deque()
        self._smallest = 1
        self._not_before = 0.0
        self._unreachable = self._closing = False
        self._changed = asyncio.Event()

    async def __aenter__(self) -> Self:
        if self._names:
            self._keeper = asyncio.create_task(self._keep())
            self._renewer = asyncio.create_task(self._renew())
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._names:
            self._renewer.cancel()
            # Not cancelled, or a lease that was being granted would stay taken for a minute.
            self._closing = True
            self._changed.set()
            await self._keeper

    def take(self) -> bool:
        """Takes a slot for an attempt, if one is free."""
        if self._names and self._in_use >= self._held() - self._due():
            return False
        self._in_use += 1
        self._wanted = max(0, self._wanted - 1)
        return True

    def put_back(self) -> None:
        self._in_use -= 1

    def want(self, more: int) -> None:
        """Says how many more attempts would start now, if they had slots."""
        if more != self._wanted or not more:
            self._wanted = more
            self._changed.set()

    def _held(self) -> int:
        return sum(lease.slots for lease in self._leases)

    def _due(self) -> int:
        """The slots that are to be given back, and so not to be filled again."""
        if not self._leases or self._unreachable:
            return 0
        oldest, newest, now = self._leases[0], self._leases[-1], time.monotonic()
        # A lease that has just come is used first, or old ones would be swapped with no end.
        return oldest.slots if now - oldest.taken > _TENURE and now - newest.taken > _POLL else 0

    async def _keep(self) -> None:
        while not self._closing:
            self._changed.clear()
            running, waiting = self._in_use, self._wanted
            held, due, now = self._held(), self._due(), time.monotonic()
            lacking = min(running + waiting - (held - due), self._smallest - held)
            oldest = self._leases[0].slots if self._leases and not self._unreachable else None
            if oldest and held - running - (0 if due else waiting) >= oldest:
                await self._give_back(self._leases.popleft())
                if self._not_before < now:
                    self._not_before = now + _STAND_BACK
            elif waiting and lacking > 0 and now >= self._not_before:
                await self._lease(lacking)
            else:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), _POLL / 2)
            if self._wanted and self._in_use < self._held() - self._due():
                self._freed()
            await asyncio.sleep(0)
        while self._leases and not self._unreachable:
            await self._give_back(self._leases.popleft())

    async def _lease(self, wanted: int) -> None:
        slots = min(wanted, max(1, self._smallest // _MOST_LEASES))
        granted = await best_effort(self._ask(slots))
        if granted is None and not self._unreachable:
            self._notice("Prefect does not answer. Going on with the slots that are held.")
        self._unreachable = granted is None
        if self._unreachable and not self._leases:
            self._leases.append(_Lease(None, 1))
        if not granted:
            self._not_before = time.monotonic() + _POLL * random.uniform(0.5, 1.5)

    async def _ask(self, slots: int) -> bool:
        try:
            response = await get_client().increment_concurrency_slots_with_lease(
                self._names, slots, "concurrency", _LEASE_SECONDS
            )
        except httpx.HTTPStatusError as error:
            if error.response.status_code not in (422, 423):
                raise
            return False
        self._leases.append(_Lease(UUID(response.json()["lease_id"]), slots))
        return True

    async def _give_back(self, lease: _Lease) -> None:
        if lease.id is not None:
            call = get_client().release_concurrency_slots_with_lease(lease.id)
            if await best_effort(call) is None:
                self._unreachable = True
                self._leases.append(lease)

    async def _renew(self) -> None:
        """Also reads the limits again, since `prefect gcl` may have changed them."""
        client = get_client()
        while True:
            reads = map(client.read_global_concurrency_limit_by_name, self._names)
            if limits := await best_effort(asyncio.gather(*reads)):
                self._smallest = min(limit.limit if limit.active else 10**6 for limit in limits)
                self._unreachable = False
                self._changed.set()
            for lease in list(self._leases):
                if lease.id and time.monotonic() - lease.taken > _RENEW_EVERY:
                    await best_effort(client.renew_concurrency_lease(lease.id, _LEASE_SECONDS))
            await asyncio.sleep(_RENEW_EVERY)
