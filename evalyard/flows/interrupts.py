"""SIGINT, SIGTERM and SIGHUP: the first stops the run in good order, the second at once."""

import asyncio
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from evalyard.tasks.services import Services

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_ABORT_LIMIT = 10


class Interrupts:
    def __init__(self, services: Services) -> None:
        self.happened = False
        self._services = services
        self._signals = 0
        self._listeners: list[Callable[[], None]] = []
        self._loop = asyncio.get_running_loop()

    @contextmanager
    def handling(self) -> Iterator[None]:
        before = {number: signal.getsignal(number) for number in (*_SIGNALS, signal.SIGHUP)}
        self.take_signals()
        try:
            yield
        finally:
            if _on_main_thread():
                for number, handler in before.items():
                    signal.signal(number, handler)

    def take_signals(self) -> None:
        """Wanted again inside each flow, since Prefect's own handler would cut cleanup short."""
        if _on_main_thread():
            for number in _SIGNALS:
                signal.signal(number, self._on_signal)
            if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under `nohup`.
                signal.signal(signal.SIGHUP, self._on_signal)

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
        if number == signal.SIGHUP and self._signals:
            return  # A closing terminal and its shell each send one.
        self._signals += 1
        self._services.watchdog.interrupted = True
        if self._signals == 1:
            notice = "Interrupted: cleaning up and saving. A second signal exits at once."
            self._loop.call_soon_threadsafe(self._services.notice, notice)
        if self._signals > 2:
            os._exit(130)
        self._loop.call_soon_threadsafe(self.interrupt if self._signals == 1 else self.abort)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
