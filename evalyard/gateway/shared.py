"""State that the threads of a process share, and that the processes of a run can share too."""

import fcntl
import os
import pickle
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

T = TypeVar("T")
_LARGEST = 65_536


class Shared(Generic[T]):
    """A small mutable object behind a lock. Once attached to a file, it lives in that file."""

    def __init__(self, value: T) -> None:
        self._value = value
        self._lock = threading.RLock()
        self._file: int | None = None

    def attach(self, path: Path) -> None:
        """If another process has put a value there, that replaces this one."""
        with self._lock:
            self.close()
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)

    @contextmanager
    def locked(self) -> Iterator[T]:
        with self._lock:
            if self._file is None:
                yield self._value
                return
            fcntl.flock(self._file, fcntl.LOCK_EX)
            try:
                if saved := os.pread(self._file, _LARGEST, 0):
                    self._value = pickle.loads(saved)
                yield self._value
                os.pwrite(self._file, pickle.dumps(self._value), 0)
            finally:
                fcntl.flock(self._file, fcntl.LOCK_UN)

    def close(self) -> None:
        with self._lock:
            if self._file is not None:
                os.close(self._file)
                self._file = None


@dataclass
class Allowance:
    """What an experiment's model calls may still spend, in US dollars."""

    left: float
