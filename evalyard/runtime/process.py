"""What Evalyard does to a process of its own, and never to one that it is a guest in."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_owned = False


def own_process() -> None:
    """Declares that this process exists only to run Evalyard, as the command's does."""
    global _owned
    _owned = True
    # httpx imports its own command line if it can, which is more than half of its import.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


def owns_process() -> bool:
    return _owned


@contextmanager
def paused_collector() -> Iterator[None]:
    """For large imports, whose objects the collector would otherwise scan again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if _owned:
            gc.freeze()
        if enabled:
            gc.enable()
