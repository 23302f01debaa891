"""The diff: the net effect of what changed in the workdir during sends."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import Literal, NamedTuple

from evalyard.model.errors import SandboxError
from evalyard.model.evidence import FileChange
from evalyard.runtime.threads import in_thread
from evalyard.sandboxes.diff import patches
from evalyard.sandboxes.diff.checkpoints import Checkpoint, Checkpoints, Version, content_of
from evalyard.sandboxes.globs import DEFAULT_IGNORE, globs
from evalyard.sandboxes.sandbox import Sandbox


class Edit(NamedTuple):
    """`None` stands for no file."""

    old: Version | None
    new: Version | None

    @property
    def kind(self) -> Literal["added", "modified", "deleted"]:
        return "deleted" if not self.new else "modified" if self.old else "added"


def edits_between(before: Checkpoint, after: Checkpoint) -> dict[str, Edit]:
    paths = {path for path, _ in before.items() ^ after.items()}
    return {path: Edit(before.get(path), after.get(path)) for path in sorted(paths)}


class Changes:
    """`ignore` replaces the default exclusions. `.git` is left out in any case."""

    def __init__(self, sandbox: Sandbox, ignore: Sequence[str] | None = None) -> None:
        self.ignore = globs(*(DEFAULT_IGNORE if ignore is None else ignore), ".git")
        self.checkpoints = Checkpoints(sandbox, self.ignore)
        self.problem: str | None = None
        """Why there is no diff."""
        if sandbox.workdir == "/" and ignore is None:
            self.problem = "No diff was taken, because the workdir is the whole file system."
        self._opened: Checkpoint | None = None
        self._edits: dict[str, list[Edit]] = {}
        """A path has several where the eval changed it between two sends that also did."""
        self._files: tuple[FileChange, ...] | None = None

    @asynccontextmanager
    async def during_send(self) -> AsyncIterator[None]:
        """After a cancellation, the closing checkpoint is left to `finalise`."""
        await self._close_send()
        self._opened = await self.checkpoint()
        try:
            yield
        except Exception:
            await self._close_send()
            raise
        await self._close_send()

    async def finalise(self) -> None:
        await self._close_send()
        if self._edits and self._files is None:
            await in_thread(self.files)  # Comparing large files takes a while.

    async def checkpoint(self) -> Checkpoint | None:
        """The workdir as it is now, or `None` once capture has failed."""
        try:
            return None if self.problem else await self.checkpoints.take()
        except SandboxError as error:
            self.problem = f"The diff could not be captured: {error}"
            return None

    def files(self) -> tuple[FileChange, ...] | None:
        """`None` when capture failed, or a send's closing checkpoint is missing."""
        if self.problem or self._opened is not None:
            return None
        if self._files is None:
            self._files = tuple(
                FileChange(path=path, change=edit.kind, patch=self.patch(path))
                for path, edit in self.net().items()
            )
        return self._files

    def net(self) -> dict[str, Edit]:
        """Each changed path, from before the first send that touched it to after the last."""
        return {
            path: Edit(edits[0].old, edits[-1].new)
            for path, edits in sorted(self._edits.items())
            if edits and (edits[0].old or edits[-1].new)
        }

    def patch(self, path: str) -> str | None:
        """`None` for a binary file and for one over 1 MiB."""
        versions = [version for edit in self._edits[path] for version in edit if version]
        if any(len(version.content) > patches.PATCH_LIMIT for version in versions):
            return None  # Without reading it.
        contents = list(self._contents(path))
        if not all(patches.is_storable(content) for pair in contents for content in pair):
            return None
        header = patches.header(path, self._edits[path][0].old, self._edits[path][-1].new)
        return header + "".join(patches.hunks(*pair) for pair in contents)

    def added_text(self, path: str) -> str:
        return "".join(patches.added_text(*pair) for pair in self._contents(path))

    def _contents(self, path: str) -> Iterator[tuple[bytes, bytes]]:
        for old, new in self._edits[path]:
            yield content_of(old), content_of(new)

    async def _close_send(self) -> None:
        if (before := self._opened) is None:
            return
        after = await self.checkpoint()
        self._opened = self._files = None
        for path, edit in edits_between(before, before if after is None else after).items():
            edits = self._edits.setdefault(path, [])
            if edits and edits[-1].new == edit.old:
                edit = Edit(edits.pop().old, edit.new)
            if edit.old != edit.new:
                edits.append(edit)
