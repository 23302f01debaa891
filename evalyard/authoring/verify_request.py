"""The arguments of `t.sandbox.verify`, checked."""

import os
import posixpath
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Unpack

from evalyard.model.errors import AuthoringError, did_you_mean
from evalyard.sandboxes.commands import CommandOptions, CommandResult
from evalyard.sandboxes.sandbox import Sandbox, StrPath
from evalyard.sandboxes.uploads import Member, members_of
from evalyard.scoring import arguments


@dataclass(frozen=True)
class VerifyRequest:
    """One call of `verify`, whose docstring says what each field means."""

    command: str | Sequence[str]
    report: str | Literal[False] | None
    must_pass: Sequence[str] | None
    must_fail: Sequence[str]
    fresh: bool
    keep_running: bool
    allow: Sequence[str]
    options: CommandOptions

    @property
    def text(self) -> str:
        return self.command if isinstance(self.command, str) else shlex.join(self.command)

    async def start(self, sandbox: Sandbox, **options: Unpack[CommandOptions]) -> CommandResult:
        if isinstance(self.command, str):
            return await sandbox.run_shell(self.command, **options)
        return await sandbox.run_command(self.command[0], self.command[1:], **options)


def read_request(
    command: Any,
    report: Any,
    must_pass: Any,
    must_fail: Any,
    fresh: Any,
    keep_running: Any,
    allow: Any,
    options: CommandOptions,
) -> VerifyRequest:
    """Raises `AuthoringError` for an argument that cannot be meant."""
    known = {*VerifyRequest.__dataclass_fields__, *CommandOptions.__optional_keys__}
    for name in options.keys() - CommandOptions.__optional_keys__:
        raise AuthoringError(f"verify has no option {name!r}.{did_you_mean(name, known)}")
    if isinstance(command, str):
        command = arguments.text(command, "verify", "a command")
    else:
        command = arguments.texts(command, "verify", "words, or a script")
    if report is not None and report is not False:
        path = os.fspath(report) if isinstance(report, os.PathLike) else report
        report = arguments.text(path, "verify(report=)", "the path of a JUnit or TAP report")
    if must_pass is not None:
        must_pass = arguments.texts(must_pass, "verify(must_pass=)", "names of tests")
    must_fail = arguments.texts(must_fail, "verify(must_fail=)", "names") if must_fail else ()
    allow = arguments.texts(allow, "verify(allow=)", "globs") if allow else ()
    if not isinstance(fresh, bool) or not isinstance(keep_running, bool):
        raise AuthoringError("verify: fresh= and keep_running= are True or False.")
    if fresh and keep_running:
        raise AuthoringError(
            "verify: nothing that the agent left is running in a fresh sandbox. "
            "Give fresh=True or keep_running=True, not both."
        )
    if report is False and (must_pass or must_fail):
        raise AuthoringError("verify: with report=False, no test's result is known by name.")
    return VerifyRequest(command, report, must_pass, must_fail, fresh, keep_running, allow, options)


async def read_hidden_files(
    sandbox: Sandbox, tests: StrPath | Mapping[str, str | bytes]
) -> tuple[str | None, list[Member]]:
    """The name of their folder, if any, and the files by their paths in the workdir."""
    if isinstance(tests, Mapping):
        return None, members_of(tests)
    name = posixpath.basename(posixpath.normpath(sandbox.base / tests))
    members = await sandbox.read_local(tests, ignore=["__pycache__/"])
    return name, [member._replace(path=f"{name}/{member.path}") for member in members]
