"""The event loop that attempts run on, when the caller brings none."""

import asyncio
import contextvars
import os
import signal
import threading
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
_loops: dict[tuple[int, int], asyncio.AbstractEventLoop] = {}


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, but user code can neither end it nor hold up its end.

    `sys.exit` in any task leaves an asyncio loop, and `asyncio.run` waits for ever on a task that
    ignores its cancellation. Where a loop is running already, as in Jupyter, a thread does the
    work. Ctrl-C that `main` does not handle cancels it, and is raised once it has ended.
    """
    # A library's global client is bound to its first loop, so each thread's loop is kept.
    key = os.getpid(), threading.get_ident()
    loop = _loops[key] = _loops.get(key) or asyncio.new_event_loop()
    task = loop.create_task(main)
    try:
        _wait(loop, task)
    except KeyboardInterrupt:
        task.cancel()
        _wait(loop, task)
        raise
    return task.result()


def _wait(loop: asyncio.AbstractEventLoop, task: asyncio.Task[T]) -> None:
    if asyncio._get_running_loop() is None:
        _turn(loop, task)
        return
    with ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(contextvars.copy_context().run, _turn, loop, task).result()
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(task.cancel)
            raise


def _turn(loop: asyncio.AbstractEventLoop, task: asyncio.Task[T]) -> None:
    while not task.done():
        # The task that raised it keeps the exception, for whoever awaits that task.
        try:
            with suppress(SystemExit):
                loop.run_until_complete(asyncio.wait([task]))
        except KeyboardInterrupt:
            # Once a run handles Ctrl-C itself, only user code can have raised this.
            on_main = threading.current_thread() is threading.main_thread()
            if on_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                raise
