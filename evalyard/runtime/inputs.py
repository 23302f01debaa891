"""Which project files a piece of user code depends on."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from evalyard.runtime.root import is_project_file

_seen: ContextVar[set[str] | None] = ContextVar("inputs", default=None)


def register(path: str | Path) -> None:
    """Notes a file or folder as an input of the import or attempt in progress."""
    if (seen := _seen.get()) is not None:
        seen.add(os.path.abspath(path))


@contextmanager
def tracking() -> Iterator[set[str]]:
    """Collects the absolute paths registered inside the block, its tasks and its threads."""
    seen: set[str] = set()
    token = _seen.set(seen)
    try:
        yield seen
    finally:
        _seen.reset(token)


@cache
def watch_reads() -> None:
    """From now on, registers each project file that Python reads or lists."""
    sys.addaudithook(_audit)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event == "open":
        wanted = args[2] & os.O_ACCMODE == os.O_RDONLY
    elif event in ("os.scandir", "os.listdir"):
        # The import system lists every folder on `sys.path`, which makes none of them an input.
        wanted = "importlib" not in sys._getframe(1).f_code.co_filename
    else:
        return
    if wanted and _seen.get() is not None and isinstance(args[0], str | os.PathLike):
        path = os.path.abspath(os.fsdecode(args[0]))
        if is_project_file(path):
            register(path)
