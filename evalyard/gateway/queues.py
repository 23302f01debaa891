"""The line in which calls to one model wait, whichever thread or event loop they come from."""

import threading
import time
from concurrent.futures import Future
from typing import NamedTuple

from evalyard.gateway.pacing import Pacer, Ticket
from evalyard.gateway.shared import Shared

# What a response or another process teaches the pacer can shorten a wait.
_LOOK_AGAIN = 0.1


class _Waiter(NamedTuple):
    size: int
    not_before: float
    ticket: Future[Ticket]


class CallQueue:
    """Lets calls through in order of arrival, as fast as the pacer allows."""

    def __init__(self, pacer: Pacer) -> None:
        self.pacer = Shared(pacer)
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._waiters: list[_Waiter] = []
        self._dispatching = False

    def join(self, size: int, *, retry_in: float | None = None) -> Ticket | Future[Ticket]:
        """A ticket, or the promise of one. A call that is retried goes ahead of new ones."""
        with self._lock:
            now = time.monotonic()
            if retry_in is None and not self._first(now):
                with self.pacer.locked() as pacer:
                    admitted = pacer.admit(size, time.monotonic())
                if isinstance(admitted, Ticket):
                    return admitted
            waiter = _Waiter(size, now + (retry_in or 0), Future())
            self._waiters.insert(len(self._waiters) if retry_in is None else 0, waiter)
            self._changed.notify()
            if not self._dispatching:
                self._dispatching = True
                threading.Thread(target=self._dispatch, name="gateway queue", daemon=True).start()
            return waiter.ticket

    def _first(self, now: float) -> _Waiter | None:
        return next((waiter for waiter in self._waiters if waiter.not_before <= now), None)

    def _dispatch(self) -> None:
        """Runs in a thread, so that a call that blocks an event loop still gets its turn."""
        with self._lock:
            while self._waiters:
                if (delay := self._let_one_through()) > 0:
                    self._changed.wait(min(delay, _LOOK_AGAIN))
            self._dispatching = False

    def _let_one_through(self) -> float:
        """Gives the seconds until the next may go."""
        now = time.monotonic()
        waiter = self._first(now)
        if waiter is None:
            self._waiters = [one for one in self._waiters if not one.ticket.cancelled()]
            return min((one.not_before - now for one in self._waiters), default=0)
        if not waiter.ticket.cancelled():
            with self.pacer.locked() as pacer:
                admitted = pacer.admit(waiter.size, time.monotonic())
            if not isinstance(admitted, Ticket):
                return admitted
            if waiter.ticket.set_running_or_notify_cancel():
                waiter.ticket.set_result(admitted)
        self._waiters.remove(waiter)
        return 0
