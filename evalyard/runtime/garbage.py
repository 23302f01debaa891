"""When the collector runs during attempts. It counts objects, and a few can hold a gigabyte."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from evalyard.runtime.process import owns_process

_MOST_BYTES = 32 * 2**20
_OBJECTS_OF_AN_ATTEMPT = 700
_counted = _in_flight = 0


@contextmanager
def attempt_in_flight() -> Iterator[None]:
    """In Evalyard's own process, lets each running attempt leave as much garbage as Python would.

    The command's own thresholds would let a gigabyte of prompts pile up. Python's, shared by many
    attempts, would have every attempt's live objects scanned again and again.
    """
    _count_attempts(1)
    try:
        yield
    finally:
        _count_attempts(-1)


def _count_attempts(change: int) -> None:
    global _in_flight
    _in_flight += change
    if owns_process():
        gc.set_threshold(_OBJECTS_OF_AN_ATTEMPT * max(_in_flight, 1), 10, 10)


def count_garbage(size: int) -> None:
    """Notes bytes that an attempt is done with, or soon will be, and collects when they add up.

    An attempt that failed or had a sandbox leaves reference cycles, which keep all that it held.
    """
    global _counted
    _counted += size
    if _counted > _MOST_BYTES and gc.isenabled():
        _counted = 0
        gc.collect()
