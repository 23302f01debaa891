"""`t.sandbox.diff`, and how the assertions on the diff are graded."""

import posixpath
from collections.abc import Callable
from typing import NoReturn

from evalyard.model.errors import AuthoringError, SandboxError
from evalyard.runtime.secrets import clip
from evalyard.sandboxes.diff.changes import Changes
from evalyard.sandboxes.sandbox import StrPath
from evalyard.scoring import arguments
from evalyard.scoring.arguments import Needle
from evalyard.scoring.display import show
from evalyard.scoring.grade import PASSED, Grade
from evalyard.scoring.text_search import found


class Diff:
    """What the agent has changed, as of the last finished send.

    Where capture failed each method raises, since the diff is not known to be empty.
    """

    def __init__(self, changes: Changes, workdir: str) -> None:
        self._changes = changes
        self._workdir = workdir

    def get(self, path: StrPath) -> str | None:
        """The unified patch of the file at `path`, or `None` when it is unchanged."""
        path = self._inside(path, "diff.get")
        if (edit := self._captured().net().get(path)) is None:
            return None
        return self._changes.patch(path) or f"{path} was {edit.kind}. It is binary or over 1 MiB.\n"

    def content(self, path: StrPath) -> str | None:
        """The new text of the file at `path`, or `None` when it is unchanged or deleted."""
        edit = self._captured().net().get(self._inside(path, "diff.content"))
        if edit is None or edit.new is None:
            return None
        return edit.new.content[:].decode(errors="replace")

    def is_empty(self) -> bool:
        """Whether the agent has changed no file."""
        return not self._captured().net()

    def matches(self, pattern: Needle) -> bool:
        """Whether `pattern`, a string or a compiled one, is in a changed path or an added line."""
        return self._search(arguments.needle(pattern, "diff.matches")) is not None

    def __bool__(self) -> NoReturn:
        raise AuthoringError("t.sandbox.diff has no truth value. Use its is_empty().")

    def _captured(self) -> Changes:
        if self._changes.problem:
            raise SandboxError(self._changes.problem)
        return self._changes

    def _inside(self, path: StrPath, caller: str, *, or_folder: bool = False) -> str:
        """The path as the diff spells it."""
        relative = posixpath.relpath(posixpath.join(self._workdir, path), self._workdir)
        if relative.partition("/")[0] in (".", ".."):
            arguments.refuse(caller, f"a path inside the workdir, {self._workdir}", str(path))
        ignore = self._changes.ignore
        if ignore.match(relative) or (or_folder and ignore.covers(relative)):
            raise AuthoringError(
                f"{caller}: the diff leaves out {relative}. "
                "To have it seen, give define_eval a diff_ignore= without it."
            )
        return relative

    def _search(self, needle: Needle) -> tuple[str, str] | None:
        """The first path that has it, and the line if it is on one."""
        for path in self._captured().net():
            if found(needle, path):
                return path, ""
            text = self._changes.added_text(path)
            line = next((line for line in text.splitlines() if found(needle, line)), None)
            if line is not None or (text and found(needle, text)):
                return path, line or ""
        return None

    def _graded(self, rule: Callable[[], Grade]) -> Grade:
        return Grade(None, self._changes.problem) if self._changes.problem else rule()

    def _has(self, path: str, *kinds: str) -> Grade:
        edits = self._changes.net()
        kind = edits[path].kind if path in edits else "not changed"
        if kind in kinds:
            return PASSED
        listed = "\n".join(f"{edit.kind} {name}" for name, edit in edits.items())
        others = f"the diff has {clip(', '.join(edits), 300)}" if edits else "the diff is empty"
        return Grade(0.0, f"{path} was {kind}; {others}", listed)

    def _lacks(self, needle: Needle) -> Grade:
        if (hit := self._search(needle)) is None:
            return PASSED
        path, line = hit
        where = f"{path}: {show(line.strip())}" if line else path
        return Grade(0.0, f"{show(needle)} is in the diff, at {where}", line)
