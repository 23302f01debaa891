"""Finds the calls that a test started and did not wait for."""

import asyncio
import inspect
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar

from evalyard.authoring.locations import SourceLocation
from evalyard.model.errors import AuthoringError

T = TypeVar("T")


def never_awaited(name: str, place: SourceLocation) -> AuthoringError:
    return AuthoringError(
        f"{place}: {name} was never awaited. Put `await` before it: {place.source}"
    )


@dataclass(eq=False)
class _AsyncCall:
    name: str
    place: SourceLocation
    work: Coroutine[Any, Any, Any]
    handed_out: Coroutine[Any, Any, Any] = field(init=False)
    task: asyncio.Task[Any] | None = None


class OpenCalls:
    def __init__(self) -> None:
        self._open: dict[_AsyncCall, None] = {}

    def track(
        self, name: str, place: SourceLocation, work: Coroutine[Any, Any, T]
    ) -> Coroutine[Any, Any, T]:
        call = _AsyncCall(name, place, work)
        call.handed_out = handed_out = self._run(call, work)
        self._open[call] = None
        return handed_out

    async def _run(self, call: _AsyncCall, work: Coroutine[Any, Any, T]) -> T:
        if call not in self._open:
            raise asyncio.CancelledError
        call.task = asyncio.current_task()
        try:
            return await work
        finally:
            self._open.pop(call, None)

    async def abandon(self, *, stopped_early: bool) -> AuthoringError | None:
        """Ends every open call, and blames the first that the test should have waited for.

        A test that stopped early had no chance to wait for the calls that were under way.
        """
        calls, self._open = list(self._open), {}
        running = {call.task for call in calls if call.task is not None}
        forgotten = [
            call for call in calls if (not stopped_early if call.task else not _was_cancelled(call))
        ]
        for task in running:
            task.cancel()
        if calls:
            # One that was made into a task just now gets its turn, and sees that it is too late.
            await asyncio.sleep(0)
        for call in calls:
            if call.task is None:
                call.work.close()
                call.handed_out.close()
        if running:
            await asyncio.wait(running)
        return never_awaited(forgotten[0].name, forgotten[0].place) if forgotten else None


def _was_cancelled(call: _AsyncCall) -> bool:
    return inspect.getcoroutinestate(call.handed_out) == inspect.CORO_CLOSED
