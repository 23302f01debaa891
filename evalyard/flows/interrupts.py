"""SIGINT, SIGTERM and SIGHUP: the first stops the run in good order, the second at once."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from types import FrameType

from evalyard.runtime import signals
from evalyard.runtime.process import owns_process
from evalyard.tasks.services import Services

_ABORT_LIMIT = 10


class Interrupts:
    """Passes a request to stop, wherever it comes from, on to whatever is running."""

    def __init__(self, services: Services) -> None:
        self.happened = False
        self._services = services
        self._signals = 0
        self._listeners: list[Callable[[], None]] = []
        self._loop = asyncio.get_running_loop()

    def handling(self) -> AbstractContextManager[None]:
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under `nohup`.
            numbers.append(signal.SIGHUP)
        return signals.handling(numbers, self._on_signal)

    @contextmanager
    def calling(self, listener: Callable[[], None]) -> Iterator[None]:
        """Calls the listener at an interrupt, or at once if there has been one."""
        self._listeners.append(listener)
        try:
            if self.happened:
                listener()
            yield
        finally:
            self._listeners.remove(listener)

    async def on_cancellation(self, work: Awaitable[None]) -> None:
        """Awaits the work. Cancelling the caller interrupts it, and waits until it is saved."""
        working = asyncio.ensure_future(work)
        try:
            await asyncio.shield(working)
        except asyncio.CancelledError:
            self.interrupt()
            await working
            raise

    def interrupt(self) -> None:
        if not self.happened:
            self.happened = self._services.watchdog.interrupted = True
            for listener in list(self._listeners):
                listener()

    def abort(self) -> None:
        """Destroys the sandboxes and exits. The journal has every attempt that finished."""
        self.interrupt()
        self._aborting = self._loop.create_task(self._abort())

    async def _abort(self) -> None:
        with suppress(Exception):
            await asyncio.wait_for(self._services.close(), _ABORT_LIMIT)
        os._exit(130)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        # A closing terminal and its shell each send SIGHUP. A caller's process is not ours to end.
        if self._signals and (number == signal.SIGHUP or not owns_process()):
            return
        self._signals += 1
        self._services.watchdog.interrupted = True
        if self._signals == 1:
            second = " A second signal exits at once." if owns_process() else ""
            notice = f"Interrupted: cleaning up and saving.{second}"
            self._loop.call_soon_threadsafe(self._services.notice, notice)
        if self._signals > 2:
            os._exit(130)
        self._loop.call_soon_threadsafe(self.interrupt if self._signals == 1 else self.abort)
