"""What an agent left in its sandbox, made ready for grading there or in a new one."""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cached_property

from evalyard.model.errors import SandboxError
from evalyard.runtime.secrets import clip
from evalyard.sandboxes.diff.changes import Edit, edits_between
from evalyard.sandboxes.diff.checkpoints import Checkpoint, Checkpoints, content_of
from evalyard.sandboxes.diff.restoring import restore
from evalyard.sandboxes.globs import Globs, globs
from evalyard.sandboxes.grading.guard import Guard
from evalyard.sandboxes.grading.hidden_tests import sweep
from evalyard.sandboxes.grading.names import file_of, own_name
from evalyard.sandboxes.sandbox import Sandbox, SetUpUpload

# They are loaded for tests and not for users, so a fix that lives in them is no fix.
_HOOKS = ("conftest.py", "sitecustomize.py", "usercustomize.py")


class AgentsWork:
    """For one call of `verify`. `hidden` are the hidden files, and `folder` is theirs, if any."""

    def __init__(
        self, guard: Guard, hidden: Mapping[str, bytes], folder: str | None, allowed: Globs
    ) -> None:
        self.ended: list[str] = []
        """The command lines of what the agent had left running."""
        self.undone: list[str] = []
        """The hooks that the agent had changed, and that were put back."""
        self._guard = guard
        self._hidden = hidden
        self._folder = folder
        self._allowed = allowed
        self._edits: dict[str, Edit] = {}

    async def end_processes(self) -> None:
        if strays := await self._guard.strays.find():
            # The shell that carries a command says nothing that its children do not.
            named = [one for one in strays if not one.command.startswith("/bin/sh -c trap")]
            self.ended = list(dict.fromkeys(clip(one.command, 200) for one in named or strays))
            await self._guard.strays.end()

    async def tidy(self) -> None:
        """Undoes its changes to protected files, to hooks, and in the hidden tests' folder."""
        guard = self._guard
        await guard.enforce()
        now = await guard.changes.checkpoint()
        if now is not None and guard.trusted is not None:
            self._edits = edits_between(guard.trusted, now)
        hooks = filter(globs(*_HOOKS).match, self._edits)
        self.undone = [path for path in hooks if not self._allowed.match(path)]
        beside = [path for path in self._edits if path.partition("/")[0] == self._folder]
        await restore(guard.sandbox, guard.trusted or {}, self.undone + beside)
        self.undone += await sweep(guard.sandbox, self._allowed.match)

    @asynccontextmanager
    async def in_new_sandbox(self) -> AsyncIterator[Sandbox]:
        """A sandbox that is set up as the agent's was, and then given the diff."""
        guard = self._guard
        wanted: Checkpoint | None = await guard.changes.checkpoint()
        if wanted is None:
            raise SandboxError(f"verify(fresh=True) needs the diff. {guard.changes.problem}")
        fresh = await guard.sandbox.another()
        try:
            await _repeat_set_up(guard.sandbox, fresh)
            present = await Checkpoints(fresh, guard.changes.ignore).take()
            await restore(fresh, wanted, edits_between(present, wanted))
            await sweep(fresh, lambda path: True)
            yield fresh
        finally:
            await fresh.stop()

    def wrote(self, test: str) -> bool:
        """Whether the test is one that the agent added."""
        name, file = own_name(test), file_of(test)
        if file is None:  # A report may not say where a test is, so its title is looked for.
            spelt = name.encode(errors="replace")
            old, new = self._changed_text
            in_hidden = any(spelt in source for source in self._hidden.values())
            return bool(name) and spelt in new and spelt not in old and not in_hidden
        if file in self._hidden or file not in self._edits:
            return False
        if (before := self._edits[file].old) is None:
            return True
        defined = rf"\bdef {re.escape(name)}\b".encode(errors="replace")
        return name != file and not re.search(defined, content_of(before))

    @cached_property
    def _changed_text(self) -> tuple[bytes, bytes]:
        """The files that the agent changed, as they were and as they are."""
        before = b"\0".join(content_of(edit.old) for edit in self._edits.values())
        return before, b"\0".join(content_of(edit.new) for edit in self._edits.values())


async def _repeat_set_up(old: Sandbox, new: Sandbox) -> None:
    def moved(text: str) -> str:
        """A sandbox that is a plain folder has paths of its own."""
        return text.replace(old.workdir, new.workdir).replace(old.home, new.home)

    for step in old.set_up:
        if isinstance(step, SetUpUpload):
            await new.upload_members(step.members, moved(step.target))
            continue
        options = step.options.copy()
        options.update({"cwd": moved(old.resolve(options.get("cwd"))), "on_output": None})
        program, *args = map(moved, step.argv)
        result = await new.run_command(program, args, **options)
        if result.exit_code and not step.exit_code:
            raise SandboxError(
                f"verify(fresh=True) repeated `{clip(result.command, 200)}` in a new sandbox, "
                f"where it exited with code {result.exit_code}: {clip(result.stderr, 500)}"
            )
