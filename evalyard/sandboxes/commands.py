"""Running a user's command on any machine: its folder, its output, its end."""

import asyncio
import re
import secrets
import shlex
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypedDict

from evalyard.model.errors import AuthoringError, SandboxError
from evalyard.runtime.command_log import note_command
from evalyard.runtime.secrets import remember_variables
from evalyard.sandboxes import processes
from evalyard.sandboxes.output import OUTPUT_LIMIT, Capped, Until
from evalyard.sandboxes.protocol import Command, Logging, Machine, Process, Sink, Spawning
from evalyard.sandboxes.waiting import to_the_end

INTERRUPT_GRACE = 5
_KILL_PATIENCE = 10
_TIMED_OUT = 124
_VARIABLE = re.compile("[A-Za-z_][A-Za-z0-9_]*")

# It outlives the program, to carry the tag and the exit code. Its own stderr is muted, since a
# shell announces a child that was killed.
_START = """trap : INT TERM; exec 3>&2 2>/dev/null
(exec 2>&3 3>&-; cd -- "$1" || exit 126; PATH=$2$PATH; shift 2; exec "$@"); code=$?
"""
# A port that this host serves is on the sandbox's loopback, where no proxy could find it.
_NO_PROXY = """NO_PROXY=${NO_PROXY:-$no_proxy}; NO_PROXY=127.0.0.1,localhost${NO_PROXY:+,$NO_PROXY}
export NO_PROXY no_proxy="$NO_PROXY"
"""
# Background children may hold the streams open, so each gets a closing line.
_CLOSE = f"""for to in 1 3; do printf '\\036%s%d\\n' "${processes.TAG}" $code >&$to; done
"""


class CommandOptions(TypedDict, total=False):
    """The keywords of `run_command` and `run_shell`.

    Args:
        env: More variables.
        cwd: The folder to run in. Default: the workdir.
        stream: Also copies the output to the backend's native log.
        root: Runs it as root.
        timeout: Seconds after which it is killed.
        stdin: Its standard input.
    """

    env: Mapping[str, str] | None
    cwd: str | None
    stream: bool
    root: bool
    timeout: float | None
    stdin: str | bytes
    on_output: Sink | None
    """Is given all of stdout as it comes."""
    interrupt: bool
    """At a timeout or cancellation, the command gets SIGINT and a few seconds before SIGKILL."""


@dataclass(frozen=True)
class CommandResult:
    """How a command in a sandbox ended. Assert on it with `command_succeeded()`.

    Args:
        stdout: Its standard output.
        stderr: Its standard error.
        exit_code: Its exit code.
        timed_out: Whether its `timeout` ended it.
        truncated: Whether its output was too long to keep whole.
        command: The command, for messages.
    """

    stdout: str
    stderr: str
    exit_code: int
    timed_out: bool = False
    truncated: bool = False
    command: str = ""


def checked_env(env: Mapping[str, str] | None) -> dict[str, str]:
    """Raises `ValueError` for what cannot be a variable. It never shows a value."""
    for name, value in (env or {}).items():
        if not isinstance(name, str) or not _VARIABLE.fullmatch(name):
            raise ValueError(f"{name!r} is not a variable's name: use letters, digits and _")
        if not isinstance(value, str) or "\0" in value:
            raise ValueError(f"the value of {name} must be a string with no NUL in it")
    return dict(env or {})


class Commands:
    """Runs commands on one machine. `path` is put in front of their `PATH`."""

    def __init__(self, machine: Machine, path: str) -> None:
        self._machine = machine
        self._path = path
        self.tags: list[str] = []
        """The tag of each command so far."""
        self.env: dict[str, str] = {}
        """Variables for every command."""
        self.loopback_is_direct = False
        """Whether to keep commands from sending requests for the loopback to a proxy."""
        self.machine_error: SandboxError | None = None
        """How the machine failed under a command, which the caller may have swallowed."""
        self.spares_detached = False
        """Whether a command that is cut short leaves running what it detached, such as a server."""
        self._listening: set[asyncio.Task[int]] = set()

    async def run(self, argv: Sequence[str], cwd: str, options: CommandOptions) -> CommandResult:
        command = self._wrap(_START + _CLOSE, argv, cwd, options)
        log = _Log(self._machine) if options.get("stream") else None
        stdout, stderr = Capped(), Capped()
        streams = [
            Until(command.env[processes.TAG], _tee(stdout.feed, log, options.get("on_output"))),
            Until(command.env[processes.TAG], _tee(stderr.feed, log)),
        ]
        shown = argv[2] if list(argv[:-1]) == ["bash", "-c"] else shlex.join(argv)
        started_at, exit_code, timed_out = datetime.now(UTC), None, False
        ending = asyncio.create_task(self._exit_code(self._listen(command, *streams), streams))
        try:
            in_time, _ = await asyncio.wait([ending], timeout=options.get("timeout"))
            timed_out = not in_time
            exit_code = _TIMED_OUT if timed_out else ending.result()
        except SandboxError as error:
            self.machine_error = error
            raise
        finally:
            if not ending.done() or ending.exception():
                await to_the_end(self._abort(command, ending, options.get("interrupt", False)))
            for stream in streams:
                stream.close()
            output = stdout.text(), stderr.text()
            note_command(shown, started_at, *output, exit_code, timed_out)
        if log:
            await log.flush()
        truncated = bool(stdout.dropped or stderr.dropped)
        return CommandResult(*output, exit_code, timed_out, truncated, shown)

    @asynccontextmanager
    async def spawn(
        self, argv: Sequence[str], cwd: str, options: CommandOptions
    ) -> AsyncIterator[Process]:
        if not isinstance(self._machine, Spawning):
            raise AuthoringError(
                "This sandbox cannot keep a program's standard input open. "
                "Use local_sandbox() or docker_sandbox()."
            )
        command = self._wrap(_START, argv, cwd, options)
        process = await self._machine.spawn(command)
        try:
            yield process
        finally:
            try:
                await to_the_end(self._kill(command))
            finally:
                process.close()

    async def close(self) -> None:
        """Stops listening to background children."""
        for task in self._listening:
            task.cancel()
        await asyncio.gather(*self._listening, return_exceptions=True)

    def _wrap(self, script: str, argv: Sequence[str], cwd: str, options: CommandOptions) -> Command:
        stdin = options.get("stdin", b"")
        remember_variables(options.get("env") or {})
        self.tags.append(secrets.token_hex(12))
        if self.loopback_is_direct:
            script = _NO_PROXY + script
        return Command(
            argv=["/bin/sh", "-c", script + "exit $code", "sh", cwd, self._path, *argv],
            env={**self.env, **checked_env(options.get("env")), processes.TAG: self.tags[-1]},
            stdin=stdin.encode() if isinstance(stdin, str) else stdin,
            root=options.get("root", False),
        )

    def _listen(self, command: Command, stdout: Until, stderr: Until) -> asyncio.Task[int]:
        task = asyncio.create_task(self._machine.exec(command, stdout.feed, stderr.feed))
        self._listening.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[int]) -> None:
        self._listening.discard(task)
        if not task.cancelled():
            task.exception()  # Once the command has ended, nobody else looks.

    async def _exit_code(self, listening: asyncio.Task[int], streams: list[Until]) -> int:
        for stream in streams:
            await asyncio.wait([listening, stream.exit_code], return_when=asyncio.FIRST_COMPLETED)
        # With no background child the machine is about to finish, and can then reuse its shell.
        await asyncio.wait([listening], timeout=0.05)
        return listening.result() if listening.done() else streams[0].exit_code.result()

    async def _abort(self, command: Command, ending: asyncio.Task[int], interrupt: bool) -> None:
        with suppress(SandboxError, TimeoutError):
            async with asyncio.timeout(INTERRUPT_GRACE + _KILL_PATIENCE):
                if interrupt:
                    chosen = await self._processes(command)
                    await processes.send_signal(self._machine, "INT", chosen, command.root)
                    await asyncio.wait([ending], timeout=INTERRUPT_GRACE)
                # It may not have started yet, in which case there was nothing to find.
                while True:
                    await self._kill(command)
                    if (await asyncio.wait([ending], timeout=0.25))[0]:
                        break
        ending.cancel()
        await asyncio.gather(ending, return_exceptions=True)

    async def _kill(self, command: Command) -> None:
        await processes.end(self._machine, lambda: self._processes(command), root=command.root)

    async def _processes(self, command: Command) -> list[processes.Running]:
        found = await processes.of_command(self._machine, command.env[processes.TAG], command.root)
        if not self.spares_detached:
            return found
        starters = (one for one in found if _START.partition("\n")[0] in one.command)
        return [one for starter in starters for one in processes.in_foreground(starter, found)]


def _tee(*sinks: Sink | None) -> Sink:
    return lambda data: [sink(data) for sink in sinks if sink]


class _Log:
    """Copies output to the machine's native log, in order, without holding the command up."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._waiting = bytearray()
        self._writer: asyncio.Task[None] | None = None

    def __call__(self, data: bytes) -> None:
        if isinstance(self._machine, Logging) and len(self._waiting) < OUTPUT_LIMIT:
            self._waiting += data
            if self._writer is None or self._writer.done():
                self._writer = asyncio.create_task(self._write(self._machine))

    async def _write(self, machine: Logging) -> None:
        while data := bytes(self._waiting):
            self._waiting.clear()
            with suppress(SandboxError):
                await machine.log(data)

    async def flush(self) -> None:
        if self._writer:
            await self._writer
