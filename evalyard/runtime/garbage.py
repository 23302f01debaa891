"""Has the collector run by bytes. It counts only objects, and a few can hold a gigabyte."""

import gc

_MOST_BYTES = 32 * 2**20
_counted = 0


def count_garbage(size: int) -> None:
    """Notes bytes that an attempt is done with, or soon will be, and collects when they add up.

    An attempt that failed or had a sandbox leaves reference cycles, which keep all that it held.
    """
    global _counted
    _counted += size
    if _counted > _MOST_BYTES and gc.isenabled():
        _counted = 0
        gc.collect()
