"""Keeps the garbage collector away from what will never be garbage."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def paused_collector() -> Iterator[None]:
    """For large imports, whose objects the collector would otherwise scan again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
