"""Keeps a user's own Prefect server from dropping task runs.

Each task run is two events, and the server drops what exceeds 10,000 waiting ones.
"""

import asyncio
import time
from collections import deque
from uuid import UUID

from prefect import get_client
from prefect.exceptions import ObjectNotFound

from evalyard._prefect.events import drain_events
from evalyard.flows.calls import best_effort
from evalyard.flows.orphans import close_task_runs

_MOST_UNRECORDED = 1500
_MARKERS = 10
_LONGEST_WAIT = 120.0


class Backlog:
    """Back-pressure: pauses the run while the server is 1,500 task runs behind.

    The server records task runs in order, so it is enough to ask about a few of them.
    """

    def __init__(self, sharers: int) -> None:
        self._spacing = max(1, _MOST_UNRECORDED // _MARKERS // sharers)
        self._markers: deque[str] = deque()
        self._sent = 0
        self._latest: str | None = None
        self._gone = False

    def sent(self, task_run_id: str) -> None:
        self._sent += 1
        self._latest = task_run_id
        if self._sent % self._spacing == 0 and not self._gone:
            self._markers.append(task_run_id)

    async def get_ready(self) -> None:
        while len(self._markers) > _MARKERS:
            await self._recorded(self._markers.popleft())

    async def catch_up(self) -> None:
        while self._markers:
            await self._recorded(self._markers.popleft())
        if self._latest:
            await self._recorded(self._latest)

    async def tidy(self) -> None:
        await close_task_runs(ended_ago=5 * _LONGEST_WAIT)

    async def flush(self) -> None:
        draining = asyncio.create_task(drain_events(_LONGEST_WAIT))
        while not self._gone and (await asyncio.wait([draining], timeout=1))[1]:
            self._gone = await best_effort(get_client().hello()) is None

    async def _recorded(self, task_run_id: str) -> None:
        deadline = time.monotonic() + _LONGEST_WAIT
        failures = 0
        while not self._gone and time.monotonic() < deadline:
            done = await best_effort(_is_final(task_run_id))
            if done:
                return
            failures = failures + 1 if done is None else 0
            self._gone = failures == 6
            await asyncio.sleep(0.25)


async def _is_final(task_run_id: str) -> bool:
    try:
        state = (await get_client().read_task_run(UUID(task_run_id))).state
    except ObjectNotFound:
        return False
    return state is not None and state.is_final()
