"""Signal handlers that are taken off again, and that a forked child does not inherit."""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

Handler = Callable[[int, FrameType | None], None]
_installed: dict[int, Handler] = {}
_before_fork = threading.local()


@contextmanager
def handling(numbers: Iterable[int], handler: Handler) -> Iterator[None]:
    """Does nothing outside the main thread, where Python allows no handler to be set."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    outer = dict(_installed)
    before: dict[int, Any] = {number: signal.signal(number, handler) for number in numbers}
    _installed.update(dict.fromkeys(before, handler))
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, signal.SIG_DFL if old is None else old)
        _installed.clear()
        _installed.update(outer)


def reinstall() -> None:
    """Puts the handlers back, after a library has replaced one with its own."""
    if threading.current_thread() is threading.main_thread():
        for number, handler in _installed.items():
            signal.signal(number, handler)


def _hold_back() -> None:
    """A signal that reaches a new child before its handlers are reset would be lost."""
    _before_fork.mask = signal.pthread_sigmask(signal.SIG_BLOCK, list(_installed))


def _let_through() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _before_fork.mask)


def _reset_in_child() -> None:
    for number in _installed:
        usual = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
        signal.signal(number, usual)
    _installed.clear()
    _let_through()


os.register_at_fork(before=_hold_back, after_in_parent=_let_through, after_in_child=_reset_in_child)
