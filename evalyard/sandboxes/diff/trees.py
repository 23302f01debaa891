"""Reading a workdir for a checkpoint: which files there are, then the content of some.

Neither way runs anything that the agent could have configured, or follows a symlink.
"""

import os
import stat
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from evalyard.model.errors import SandboxError
from evalyard.runtime.threads import in_thread
from evalyard.sandboxes.globs import Globs
from evalyard.sandboxes.protocol import Machine
from evalyard.sandboxes.sources import pruning
from evalyard.sandboxes.spool import read_chunks
from evalyard.sandboxes.tools import TRANSFER_LIMIT, run_tool, stream_tool

FILE_LIMIT = 200_000
TOO_LARGE = (
    f"the workdir holds over 1 GiB or {FILE_LIMIT:,} files; leave some out with diff_ignore="
)
_NO_FOLLOW = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK

# A workdir that was removed is empty. Only GNU's `find` can tell what has changed.
_LIST = """[ ! -L "$1" ] || { echo "the workdir is now a symlink" >&2; exit 1; }
[ -e "$1" ] || exit 0; cd "$1" || exit; shift; date +%s.%N
case $(find --version 2>/dev/null) in
*GNU*) exec find . "$@" -printf '%s %i %C@ %p\\0';;
*) exec find . "$@" -print0;;
esac"""
_FETCH = 'cd "$1" && exec xargs -0 tar -cf -'


class Stamp(NamedTuple):
    """A write to a file changes this, and no user can set it back."""

    size: int
    inode: int
    changed_at: float


class TreeListing(NamedTuple):
    taken_at: float
    stamps: dict[str, Stamp | None]


Receiver = Callable[[str, int, Iterable[bytes]], None]
"""Takes a path, its mode, and its content or its target, in chunks."""


class Tree(Protocol):
    async def list(self) -> TreeListing: ...

    async def fetch(self, paths: Sequence[str], receive: Receiver) -> None:
        """Hands over those of the files that still exist, from another thread."""


class RemoteTree:
    """A workdir read with `find` and `tar`, as root where the machine has it."""

    def __init__(self, machine: Machine, ignore: Globs) -> None:
        self._machine = machine
        self._ignore = ignore

    async def list(self) -> TreeListing:
        workdir = self._machine.layout.workdir
        if workdir == "/" and "*" not in self._ignore.folder_names():
            raise SandboxError("the workdir is the whole file system; give the sandbox a workdir=")
        files = [*pruning(self._ignore.folder_names()), "(", "-type", "f", "-o", "-type", "l", ")"]
        output = await run_tool(self._machine, _LIST, workdir, *files, root=True)
        now, _, records = os.fsdecode(output).partition("\n")
        stamps: dict[str, Stamp | None] = {}
        for record in records.split("\0")[:-1]:
            numbers, _, path = record.partition("./")
            if not self._ignore.match(path):
                stamps[path] = _stamp(*numbers.split()) if numbers else None
        return TreeListing(float(now if now[-1:].isdigit() else 0), stamps)

    async def fetch(self, paths: Sequence[str], receive: Receiver) -> None:
        names = b"".join(os.fsencode(f"./{path}\0") for path in paths)
        with tempfile.TemporaryFile() as spool:

            def write(data: bytes) -> None:
                if spool.tell() > 2 * TRANSFER_LIMIT:
                    raise SandboxError(TOO_LARGE)
                spool.write(data)

            workdir = self._machine.layout.workdir
            await stream_tool(self._machine, write, _FETCH, workdir, stdin=names, root=True)
            spool.seek(0)
            await in_thread(_unpack, tarfile.TarFile(fileobj=spool, ignore_zeros=True), receive)


def _stamp(size: str, inode: str, changed_at: str) -> Stamp:
    return Stamp(int(size), int(inode), float(changed_at))


def _unpack(archive: tarfile.TarFile, receive: Receiver) -> None:
    for member in archive:
        path = member.name.removeprefix("./")
        original = archive.getmember(member.linkname) if member.islnk() else member
        if original.issym():
            receive(path, stat.S_IFLNK, [os.fsencode(original.linkname)])
        elif original.isreg() and (content := archive.extractfile(original)):
            receive(path, stat.S_IFREG | original.mode, read_chunks(content, original.size))


class HostTree:
    """A workdir that is a folder of this host, read by descriptor with no process inside."""

    def __init__(self, folder: Path, ignore: Globs) -> None:
        self._folder = folder
        self._ignore = ignore

    async def list(self) -> TreeListing:
        return await in_thread(self._list)

    async def fetch(self, paths: Sequence[str], receive: Receiver) -> None:
        await in_thread(self._fetch, set(paths), receive)

    def _list(self) -> TreeListing:
        listing = TreeListing(time.time(), {})
        for path, _, entry in self._files():
            with suppress(FileNotFoundError):
                found = entry.stat(follow_symlinks=False)
                if not self._ignore.match(path):
                    listing.stamps[path] = Stamp(found.st_size, found.st_ino, found.st_ctime)
        return listing

    def _fetch(self, paths: set[str], receive: Receiver) -> None:
        for path, folder, entry in self._files():
            with suppress(FileNotFoundError):
                if path in paths:
                    _hand_over(path, entry, folder, receive)

    def _files(self) -> Iterator[tuple[str, int, os.DirEntry[str]]]:
        return self._walk(str(self._folder), None, "")

    def _walk(
        self, name: str, parent: int | None, prefix: str
    ) -> Iterator[tuple[str, int, os.DirEntry[str]]]:
        try:
            folder = os.open(name, _NO_FOLLOW | os.O_DIRECTORY, dir_fd=parent)
        except FileNotFoundError:
            return
        try:
            for entry in tuple(os.scandir(folder)):
                path = prefix + entry.name
                if entry.is_symlink() or entry.is_file(follow_symlinks=False):
                    yield path, folder, entry
                elif entry.is_dir(follow_symlinks=False) and not self._ignore.covers(path):
                    yield from self._walk(entry.name, folder, f"{path}/")
        finally:
            os.close(folder)


def _hand_over(path: str, entry: os.DirEntry[str], folder: int, receive: Receiver) -> None:
    if entry.is_symlink():
        receive(path, stat.S_IFLNK, [os.fsencode(os.readlink(entry.name, dir_fd=folder))])
        return
    with os.fdopen(os.open(entry.name, _NO_FOLLOW, dir_fd=folder), "rb", 0) as file:
        found = os.fstat(file.fileno())
        if found.st_size > TRANSFER_LIMIT:
            raise SandboxError(TOO_LARGE)
        receive(path, found.st_mode, read_chunks(file, found.st_size))
