"""Checkpoints of a workdir. They are kept on the host, where no agent can reach them."""

import hashlib
import os
import stat
import tarfile
import tempfile
import weakref
from contextlib import suppress
from typing import NamedTuple

from evalyard.model.errors import SandboxError
from evalyard.sandboxes.diff.trees import (
    FILE_LIMIT,
    TOO_LARGE,
    HostTree,
    RemoteTree,
    Tree,
    TreeListing,
)
from evalyard.sandboxes.globs import Globs
from evalyard.sandboxes.sandbox import Sandbox
from evalyard.sandboxes.tools import TRANSFER_LIMIT, ToolError


class Version(NamedTuple):
    """A file's state. As in git, its mode is a symlink's, an executable's or a plain file's."""

    mode: int
    digest: bytes


Checkpoint = dict[str, Version]


class Checkpoints:
    """Each checkpoint fetches only the files that may have changed since the one before."""

    def __init__(self, sandbox: Sandbox, ignore: Globs) -> None:
        folder = sandbox.machine.layout.host_workdir
        self._tree: Tree = (
            HostTree(folder, ignore) if folder else RemoteTree(sandbox.machine, ignore)
        )
        # It has no name, so not even `kill -9` leaves it behind.
        self._spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._spool.close)
        self._places: dict[bytes, tuple[int, int]] = {}
        self._listing = TreeListing(0, {})
        self.latest: Checkpoint = {}

    async def take(self) -> Checkpoint:
        """Raises `SandboxError` if some file could not be seen."""
        for _ in range(3):
            # A background process may remove or change a file between listing and reading.
            with suppress(ToolError):
                return await self._take()
        return await self._take()

    def content(self, version: Version | None) -> bytes:
        return os.pread(self._spool.fileno(), *self._places[version.digest]) if version else b""

    async def _take(self) -> Checkpoint:
        try:
            listing = await self._tree.list()
            size = sum(stamp.size for stamp in listing.stamps.values() if stamp)
            if size > TRANSFER_LIMIT or len(listing.stamps) > FILE_LIMIT:
                raise SandboxError(TOO_LARGE)
            checkpoint = {path: self.latest[path] for path in self._untouched(listing)}

            def receive(path: str, mode: int, content: bytes) -> None:
                checkpoint[path] = self.store(mode, content)

            if wanted := [path for path in listing.stamps if path not in checkpoint]:
                await self._tree.fetch(wanted, receive)
        except (OSError, RecursionError, tarfile.TarError) as error:
            raise SandboxError(str(error)) from error
        self._listing, self.latest = listing, checkpoint
        return checkpoint

    def _untouched(self, listing: TreeListing) -> list[str]:
        before = self._listing
        return [
            path
            for path, stamp in listing.stamps.items()
            if stamp and stamp == before.stamps.get(path) and path in self.latest
            if before.taken_at - stamp.changed_at > _tick(stamp.changed_at)
        ]

    def store(self, mode: int, content: bytes) -> Version:
        digest = hashlib.sha256(content).digest()
        if digest not in self._places:
            place = len(content), self._spool.tell()
            if self._spool.write(content) != len(content):
                raise SandboxError("the disk that holds the temporary folder is full")
            self._places[digest] = place
        if stat.S_ISLNK(mode):
            return Version(stat.S_IFLNK, digest)
        return Version(stat.S_IFREG | (0o755 if mode & stat.S_IXUSR else 0o644), digest)


def _tick(changed_at: float) -> float:
    """Two writes this close together may get the same time from the file system's clock."""
    return 2 if changed_at.is_integer() else 0.02
