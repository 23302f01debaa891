"""What the agent may not touch: notices that it did, and undoes it."""

import posixpath
import stat
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from evalyard.sandboxes.diff.changes import Changes, Edit, edits_between
from evalyard.sandboxes.diff.checkpoints import Checkpoint
from evalyard.sandboxes.diff.restoring import restore
from evalyard.sandboxes.globs import Globs
from evalyard.sandboxes.grading.strays import Strays
from evalyard.sandboxes.sandbox import Sandbox, SetUpUpload
from evalyard.sandboxes.spool import chunks_of
from evalyard.sandboxes.uploads import Member


@dataclass
class Protection:
    globs: Globs
    expected: Checkpoint | None = None
    """`None` until the next send begins."""
    breaches: dict[str, str] = field(default_factory=dict)
    """What was done to each path."""

    def departures(self, now: Checkpoint) -> dict[str, Edit]:
        edits = {} if self.expected is None else edits_between(self.expected, now)
        return {path: edit for path, edit in edits.items() if self.globs.match(path)}


class Guard:
    def __init__(self, sandbox: Sandbox, changes: Changes) -> None:
        self.sandbox = sandbox
        self.changes = changes
        self.strays = Strays(sandbox)
        self.protections: list[Protection] = []
        self.trusted: Checkpoint | None = None
        """The workdir before the first send, with what the eval has uploaded since."""
        self._sending = False
        self._commands = 0
        sandbox.on_upload = self._trust

    @asynccontextmanager
    async def during_send(self) -> AsyncIterator[None]:
        self.sandbox.setting_up = False
        await self.enforce()
        async with self.strays.during_send(), self.changes.during_send():
            opening = self.changes.checkpoints.latest
            if self.trusted is None:
                self.trusted = dict(opening)
            for protection in self.protections:
                if protection.expected is None:
                    protection.expected = dict(opening)
            self._sending = True
            try:
                yield
            finally:
                self._sending = False
        await self.enforce()

    @asynccontextmanager
    async def during_command(self) -> AsyncIterator[None]:
        """The eval's command may change protected files, unless a stray could have done it."""
        if self._sending or not self._in_force():
            yield
            return
        await self.enforce()
        suspect = bool(await self.strays.find())
        self._commands += 1
        try:
            yield
        finally:
            self._commands -= 1
        if suspect or (now := await self.changes.checkpoint()) is None:
            return
        for protection in self.protections:
            if protection.expected is not None:
                protection.expected = dict(now)

    async def enforce(self) -> None:
        """Records and undoes each change to a protected file."""
        if self._commands or not self._in_force():
            return
        if (now := await self.changes.checkpoint()) is None:
            return
        for protection in self.protections:
            departures = protection.departures(now)
            protection.breaches |= {path: edit.kind for path, edit in departures.items()}
            expected = protection.expected or {}
            await restore(self.sandbox, expected, departures)

    def _in_force(self) -> bool:
        return any(protection.expected is not None for protection in self.protections)

    def _trust(self, members: Sequence[Member], target: str) -> None:
        if self._sending or self.trusted is None:
            return
        self.sandbox.set_up.append(SetUpUpload(members, target))
        states = [self.trusted, *(p.expected for p in self.protections if p.expected is not None)]
        for name, content, mode in members:
            path = posixpath.relpath(posixpath.join(target, name), self.sandbox.workdir)
            if not (
                stat.S_ISDIR(mode) or path.startswith("../") or self.changes.ignore.match(path)
            ):
                version = self.changes.checkpoints.store(mode, chunks_of(content))
                for state in states:
                    state[path] = version
