"""A store behind an fsspec URL. Objects cannot be appended to or locked, only replaced."""

import hashlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import fsspec
from fsspec.utils import tokenize

from evalyard.model.errors import UsageError
from evalyard.results.store.backends import lease
from evalyard.results.store.backends.protocol import Entry
from evalyard.runtime.root import evalyard_home

_turn = threading.Lock()


class Bucket:
    remote = True

    def __init__(self, location: str) -> None:
        self.location = location
        try:
            self._files, root = fsspec.url_to_fs(location, use_listings_cache=False)
        except ImportError as error:
            mend = "Run: pip install 'evalyard[s3]'" if location.startswith("s3") else error
            raise UsageError(f"The store {location} needs another package. {mend}") from None
        except ValueError as error:
            raise UsageError(f"The store {location} is not an fsspec URL: {error}.") from None
        self._root = root.rstrip("/")

    def entries(self, folder: str, keep: Callable[[str], bool] | None = None) -> list[Entry]:
        try:
            found = self._call("find", self._path(folder), detail=True)
        except FileNotFoundError:
            return []
        return sorted(
            Entry(path.removeprefix(f"{self._root}/"), info["size"], tokenize(info))
            for path, info in found.items()
            if info["size"]  # An empty object stands for a folder.
            and (not keep or all(map(keep, path.removeprefix(self._path(folder)).split("/"))))
        )

    def read(self, name: str, start: int = 0) -> bytes | None:
        try:
            return bytes(self._call("cat_file", self._path(name), start=start or None))
        except FileNotFoundError:
            return None

    def fetch(self, entries: Sequence[Entry], scratch: Path | None = None) -> list[Path]:
        folder = scratch or evalyard_home() / "stores"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        copies = {entry.name: folder / self._copy_name(entry) for entry in entries}
        if missing := {name: copy for name, copy in copies.items() if not copy.exists()}:
            with tempfile.TemporaryDirectory(dir=folder) as drafts:
                paths = [os.path.join(drafts, copy.name) for copy in missing.values()]
                self._call("get", list(map(self._path, missing)), paths)
                for path, copy in zip(paths, missing.values(), strict=True):
                    os.replace(path, copy)
        return list(copies.values())

    def write(self, name: str, content: bytes) -> None:
        self._call("pipe_file", self._path(name), content)

    def publish(self, file: Path, name: str) -> None:
        self._call("put_file", str(file), self._path(name))

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._call("rm", self._path(name), recursive=True)

    def log(self, stem: str) -> "ObjectLog":
        return ObjectLog(self, stem)

    @contextmanager
    def scratch_dir(self) -> Iterator[Path]:
        with _turn, tempfile.TemporaryDirectory(prefix="evalyard-") as folder:
            yield Path(folder)

    def claim(self, folder: str) -> AbstractContextManager[None]:
        return lease.hold(self, f"{folder}/live")

    def is_live(self, folder: str) -> bool:
        return lease.is_held(self, f"{folder}/live")

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def _copy_name(self, entry: Entry) -> str:
        digest = hashlib.sha256(repr((self.location, entry)).encode()).hexdigest()
        return f"{digest[:16]}-{Path(entry.name).name}"

    def _call(self, method: str, *args: Any, **options: Any) -> Any:
        try:
            return getattr(self._files, method)(*args, **options)
        except OSError:
            raise
        except Exception as error:  # Each fsspec backend has exceptions of its own.
            raise OSError(f"{type(error).__name__}: {error}") from error


class ObjectLog:
    """Lines that arrive while an object is being written share the next one."""

    def __init__(self, bucket: Bucket, stem: str) -> None:
        self._bucket = bucket
        self._stem = stem
        self._count = 0
        self._waiting: list[bytes] = []
        self._lock = threading.Lock()

    def write(self, line: bytes) -> None:
        self._waiting.append(line)
        with self._lock:
            if lines := self._waiting[:]:
                self._count += 1
                self._bucket.write(f"{self._stem}-{self._count:09}.jsonl", b"".join(lines))
                del self._waiting[: len(lines)]

    def close(self) -> None:
        """Nothing is held open."""
