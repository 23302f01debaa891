"""Which project files a piece of user code depends on."""

import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import Any

from evalyard.runtime.root import OWN_FOLDER, is_project_file

ANY_MODULE = ""
_HAND_BACK = tuple(f"{OWN_FOLDER}{name}{os.sep}" for name in ("datasets", "project", "runtime"))
_EVENTS = frozenset({"open", "os.scandir", "os.listdir", "os.rename", "exec"})

read_by: dict[str, dict[int, set[str]]] = {}
"""What each line of each project module has read, and so may have kept for later callers."""
written: set[str] = set()
"""The project files that tracked code has written."""

OnRead = Callable[[str], None] | None
_seen: ContextVar[tuple[set[str], bool, OnRead] | None] = ContextVar("inputs", default=None)


def register(path: str | Path) -> None:
    """Notes a file or folder as an input of the import or attempt in progress."""
    if (tracked := _seen.get()) is None:
        return
    seen, note_readers, on_read = tracked
    seen.add(path := os.path.abspath(path))
    if note_readers and (reader := _reader()):
        read_by.setdefault(reader[0], {}).setdefault(reader[1], set()).add(path)
    if on_read:
        with tracking():  # What it reads itself is no input.
            on_read(path)


@contextmanager
def tracking(*, note_readers: bool = False, on_read: OnRead = None) -> Iterator[set[str]]:
    """Collects the absolute paths registered inside the block, its tasks and its threads."""
    seen: set[str] = set()
    token = _seen.set((seen, note_readers, on_read))
    try:
        yield seen
    finally:
        _seen.reset(token)


def watch_reads() -> None:
    """From now on, registers each project file that Python reads, lists, runs or finds by name."""
    _add_audit_hook()
    importlib.import_module = _noting_import


@cache
def _add_audit_hook() -> None:
    """It cannot be removed, but it does nothing outside `tracking`."""
    sys.addaudithook(_audit)


@wraps(_import_module := importlib.import_module)
def _noting_import(name: str, package: str | None = None) -> ModuleType:
    # Python raises no event for a module that someone else has imported before.
    module = _import_module(name, package)
    if _seen.get() is not None:
        for each in accumulate(getattr(module, "__name__", name).split("."), "{}.{}".format):
            if path := source_of(each):
                register(path)
    return module


def source_of(module: str) -> str | None:
    """The file of an imported module, if it is the project's."""
    return _project_path(getattr(sys.modules.get(module), "__dict__", {}).get("__file__"))


def _reader() -> tuple[str, int] | None:
    """The user's line that gets the content. There is none for an upload or a traceback."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        file = frame.f_code.co_filename
        if is_project_file(file):
            return os.path.normpath(file), line
        ours = file.startswith(OWN_FOLDER) and not file.startswith(_HAND_BACK)
        if ours or file.endswith("linecache.py"):
            return None
    return ANY_MODULE, 0  # A thread that was given a bare `path.read_text`.


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event not in _EVENTS or _seen.get() is None:
        return
    target, mode = args[0], os.O_RDONLY
    if event == "open":
        mode = args[2] & os.O_ACCMODE
    elif event == "os.rename":
        target, mode = args[1], os.O_WRONLY
    elif event == "exec":  # A module that is loaded by its path may come from cached bytecode.
        target = getattr(target, "co_filename", "")
        if not target.endswith(".py"):
            return
    elif "importlib" in sys._getframe(1).f_code.co_filename:
        return  # The import system lists every folder on `sys.path`, which makes none an input.
    if path := _project_path(target):
        if mode != os.O_RDONLY:
            written.add(path)
        if mode != os.O_WRONLY:
            register(path)


def _project_path(target: object) -> str | None:
    if not isinstance(target, str | os.PathLike):
        return None
    path = os.path.abspath(os.fsdecode(target))
    return path if is_project_file(path) else None
