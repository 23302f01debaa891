"""Time limits that hold even when user code blocks the event loop."""

import asyncio
import signal
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from types import FrameType
from typing import Self

from evalyard.runtime import signals
from evalyard.runtime.root import is_project_file, project_relative

_BEAT = 0.1
_STALL = 0.3
_WORTH_NAMING = 1.0
_COOPERATIVE_GRACE = 0.1

_running: ContextVar["TimeLimited | None"] = ContextVar("limited", default=None)


class Broken(BaseException):
    """Raised inside code that still blocks the loop when its time is up."""


class Watchdog:
    """A thread that notices a stalled loop, and has the main thread say who is stalling it."""

    def __init__(self, notice: Callable[[str], None]) -> None:
        self._notice = notice
        self._named: set[str] = set()
        self._to_name: list[str] = []
        self._lost = 0.0
        self._pauses = 0
        self._last_beat = self._last_sample = time.monotonic()
        self._suspect: TimeLimited | None = None
        self._closed = threading.Event()
        self._handler = ExitStack()
        self.interrupted = False
        """Set from a signal handler, so that a blocked loop can be freed to clean up."""

    def __enter__(self) -> Self:
        self._beat()
        if threading.current_thread() is threading.main_thread():
            self._handler.enter_context(signals.handling([signal.SIGURG], self._sample))
            threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        self._handler.close()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """No time limit runs meanwhile, and nobody is blamed for a stalled loop."""
        self._pauses += 1
        try:
            yield
        finally:
            self._last_sample = time.monotonic()
            self._pauses -= 1

    def now(self) -> float:
        """A clock that stands still while the loop is stalled."""
        return min(time.monotonic(), self._last_beat + _STALL) - self._lost

    def _beat(self) -> None:
        now = time.monotonic()
        self._lost += max(0.0, now - self._last_beat - (0 if self._pauses else _STALL))
        self._last_beat, self._suspect = now, None
        if not self._closed.is_set():
            asyncio.get_running_loop().call_later(_BEAT, self._beat)

    def _watch(self) -> None:
        main = threading.main_thread().ident or 0
        while not self._closed.wait(_BEAT):
            if time.monotonic() - self._last_beat > _STALL and not self._pauses:
                signal.pthread_kill(main, signal.SIGURG)
            # Not in the signal handler, which may be running on top of a blocked `print`, and
            # not here, where waiting for the same output would end the watch.
            while self._to_name:
                threading.Thread(target=self._name, args=[self._to_name.pop()], daemon=True).start()

    def _name(self, place: str) -> None:
        self._notice(
            f"{place} blocks the event loop, which holds up every other attempt. "
            "Use an async call there, or a plain `def` agent, which runs in a thread."
        )

    def _sample(self, number: int, frame: FrameType | None) -> None:
        """Runs on top of the blocking code, and so in the context of its attempt."""
        now, culprit = time.monotonic(), _running.get()
        since = max(self._last_sample, self._last_beat + _STALL)
        again, self._suspect, self._last_sample = culprit is self._suspect, culprit, now
        if culprit is None:
            return
        culprit.blocked += max(0.0, now - since)
        culprit.blocked_at = _user_line(frame) or culprit.blocked_at
        place = culprit.blocked_at
        if place and culprit.blocked > _WORTH_NAMING and place not in self._named:
            self._named.add(place)
            self._to_name.append(place)
        unwanted = culprit.cut_short or (self.interrupted and culprit.interruptible)
        if again and (culprit.check_time() or unwanted):
            raise Broken


def _user_line(frame: FrameType | None) -> str | None:
    for outer, line in traceback.walk_stack(frame):
        code = outer.f_code
        if "importlib" in code.co_filename:
            return None
        if is_project_file(code.co_filename):
            return f"{project_relative(code.co_filename)}:{line} in {code.co_name}"
    return None


async def _error_of(work: Callable[[], Awaitable[object]]) -> BaseException | None:
    """Hands back what was raised, because a `SystemExit` that escapes a task stops the loop."""
    try:
        await work()
    except BaseException as error:
        return error
    return None


class TimeLimited:
    """A coroutine in a task of its own, with a time limit that others' blocking does not use up."""

    def __init__(
        self,
        watchdog: Watchdog,
        work: Callable[[], Awaitable[object]],
        seconds: float,
        *,
        interruptible: bool = True,
        waited: Callable[[], float] = lambda: 0.0,
    ) -> None:
        """`waited` gives the seconds so far that are not on its clock."""
        self._waited = waited
        self.interruptible = interruptible
        self.blocked = 0.0
        self.blocked_at: str | None = None
        self.timed_out = self.cut_short = False
        self._watchdog = watchdog
        self._deadline = watchdog.now() + seconds
        self._loop = asyncio.get_running_loop()
        self._over = asyncio.Event()
        self._waited_for = False
        context = copy_context()
        context.run(_running.set, self)
        self._task = self._loop.create_task(_error_of(work), context=context)
        self._task.add_done_callback(lambda task: self._over.set())
        self._timer = self._loop.call_later(seconds, self._on_timer)

    def check_time(self) -> bool:
        """Whether the time is up."""
        self.timed_out |= not self.cut_short and self._left() <= 0
        return self.timed_out

    def waiting_at(self) -> str | None:
        """The innermost line of the project's own code at which the work is suspended."""
        place = None
        waiting: object = self._task.get_coro()
        while frame := getattr(waiting, "cr_frame", None):
            if is_project_file(frame.f_code.co_filename):
                place = f"{project_relative(frame.f_code.co_filename)}:{frame.f_lineno}"
            waiting = getattr(waiting, "cr_await", None)
        return place

    def cut(self) -> None:
        self.cut_short |= not (self._waited_for or self._task.done())
        self._over.set()

    async def wait(
        self, patience: float, on_timeout: Callable[[], None] = lambda: None
    ) -> BaseException | None:
        """Gives what the work raised. Work that outlasts its cancellation by `patience` is left."""
        await self._over.wait()
        self._timer.cancel()
        if self.timed_out:
            on_timeout()
        if not self._task.done():
            await asyncio.wait([self._task], timeout=_COOPERATIVE_GRACE)
            self._task.cancel()
            await asyncio.wait([self._task], timeout=patience)
            if self._task.cancel():
                return None
        task, self._waited_for = self._task, True
        del self._task  # Its context holds this object, and the cycle would keep all that it used.
        return asyncio.CancelledError() if task.cancelled() else task.result()

    def _left(self) -> float:
        return self._deadline - self._watchdog.now() - self.blocked + self._waited()

    def _on_timer(self) -> None:
        if self._task.done() or self.check_time():
            self.cut()
        else:
            self._timer = self._loop.call_later(max(self._left(), 0.01), self._on_timer)
