"""The event loop that attempts run on."""

import asyncio
import os
import resource
import selectors
import signal
import threading
import time
from collections.abc import Coroutine
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
_OPEN_FILES = 65_536


class _Selector(selectors.DefaultSelector):
    waited = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        began = time.monotonic()
        ready = super().select(timeout)
        _Selector.waited += 0 if timeout == 0 else time.monotonic() - began
        return ready


def busy_clock() -> float:
    """Seconds that pass only while the loop has work."""
    return time.monotonic() - _Selector.waited


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, but user code can neither end it nor hold up its end.

    `sys.exit` in any task leaves an asyncio loop, and `asyncio.run` waits for ever on a task that
    ignores its cancellation.
    """
    _allow_open_files()
    loop = _loop_of(os.getpid(), threading.current_thread())
    task = loop.create_task(main)
    while not task.done():
        # The task that raised it keeps the exception, for whoever awaits that task.
        try:
            with suppress(SystemExit):
                loop.run_until_complete(task)
        except KeyboardInterrupt:
            # Once a run handles Ctrl-C itself, only user code can have raised this.
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                raise
    return task.result()


@cache
def _loop_of(pid: int, thread: threading.Thread) -> asyncio.AbstractEventLoop:
    """One for all rounds of `--watch`: a library's global client is bound to its first loop."""
    return asyncio.SelectorEventLoop(_Selector())


def _allow_open_files() -> None:
    """Each attempt holds a connection or several pipes, and a shell allows as few as 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError):  # macOS has a ceiling of its own.
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
