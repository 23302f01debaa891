"""Time that leaves out what the gateway made calls wait."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class WorkClock:
    """Stands still while some call waits for its turn and none is with the provider."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open = self._waiting = 0
        self._waited = 0.0
        self._since: float | None = None

    @property
    def waited(self) -> float:
        """The seconds for which it has stood still. It takes no lock, for signal handlers' sake."""
        since = self._since
        return self._waited + (0 if since is None else time.monotonic() - since)

    def now(self) -> float:
        return time.monotonic() - self.waited

    def count(self, *, opened: int = 0, waiting: int = 0) -> None:
        """Adds to the number of open calls, and to the number of those that wait."""
        with self._lock:
            self._open += opened
            self._waiting += waiting
            self._waited, self._since = self.waited, None
            if 0 < self._open == self._waiting:
                self._since = time.monotonic()

    @asynccontextmanager
    async def timeout(self, seconds: float | None) -> AsyncIterator[asyncio.Timeout]:
        """Like `asyncio.timeout`, by this clock."""
        async with asyncio.timeout(None) as limit:
            if seconds is None:
                yield limit
                return
            loop, deadline = asyncio.get_running_loop(), self.now() + seconds

            timer: asyncio.TimerHandle

            def check() -> None:
                nonlocal timer
                if (left := deadline - self.now()) > 0:
                    timer = loop.call_later(max(left, 0.01), check)
                else:
                    limit.reschedule(loop.time())

            timer = loop.call_later(seconds, check)
            try:
                yield limit
            finally:
                timer.cancel()
