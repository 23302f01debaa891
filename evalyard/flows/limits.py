"""`limits`, as leases on Prefect's global concurrency limits.

A lease costs two calls to the server, so one serves many attempts in a row. A process keeps it
until the limit shows that another waits, and then hands over a share. The pauses keep a waiting
process under 60 calls a minute, with those that watch its flow runs.
"""

import asyncio
import random
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import ClassVar, Self
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitCreate as Create
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate as Update
from prefect.client.schemas.actions import VariableCreate, VariableUpdate
from prefect.client.schemas.responses import GlobalConcurrencyLimitResponse as Limit
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound

from evalyard.flows.calls import best_effort
from evalyard.project.plan import ExperimentPlan
from evalyard.runtime.digest import digest

_LEASE_SECONDS = 60
_RENEW_AFTER = 25
_FIRST_PAUSE = 0.3
_LONGEST_PAUSE = 2.5
_STAND_BACK = _LONGEST_PAUSE + 1
"""After a hand-over, long enough for any process that waits to have asked."""
_REFUSALS_PER_TOUCH = 3
_LOOK_EVERY = 3.0
_LOOK_RARELY = 15.0
_TURN = 10.0
_LONG_TURN = 30.0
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
        if not await best_effort(_declare(name, number, notice)):
            notice(
                f"Prefect did not take the limit {name}={number}. "
                "Unless it has that limit already, attempts run one at a time."
            )


async def _declare(name: str, number: int, notice: Callable[[str], None]) -> bool:
    """Creates the limit, and changes it only when the number in the file has changed."""
    client = get_client()
    memory = f"evalyard-limit-{digest(name)}"  # A variable's name allows fewer characters.
    try:
        present = (await client.read_global_concurrency_limit_by_name(name)).limit
    except ObjectNotFound:
        present = number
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
        if present != number:
            notice(f"The limit {name} was {present} and is now {number}, for all who share it.")
    elif present != number:
        notice(f"The limit {name} is {present} in Prefect, where this experiment has {number}.")
    return True


@dataclass
class _Lease:
    id: UUID | None
    slots: int
    taken: float = field(default_factory=time.monotonic)
    renewed: float = field(default_factory=time.monotonic)


class Slots:
    """The slots that one process holds for some limits. It calls `freed` when there are more."""

    _open: ClassVar[set["Slots"]] = set()
    """Those of this process, which share its calls and need none to hear of each other."""

    def __init__(
        self, names: list[str], freed: Callable[[], None], notice: Callable[[str], None]
    ) -> None:
        self._names = names
        self._freed = freed
        self._in_use = self._wanted = 0
        self._notice = notice
        self._leases: deque[_Lease] = deque()
        self._smallest = 1
        self._not_before = self._next_look = 0.0
        self._pause = _FIRST_PAUSE
        self._refusals = 0
        self._seen: dict[str, Limit] = {}
        self._owed = 0
        """The slots that are to be handed over, and so not to be filled again."""
        self._has_its_share = False
        """It holds half of a full limit or more. It does not ask, so any touch is another's."""
        self._changed_limits = False
        """It has taken or given back a lease since its last look."""
        self._unreachable = self._closing = False
        self._changed = asyncio.Event()

    async def __aenter__(self) -> Self:
        if self._names:
            self._open.add(self)
            self._keeper = asyncio.create_task(self._keep())
            self._renewer = asyncio.create_task(self._renew())
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._names:
            self._open.remove(self)
            self._renewer.cancel()
            # Not cancelled, or a lease that was being granted would stay taken for a minute.
            self._closing = True
            self._changed.set()
            await self._keeper

    def take(self) -> bool:
        """Takes a slot for an attempt, if one is free."""
        if self._names and self._in_use >= self._usable():
            return False
        self._in_use += 1
        self._wanted = max(0, self._wanted - 1)
        return True

    def put_back(self) -> None:
        self._in_use -= 1
        if self._owed:
            self._changed.set()

    def want(self, more: int) -> None:
        """Says how many more attempts would start now, if they had slots."""
        if more != self._wanted or not more:
            self._wanted = more
            self._changed.set()

    def _held(self) -> int:
        return sum(lease.slots for lease in self._leases)

    def _usable(self) -> int:
        """A lease is given back whole, so the oldest is emptied even if less is owed."""
        oldest = self._leases[0].slots if self._owed and self._leases else 0
        return self._held() - max(self._owed, oldest)

    async def _keep(self) -> None:
        while not self._closing:
            self._changed.clear()
            running, waiting = self._in_use, self._wanted
            held, now = self._held(), time.monotonic()
            lacking = min(running + waiting, self._smallest) - held
            asks = waiting and lacking > 0 and not self._owed and not self._has_its_share
            oldest = self._leases[0].slots if self._leases and not self._unreachable else None
            if oldest and held - running - (0 if self._owed else waiting) >= oldest:
                await self._give_back(self._leases.popleft())
            elif now >= self._next_look:
                await self._look()
            elif asks and now >= self._not_before:
                await self._lease(lacking)
            else:
                until = min(self._next_look, self._not_before) if asks else self._next_look
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), until - now)
            if self._wanted and self._in_use < self._usable():
                self._freed()
            await asyncio.sleep(0)
        while self._leases and not self._unreachable:
            await self._give_back(self._leases.popleft())

    async def _look(self) -> None:
        """Reads the limits, which another project or `prefect gcl` may have changed."""
        reads = map(get_client().read_global_concurrency_limit_by_name, self._names)
        limits = await best_effort(asyncio.gather(*reads))
        held = self._held()
        self._has_its_share = False
        if limits:
            self._unreachable = False
            active = [limit for limit in limits if limit.active]
            self._smallest = min((limit.limit for limit in active), default=10**6)
            for limit in active:
                self._weigh(limit, self._seen.get(limit.name, limit), held)
            self._seen = {limit.name: limit for limit in limits}
            self._changed_limits = False
        else:
            self._owed = 0
        often = self._has_its_share or self._owed
        pause = _LOOK_EVERY * len(self._names) if often else _LOOK_RARELY
        self._next_look = time.monotonic() + pause * len(self._open)

    def _weigh(self, limit: Limit, earlier: Limit, held: int) -> None:
        """Decides how many slots to hand over for this limit's sake."""
        if limit.limit < earlier.limit:
            self._notice(
                f"The limit {limit.name} has been lowered from {earlier.limit} to {limit.limit}."
            )
        if not held or limit.limit - limit.active_slots >= self._lease_size():
            return
        others = limit.active_slots - held
        self._has_its_share |= held >= others
        owed = limit.active_slots - limit.limit
        # A process that is refused touches the limit, so a change to a full one means a waiter.
        if limit.updated != earlier.updated and not self._changed_limits:
            age = time.monotonic() - self._leases[0].taken
            turn_is_over = age > (_LONG_TURN if others else _TURN)
            owed = max(owed, (held - others) // 2, int(turn_is_over))
        self._owed = min(held, max(self._owed, owed))

    def _lease_size(self) -> int:
        return max(1, self._smallest // _MOST_LEASES)

    async def _lease(self, wanted: int) -> None:
        granted = await best_effort(self._ask(min(wanted, self._lease_size())))
        if granted is None and not self._unreachable:
            self._notice("Prefect does not answer. Going on with the slots that are held.")
        self._unreachable = granted is None
        if self._unreachable and not self._leases:
            self._leases.append(_Lease(None, 1))
        now = time.monotonic()
        if granted:
            self._changed_limits = True
            has_all = self._held() >= self._smallest
            self._next_look = min(self._next_look, now if has_all else now + 1)
        else:
            waiters = max(1, sum(bool(slots._wanted) for slots in self._open))
            self._not_before = now + self._pause * waiters * random.uniform(0.9, 1.1)
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
            if not self._unreachable:
                await self._say_that_it_waits()

    async def _say_that_it_waits(self) -> None:
        """Prefect keeps no trace of a refusal. An empty update moves the limit's `updated`."""
        if self._refusals % (_REFUSALS_PER_TOUCH * len(self._names)) == 0:
            for name in self._names:
                await best_effort(get_client().update_global_concurrency_limit(name, Update()))
        self._refusals += 1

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
                self._unreachable, self._owed = True, 0
                self._leases.append(lease)
                return
        if self._owed:
            self._owed = max(0, self._owed - lease.slots)
            self._not_before = time.monotonic() + _STAND_BACK
        self._has_its_share, self._changed_limits = False, True
        self._wake_a_neighbour()

    def _wake_a_neighbour(self) -> None:
        sharers = (one for one in self._open - {self} if set(one._names) & set(self._names))
        if neighbour := min((one for one in sharers if one._wanted), key=Slots._held, default=None):
            neighbour._not_before, neighbour._has_its_share = 0.0, False
            neighbour._changed.set()

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(_RENEW_AFTER / 5)
            for lease in list(self._leases):
                if lease.id and (now := time.monotonic()) - lease.renewed > _RENEW_AFTER:
                    call = get_client().renew_concurrency_lease(lease.id, _LEASE_SECONDS)
                    if await best_effort(call) is not None:
                        lease.renewed = now
