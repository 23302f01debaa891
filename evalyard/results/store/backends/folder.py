"""A store in a folder. File locks, which die with their process, say which runs are live."""

import fcntl
import os
import shutil
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from evalyard.results.store.backends.protocol import Entry

SYNC_DELAY = 0.5
"""Seconds for which a journal's line may be only in memory."""


class Folder:
    remote = False

    def __init__(self, location: str) -> None:
        self.location = location
        self._root = Path(location).absolute()

    def entries(self, folder: str, keep: Callable[[str], bool] | None = None) -> list[Entry]:
        found = []
        with suppress(FileNotFoundError), os.scandir(self._root / folder) as children:
            for child in children:
                name = f"{folder}/{child.name}"
                if keep and not keep(child.name):
                    continue
                if child.is_dir():
                    found += self.entries(name, keep)
                    continue
                with suppress(FileNotFoundError):
                    stat = child.stat()
                    found.append(Entry(name, stat.st_size, f"{stat.st_mtime_ns}-{stat.st_size}"))
        return sorted(found)

    def read(self, name: str, start: int = 0) -> bytes | None:
        try:
            with (self._root / name).open("rb") as file:
                file.seek(start)
                return file.read()
        except FileNotFoundError:
            return None

    def fetch(self, entries: Sequence[Entry], scratch: Path | None = None) -> list[Path]:
        return [self._root / entry.name for entry in entries]

    def write(self, name: str, content: bytes) -> None:
        draft = self._new(name).with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            draft.write_bytes(content)
            self.publish(draft, name)
        finally:
            draft.unlink(missing_ok=True)

    def publish(self, file: Path, name: str) -> None:
        # Otherwise a power cut could leave the name without the content.
        _fsync(file)
        _sync_folders(file.replace(self._new(name)))

    def remove(self, name: str) -> None:
        path = self._root / name
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)

    def log(self, stem: str) -> "FileLog":
        return FileLog(self._root / f"{stem}.jsonl")

    @contextmanager
    def scratch_dir(self) -> Iterator[Path]:
        with self._lock(".lock"):
            self._hide_from_git()
            scratch_dir = self._root / ".workbench"
            self.remove(scratch_dir.name)
            scratch_dir.mkdir()
            try:
                yield scratch_dir
            finally:
                self.remove(scratch_dir.name)

    def claim(self, folder: str) -> BinaryIO:
        return self._lock(f"{folder}/live")

    def is_live(self, folder: str) -> bool:
        try:
            with (self._root / folder / "live").open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def _lock(self, name: str) -> BinaryIO:
        lock = self._new(name).open("ab", buffering=0)
        # A forked child, such as a pool's worker, must not keep the lock when this process dies.
        os.register_at_fork(after_in_child=lock.close)
        fcntl.flock(lock, fcntl.LOCK_EX)
        return lock

    def _hide_from_git(self) -> None:
        """A folder that already holds the user's own files is theirs to ignore or not."""
        names = os.listdir(self._root)
        if ".gitignore" not in names and (names == [".lock"] or self._root.name == ".evalyard"):
            self.write(".gitignore", b"*\n")

    def _new(self, name: str) -> Path:
        path = self._root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


class FileLog:
    """Lines are synced to the disk by a timer, so that no attempt waits for the disk."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open("xb", buffering=0)
        self._size = 0
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None
        self._sync_error: OSError | None = None
        _sync_folders(path)

    def write(self, line: bytes) -> None:
        with self._lock:
            done = 0
            # At the end of the last whole line, so that one torn by a full disk is written over.
            while done < len(line):
                done += os.pwrite(self._file.fileno(), line[done:], self._size + done)
            self._size += done
            if self._timer is None:
                self._timer = threading.Timer(SYNC_DELAY, self._sync)
                self._timer.daemon = True
                self._timer.start()
            if error := self._sync_error:
                self._sync_error = None
                raise error

    def close(self) -> None:
        if timer := self._timer:
            timer.cancel()
            self._sync()
        self._file.close()

    def _sync(self) -> None:
        with self._lock:
            self._timer = None
        try:
            with suppress(FileNotFoundError):  # The journal has become Parquet.
                _fsync(self._path)
        except OSError as error:
            self._sync_error = error


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _sync_folders(file: Path) -> None:
    """Has a new file's name outlast a power cut, and that of its folder, which may be new too."""
    with suppress(OSError):  # Some file systems cannot sync a folder.
        _fsync(file.parent)
        _fsync(file.parent.parent)
