"""`t.sandbox`: the sandbox as a test uses it, with the assertions on what the agent changed."""

import json
import posixpath
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial, wraps
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar, Unpack

from evalyard.authoring.diff_view import Diff
from evalyard.authoring.files import FileRef
from evalyard.authoring.handle import Handle
from evalyard.authoring.locations import SourceLocation, here
from evalyard.authoring.recorder import Recorder
from evalyard.authoring.tampering import no_tampering, tests_passed, untouched
from evalyard.authoring.verify_request import VerifyRequest, read_hidden_files, read_request
from evalyard.model.errors import AuthoringError
from evalyard.runtime.threads import in_thread
from evalyard.sandboxes.commands import CommandOptions, CommandResult
from evalyard.sandboxes.diff.changes import Changes
from evalyard.sandboxes.globs import globs
from evalyard.sandboxes.grading.agents_work import AgentsWork
from evalyard.sandboxes.grading.guard import Guard, Protection
from evalyard.sandboxes.grading.hidden_tests import HiddenTests
from evalyard.sandboxes.grading.proof import weigh
from evalyard.sandboxes.sandbox import Sandbox, StrPath
from evalyard.sandboxes.tools import run_tool
from evalyard.scoring import arguments
from evalyard.scoring.activity import summarise_activity
from evalyard.scoring.display import plural
from evalyard.scoring.evidence import unviolated
from evalyard.scoring.grade import Grade
from evalyard.scoring.rules import none_of
from evalyard.scoring.transcript import Transcript

P = ParamSpec("P")
T = TypeVar("T")
Pending = Coroutine[Any, Any, T]


def _tracked(
    method: Callable[Concatenate[Sandbox, P], Pending[T]],
) -> Callable[Concatenate["SandboxView", P], Pending[T]]:
    """The sandbox's method, which errors the attempt unless it is awaited."""

    def call(view: "SandboxView", /, *args: P.args, **kwargs: P.kwargs) -> Pending[T]:
        return view._track(method.__name__, method(view._sandbox, *args, **kwargs))

    wraps(method)(call)
    return call


def _with_results(options: CommandOptions, path: str) -> CommandOptions:
    return {**options, "env": {"EVALYARD_RESULTS": path, **(options.get("env") or {})}}


class SandboxView:
    """`t.sandbox`: the attempt's files and commands, and assertions on what the agent changed.

    A relative path in the sandbox starts at the workdir.

    Attributes:
        workdir: The folder that the agent works in.
        sandbox_id: The backend's id for the sandbox.
        diff: What the agent has changed so far.
    """

    read_file = _tracked(Sandbox.read_file)
    download_file = _tracked(Sandbox.download_file)
    file_exists = _tracked(Sandbox.file_exists)
    write_files = _tracked(Sandbox.write_files)
    upload_files = _tracked(Sandbox.upload_files)
    upload_file = _tracked(Sandbox.upload_file)
    upload_directory = _tracked(Sandbox.upload_directory)
    read_source_files = _tracked(Sandbox.read_source_files)

    def __init__(
        self, sandbox: Sandbox, changes: Changes, recorder: Recorder, transcript: Transcript
    ) -> None:
        self.workdir = sandbox.workdir
        self.sandbox_id = sandbox.sandbox_id
        self.otlp_host = sandbox.otlp_host
        self.diff = Diff(changes, sandbox.workdir)
        self._sandbox = sandbox
        self._recorder = recorder
        self._transcript = transcript
        self._guard = Guard(sandbox, changes)
        self._results: str | None = None
        """The path of the activity summary, once that of the turns so far has been written."""

    def run_command(
        self, cmd: StrPath, args: Sequence[StrPath] = (), **options: Unpack[CommandOptions]
    ) -> Pending[CommandResult]:
        """Runs a program with no shell interpretation. Its exit code neither raises nor scores.

        Args:
            cmd: The program.
            args: Its arguments.
            **options: `env`, `cwd`, `timeout` and the other `CommandOptions`.
        """
        run = partial(self._sandbox.run_command, cmd, args)
        return self._track("run_command", self._run(run, options))

    def run_shell(self, script: str, **options: Unpack[CommandOptions]) -> Pending[CommandResult]:
        """Runs a bash script. Its exit code neither raises nor scores.

        Args:
            script: The script's text.
            **options: `env`, `cwd`, `timeout` and the other `CommandOptions`.
        """
        run = partial(self._sandbox.run_shell, script)
        return self._track("run_shell", self._run(run, options))

    def file(self, path: StrPath) -> FileRef:
        """A reference that `check` and judges read after the test, and `require` at once.

        Args:
            path: The file in the sandbox.
        """
        return FileRef(str(path), partial(self._sandbox.download_file, path))

    def file_changed(self, path: StrPath) -> Handle:
        """Asserts that the agent added or modified the file at `path`."""
        path = self.diff._inside(path, "file_changed")
        return self._on_diff("file_changed", partial(self.diff._has, path, "added", "modified"))

    def file_deleted(self, path: StrPath) -> Handle:
        """Asserts that the agent removed the file at `path`."""
        path = self.diff._inside(path, "file_deleted")
        return self._on_diff("file_deleted", partial(self.diff._has, path, "deleted"))

    def not_in_diff(self, pattern: arguments.Needle) -> Handle:
        """Asserts that some text is in no changed path and no added line.

        Args:
            pattern: A string, or a compiled pattern to search for.
        """
        needle = arguments.needle(pattern, "not_in_diff")

        def rule() -> Grade:
            scope = self._transcript.scope()
            return self.diff._lacks(needle) if scope.turns else unviolated(scope)

        return self._on_diff("not_in_diff", rule)

    def no_failed_shell_commands(self) -> Handle:
        """None of the agent's `shell` calls failed."""

        def rule() -> Grade:
            scope = self._transcript.scope()
            failed = [
                c for c in scope.calls if c.status == "failed" and "shell" in (c.tool, c.name)
            ]
            return none_of(scope, failed, f"{plural(len(failed), 'shell command')} failed")

        return self._recorder.defer("no_failed_shell_commands", rule)

    def protect(self, *patterns: str) -> Handle:
        """From the next send on, the agent may not change, add or delete a file that matches.

        What it did to them is undone before the next command.

        Args:
            *patterns: Globs, written as in `.gitignore`.
        """
        wanted = []
        for pattern in arguments.texts(patterns, "protect", "globs"):
            inside = self.diff._inside(pattern, "protect", or_folder=True)
            wanted.append(f"/{inside}" if posixpath.isabs(pattern) else pattern)
        self._guard.protections.append(protection := Protection(globs(*wanted)))
        return self._recorder.defer("protect", partial(untouched, self._guard, protection))

    def verify(
        self,
        tests_dir: StrPath | Mapping[str, str | bytes],
        command: str | Sequence[str],
        *,
        report: StrPath | Literal[False] | None = None,
        must_pass: Sequence[str] | None = None,
        must_fail: Sequence[str] = (),
        fresh: bool = False,
        keep_running: bool = False,
        allow: Sequence[str] = (),
        **options: Unpack[CommandOptions],
    ) -> Pending[CommandResult]:
        """Runs hidden tests, and records the gates `no_tampering` and `verify`.

        Args:
            tests_dir: A folder beside the eval, or a mapping of paths in the workdir to content.
            command: A bash script or an argument vector.
            report: Where a runner other than pytest or unittest writes JUnit or TAP: a path, a
                glob, or "-" for stdout. False takes the exit code on trust.
            must_pass: The only tests that have to pass. By default all the hidden ones do.
            must_fail: Tests that you planted in the hidden files, and that no code can pass.
            fresh: Grades the agent's diff in a new sandbox.
            keep_running: Spares the processes that the agent left, such as a server.
            allow: Globs of hooks, such as `conftest.py`, that the agent is meant to write.
            options: As for `run_shell`.
        """
        request = read_request(
            command, report, must_pass, must_fail, fresh, keep_running, allow, options
        )
        return self._track("verify", self._verify(tests_dir, request, here()))

    async def _verify(
        self,
        tests_dir: StrPath | Mapping[str, str | bytes],
        request: VerifyRequest,
        place: SourceLocation,
    ) -> CommandResult:
        folder, members = await read_hidden_files(self._sandbox, tests_dir)
        if not members:
            raise AuthoringError(f"{place}: verify found no tests in {tests_dir}.")
        guard, options = self._guard, request.options
        hidden = HiddenTests(members, request.text, request.report, options.get("cwd"))
        work = AgentsWork(guard, hidden.files, folder, globs(*request.allow))
        if not request.keep_running:
            await work.end_processes()
        await work.tidy()
        if request.fresh:
            async with work.in_new_sandbox() as fresh:
                options = _with_results(options, await self._write_results(fresh))
                start = partial(request.start, fresh)
                run = await hidden.run(fresh, partial(self._logged, start, options))
        else:
            self._results = None  # A process of the agent's may have rewritten it.
            start = partial(self._run, partial(request.start, self._sandbox), options)
            run = await hidden.run(self._sandbox, start)
        tests, signs = await in_thread(weigh, run, request.must_pass, request.must_fail, work.wrote)
        passed = partial(tests_passed, run, tests, work, request.report is not False)
        self._recorder.record("no_tampering", lambda: no_tampering(guard, work, signs), place=place)
        self._recorder.record("verify", passed, place=place)
        return run.result

    @asynccontextmanager
    async def during_send(self) -> AsyncIterator[None]:
        """Brackets each send. It is for Evalyard's own use."""
        try:
            async with self._guard.during_send():
                yield
        finally:
            self._results = None

    async def _run(
        self, run: Callable[..., Pending[CommandResult]], options: CommandOptions
    ) -> CommandResult:
        self._results = self._results or await self._write_results(self._sandbox)
        options = _with_results(options, self._results)
        async with self._guard.during_command():
            return await self._logged(run, options)

    async def _logged(
        self, run: Callable[..., Pending[CommandResult]], options: CommandOptions
    ) -> CommandResult:
        with self._recorder.commands.listening():
            return await run(**options)

    async def _write_results(self, sandbox: Sandbox) -> str:
        path = sandbox.temporary(".json")
        results = json.dumps({"o11y": summarise_activity(self._transcript.scope())})
        await run_tool(sandbox.machine, 'exec cat >"$1"', path, stdin=results.encode())
        return path

    def _on_diff(self, name: str, rule: Callable[[], Grade]) -> Handle:
        return self._recorder.defer(name, partial(self.diff._graded, rule))

    def _track(self, name: str, work: Pending[T]) -> Pending[T]:
        return self._recorder.track(f"t.sandbox.{name}", work)
