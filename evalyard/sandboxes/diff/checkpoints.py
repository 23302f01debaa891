"""Checkpoints of a workdir. They are kept on the host, where no agent can reach them."""

import stat
import tarfile
from collections.abc import Iterable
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
from evalyard.sandboxes.spool import Blob, Spool
from evalyard.sandboxes.tools import TRANSFER_LIMIT, ToolError


class Version(NamedTuple):
    """A file's state. As in git, its mode is a symlink's, an executable's or a plain file's."""

    mode: int
    content: Blob


Checkpoint = dict[str, Version]


def content_of(version: Version | None) -> bytes:
    """A file that is not there is empty."""
    return version.content[:] if version else b""


class Checkpoints:
    """Each checkpoint fetches only the files that may have changed since the one before."""

    def __init__(self, sandbox: Sandbox, ignore: Globs) -> None:
        folder = sandbox.machine.layout.host_workdir
        self._tree: Tree = (
            HostTree(folder, ignore) if folder else RemoteTree(sandbox.machine, ignore)
        )
        self._spool = Spool()
        self._listing = TreeListing(0, {})
        self.latest: Checkpoint = {}

    async def take(self) -> Checkpoint:
        """Raises `SandboxError` if some file could not be seen."""
        for _ in range(3):
            # A background process may remove or change a file between listing and reading.
            with suppress(ToolError):
                return await self._take()
        return await self._take()

    async def _take(self) -> Checkpoint:
        try:
            listing = await self._tree.list()
            size = sum(stamp.size for stamp in listing.stamps.values() if stamp)
            if size > TRANSFER_LIMIT or len(listing.stamps) > FILE_LIMIT:
                raise SandboxError(TOO_LARGE)
            checkpoint = {path: self.latest[path] for path in self._untouched(listing)}

            def receive(path: str, mode: int, chunks: Iterable[bytes]) -> None:
                checkpoint[path] = self.store(mode, chunks)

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

    def store(self, mode: int, chunks: Iterable[bytes]) -> Version:
        content = self._spool.add(chunks)
        if stat.S_ISLNK(mode):
            return Version(stat.S_IFLNK, content)
        return Version(stat.S_IFREG | (0o755 if mode & stat.S_IXUSR else 0o644), content)


def _tick(changed_at: float) -> float:
    """Two writes this close together may get the same time from the file system's clock."""
    return 2 if changed_at.is_integer() else 0.02
