"""Running users' blocking code off the event loop."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

abandoned_threads: contextvars.ContextVar[list[threading.Thread]]
abandoned_threads = contextvars.ContextVar("abandoned_threads")
"""Where `call` lists the threads that were still at work when it was cancelled."""


class ThreadCancelled(BaseException):
    """Raised inside a user's `def` whose result is no longer wanted."""


async def in_thread(function: Callable[..., T], *args: Any) -> T:
    """Like `asyncio.to_thread`, but with no pool to fill, and a stuck call never delays exit."""
    return await asyncio.wrap_future(_start(function, args)[1])


async def call(function: Callable[..., Any], *args: Any) -> Any:
    """Calls a user's `async def` on the loop, or their `def` in a thread.

    Cancelling it stops the thread at its next line of Python. A blocking call in C ends first.
    """
    if inspect.iscoroutinefunction(function):
        return await function(*args)
    thread, future = _start(function, args)
    try:
        value = await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        if future.running():
            _cancel(thread)
            abandoned_threads.get([]).append(thread)
        raise
    return await value if inspect.isawaitable(value) else value


def _start(function: Callable[..., T], args: tuple[Any, ...]) -> tuple[threading.Thread, Future[T]]:
    future: Future[T] = Future()

    def work() -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            future.set_result(function(*args))
        except StopIteration as error:  # An asyncio future refuses it, and would never finish.
            future.set_exception(RuntimeError(f"{function!r} raised {error!r}"))
        except ThreadCancelled:
            pass
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True)
    thread.start()
    return thread, future


def _cancel(thread: threading.Thread) -> None:
    import ctypes

    raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
    raise_in(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(ThreadCancelled))
