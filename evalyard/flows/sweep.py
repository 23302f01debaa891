"""What the cells of a matrix or a race share: one budget, one concurrency and one pace."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Self

from evalyard.flows.limits import Slots, declare_limits, limits_of
from evalyard.flows.recorder import ExperimentRecorder
from evalyard.flows.scheduler import Scheduler
from evalyard.flows.stops import Budget
from evalyard.flows.strategies.race import shuffled
from evalyard.project.plan import Wanted
from evalyard.tasks.services import Services

_NOT_BEGUN = -1


class Sweep:
    """Gives the next free slot to the cell that is furthest behind. It stops nothing.

    All cells follow one course: the evals in one order, once for each of `runs`.
    """

    def __init__(self, recorders: Sequence[ExperimentRecorder], services: Services) -> None:
        settings = [recorder.experiment.settings for recorder in recorders]
        caps = [one.budget for one in settings if one.budget is not None]
        self.recorders = recorders
        self.budget = Budget(min(caps, default=None), sum(one.pending.spent for one in recorders))
        self.concurrency = min(one.max_concurrency for one in settings)
        self.race = settings[0].race
        self.order = list(dict.fromkeys(id for recorder in recorders for id in recorder.evals))
        if self.race:
            self.order = shuffled(self.order, services.plan.run_id)
        self.seats: dict[str, Seat] = {}
        self.running = 0
        self.on_leave: Callable[[], None] = lambda: None
        self._services = services
        self._index = {id: index for index, id in enumerate(self.order)}
        self._horizon = 0 if self.race else sys.maxsize
        self._slots: dict[tuple[str, ...], Slots] = {}
        self._places: dict[Seat, int] = {}
        self._next: Seat | None = None
        self._all_left = asyncio.Event()
        self._one_at_a_time = asyncio.Lock()

    def seat(self, scheduler: Scheduler) -> "Seat":
        """Enters a cell. No attempt starts until every cell has begun or left."""
        names = tuple(limits_of(scheduler.experiment))
        if names not in self._slots:
            self._slots[names] = Slots(list(names), self._call_next, self._services.notice_once)
        seat = self.seats[scheduler.experiment.id] = Seat(self, scheduler, self._slots[names])
        self._places[seat] = _NOT_BEGUN
        return seat

    @asynccontextmanager
    async def holding_limits(self) -> AsyncIterator[None]:
        """Cells with the same limits share their leases, or they would wait for each other's."""
        experiments = (seat.scheduler.experiment for seat in self.seats.values())
        for experiment in {tuple(limits_of(one).items()): one for one in experiments}.values():
            await declare_limits(experiment, self._services.notice_once)
        async with AsyncExitStack() as stack:
            for slots in self._slots.values():
                await stack.enter_async_context(slots)
            yield

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """For work that cannot keep in step, such as shards and reruns: one cell at a time."""
        await self._all_left.wait()
        async with self._one_at_a_time:
            yield

    def place_of(self, wanted: Wanted) -> int:
        """How far along the course an attempt is."""
        return wanted[1] * len(self.order) + self._index[wanted[0].id]

    def allow_up_to(self, place: int) -> None:
        """No attempt starts from this place on, until the race has judged what lies before."""
        self._horizon = place
        self._call_next()

    def has_turn(self, seat: "Seat") -> bool:
        return seat is self._next and self._room() > 0

    def move(self, seat: "Seat", upcoming: Wanted | None) -> None:
        """Notes which attempt a cell would start next, if any."""
        place = None if upcoming is None else self.place_of(upcoming)
        if place == self._places.get(seat):
            return
        if place is None:
            del self._places[seat]
        else:
            self._places[seat] = place
        self._next = min(self._places, key=self._places.__getitem__, default=None)
        self._call_next()

    def finished_one(self) -> None:
        self.running -= 1
        self._call_next()

    def left(self) -> None:
        if all(seat.has_left for seat in self.seats.values()):
            self._all_left.set()
        self.on_leave()

    def _room(self) -> int:
        if self._next is None or not 0 <= self._places[self._next] < self._horizon:
            return 0
        return max(0, min(self.concurrency, self.budget.most_at_once) - self.running)

    def _call_next(self) -> None:
        for slots in self._slots.values():
            slots.want(self._room() if self._next and slots is self._next.slots else 0)
        if self._next:
            self._next.scheduler.wake()


class Seat:
    """One cell's part in a sweep. To its scheduler it is a source of slots."""

    def __init__(self, sweep: Sweep, scheduler: Scheduler, slots: Slots) -> None:
        self.scheduler = scheduler
        self.slots = slots
        self.has_left = False
        self._sweep = sweep

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.leave()

    def take(self) -> bool:
        self._sweep.move(self, self.scheduler.upcoming)
        if not self._sweep.has_turn(self) or not self.slots.take():
            return False
        self._sweep.running += 1
        return True

    def put_back(self) -> None:
        self.slots.put_back()
        self._sweep.finished_one()

    def want(self, more: int) -> None:
        self._sweep.move(self, self.scheduler.upcoming)

    def leave(self) -> None:
        """The cell will start no more planned attempts in this process."""
        if not self.has_left:
            self.has_left = True
            self._sweep.move(self, None)
            self._sweep.left()
