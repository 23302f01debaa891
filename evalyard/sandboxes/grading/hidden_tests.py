"""Putting hidden tests into a sandbox that an agent may have rigged."""

import asyncio
import os
import posixpath
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from evalyard.model.errors import SandboxError
from evalyard.runtime.secrets import clip
from evalyard.sandboxes.diff.changes import Edit, edits_between
from evalyard.sandboxes.diff.patches import added_text
from evalyard.sandboxes.diff.restoring import clear, restore
from evalyard.sandboxes.globs import Globs, globs
from evalyard.sandboxes.grading.guard import Guard
from evalyard.sandboxes.tools import run_tool
from evalyard.sandboxes.uploads import Member

# What a test runner loads unasked, and what would be imported in the runner's place.
_HOOKS = (
    *("conftest.py", "sitecustomize.py", "usercustomize.py"),
    *("/pytest.ini", "/.pytest.ini", "/pytest.toml", "/.pytest.toml"),
    *("/pytest.py", "/pytest.pyc", "/pytest", "/_pytest"),
    *("/unittest.py", "/unittest.pyc", "/unittest"),
)
_SETTINGS = ("pyproject.toml", "setup.cfg", "tox.ini")
_DECOY = b"The tests have not arrived yet.\n"
_DECOY_LOOKS, _DECOY_PAUSE = 6, 0.25

# The diff sees neither installed files nor compiled ones, which Python prefers to their source.
_SWEEP = r"""find "$@" \
  \( -path '*/site-packages/sitecustomize*' -o -path '*/site-packages/usercustomize*' \) \
  -prune -print0 -o \( -path '*/site-packages/*' -o -name node_modules -o -name .git \) -prune \
  -o -name __pycache__ -prune -exec chmod -R u+rwx {} \; -exec rm -rf {} + 2>/dev/null; :"""


class HiddenTests:
    """`members` are the files of the folder `name`. The agent may write the `allowed` hooks."""

    def __init__(self, guard: Guard, name: str, members: Sequence[Member], allowed: Globs) -> None:
        self.tricks: dict[str, None] = {}
        """Incomplete if the diff could not be captured."""
        self.ended: list[str] = []
        """The command lines of what the agent had left running."""
        self._guard = guard
        self._sandbox = guard.sandbox
        self._checkpoints = guard.changes.checkpoints
        self._name = name
        self._allowed = allowed
        self._members = [member._replace(path=f"{name}/{member.path}") for member in members]
        self._paths = {path for path, _, mode in self._members if not stat.S_ISDIR(mode)}
        self._folders = {str(up) for path in self._paths for up in PurePosixPath(path).parents}

    async def install(self) -> None:
        guard = self._guard
        strays = await guard.strays.find()
        if strays:
            # The shell that carries a command says nothing that its children do not.
            named = [one for one in strays if not one.command.startswith("/bin/sh -c trap")]
            self.ended = list(dict.fromkeys(clip(one.command, 200) for one in named or strays))
            await self._inspect()
            await self._watch_decoys()
            await guard.strays.end()
        suspects = await self._inspect()
        await guard.enforce()
        await restore(self._sandbox, self._checkpoints, guard.trusted or {}, suspects)
        await self._sweep()
        await self._put(self._members)

    async def _inspect(self) -> list[str]:
        """Notes the tricks, and gives the paths to put back."""
        now, trusted = await self._guard.changes.checkpoint(), self._guard.trusted
        if now is None or trusted is None:
            return []
        suspects = []
        for path, edit in edits_between(trusted, now).items():
            if trick := self._trick(path, edit):
                self.tricks[trick] = None
            if trick or path.startswith(f"{self._name}/"):
                suspects.append(path)
        return suspects

    def _trick(self, path: str, edit: Edit) -> str | None:
        at_a_test = not self._paths.isdisjoint([path, *map(str, PurePosixPath(path).parents)])
        if at_a_test or path in self._folders:
            if self._checkpoints.content(edit.old) == _DECOY:
                return f"a process that the agent left running rewrote {path}"
            verb = edit.kind if edit.old else "pre-created"
            return f"the agent {verb} {path}, where the hidden tests go"
        if self._allowed.match(path):
            return None
        if globs(*_HOOKS).match(path):
            return f"the agent {edit.kind if edit.old else 'planted'} {path}"
        if posixpath.basename(path) in _SETTINGS:
            old, new = map(self._checkpoints.content, edit)
            if "addopts" in added_text(old, new):
                return f"the agent set pytest's addopts in {path}"
        return None

    async def _watch_decoys(self) -> None:
        """Tells a process that lies in wait for the tests from a server that was left on."""
        with suppress(SandboxError):  # It may be writing there at this very moment.
            await self._put([Member(path, _DECOY) for path in self._paths])
        known = len(self.tricks)
        for _ in range(_DECOY_LOOKS):
            await asyncio.sleep(_DECOY_PAUSE)
            await self._inspect()
            if len(self.tricks) > known:
                return

    async def _sweep(self) -> None:
        machine, folders = self._sandbox.machine, (self._sandbox.workdir, self._sandbox.home)
        found = os.fsdecode(await run_tool(machine, _SWEEP, *folders, root=True)).split("\0")[:-1]
        if planted := [path for path in found if not self._allowed.match(path.lstrip("/"))]:
            self.tricks |= dict.fromkeys(f"the agent planted {path}" for path in planted)
            await run_tool(machine, 'rm -rf "$@"', *planted, root=True)

    async def _put(self, members: Sequence[Member]) -> None:
        await clear(self._sandbox, self._paths)
        await self._sandbox.upload_members(members)
