"""Running users' blocking code off the event loop."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


async def in_thread(function: Callable[..., T], *args: Any) -> T:
    """Like `asyncio.to_thread`, but with no pool to fill, and a stuck call never delays exit."""
    future: Future[T] = Future()

    def work() -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            future.set_result(function(*args))
        except StopIteration as error:  # An asyncio future refuses it, and would never finish.
            future.set_exception(RuntimeError(f"{function!r} raised {error!r}"))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    return await asyncio.wrap_future(future)


async def call(function: Callable[..., Any], *args: Any) -> Any:
    """Calls a user's `async def` on the loop, or their `def` in a thread."""
    if inspect.iscoroutinefunction(function):
        return await function(*args)
    value = await in_thread(function, *args)
    return await value if inspect.isawaitable(value) else value
