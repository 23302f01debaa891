"""The content of files, kept on the host's disk so that a large tree takes no memory."""

import hashlib
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO

from evalyard.model.errors import SandboxError
from evalyard.runtime.garbage import count_garbage

_CHUNK = 2**20


class Spool:
    """A temporary file that holds each content once. It lasts as long as any of its blobs."""

    def __init__(self) -> None:
        # It has no name, so not even `kill -9` leaves it behind.
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._starts: dict[bytes, int] = {}
        self._end = 0

    def add(self, chunks: Iterable[bytes]) -> "Blob":
        hashed, size = hashlib.sha256(), 0
        for chunk in chunks:
            if os.pwrite(self._file.fileno(), chunk, self._end + size) != len(chunk):
                raise SandboxError("the disk that holds the temporary folder is full")
            hashed.update(chunk)
            size += len(chunk)
        digest = hashed.digest()
        if digest not in self._starts:
            self._starts[digest] = self._end
            self._end += size
            count_garbage(size)
        return Blob(digest, size, self)

    def read(self, digest: bytes, start: int, size: int) -> bytes:
        return os.pread(self._file.fileno(), size, self._starts[digest] + start)


@dataclass(frozen=True, slots=True)
class Blob:
    """One file's content. Like bytes, it has a length and can be sliced."""

    digest: bytes
    size: int
    spool: Spool = field(compare=False)

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(self.size)
        return self.spool.read(self.digest, start, stop - start)


def chunks_of(content: bytes | Blob) -> Iterator[bytes]:
    return (content[start : start + _CHUNK] for start in range(0, len(content), _CHUNK))


def read_chunks(file: IO[bytes], size: int) -> Iterator[bytes]:
    """The file's first `size` bytes, even if it grows meanwhile."""
    while size > 0 and (chunk := file.read(min(size, _CHUNK))):
        size -= len(chunk)
        yield chunk
