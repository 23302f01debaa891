"""The event loop that attempts run on."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, but user code can neither end it nor hold up its end.

    `sys.exit` in any task leaves an asyncio loop, and `asyncio.run` waits for ever on a task that
    ignores its cancellation.
    """
    loop = asyncio.new_event_loop()
    task = loop.create_task(main)
    while not task.done():
        # The task that raised it keeps the exception, for whoever awaits that task.
        with suppress(SystemExit):
            loop.run_until_complete(task)
    return task.result()
