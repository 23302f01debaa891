"""The sandbox interface, written once for every backend."""

import asyncio
import os
import posixpath
import re
import secrets
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from evalyard.model.errors import AuthoringError, SandboxError, did_you_mean
from evalyard.runtime.connections import Handler
from evalyard.runtime.root import project_root
from evalyard.runtime.threads import in_thread
from evalyard.sandboxes.commands import CommandOptions, CommandResult, Commands
from evalyard.sandboxes.globs import DEFAULT_IGNORE, globs
from evalyard.sandboxes.lifecycle import cleanup
from evalyard.sandboxes.network.hosts import ANY_HOST, checked_host, loopback_ports
from evalyard.sandboxes.network.ports import open_port
from evalyard.sandboxes.protocol import Keeping, Logging, Machine, Process
from evalyard.sandboxes.sources import SourceFiles, read_sources
from evalyard.sandboxes.tools import TRANSFER_LIMIT, ToolError, run_tool
from evalyard.sandboxes.uploads import Member, SandboxFile, member_of, read_folder, upload
from evalyard.sandboxes.waiting import to_the_end

if TYPE_CHECKING:
    from evalyard.sandboxes.network.proxy import Proxy

StrPath = str | os.PathLike[str]
_LONGEST_INLINE_SCRIPT = 50_000
_MISSING, _NOT_FOUND = 44, 127
_NO_BASH = re.compile(r"sh: .*\bexec: (line \d+: )?bash: not found\n")
_READ = f'[ -f "$1" ] || exit {_MISSING}; exec head -c {TRANSFER_LIMIT + 1} "$1"'
_SOURCE_FOLDERS_LEFT_OUT = (".git", *(name.removesuffix("/") for name in DEFAULT_IGNORE))


class SetUpUpload(NamedTuple):
    """Files that the eval gave a sandbox."""

    members: Sequence[Member]
    target: str


class SetUpCommand(NamedTuple):
    """A command that ran in a sandbox before the first send."""

    argv: Sequence[str]
    options: CommandOptions
    exit_code: int


class Sandbox:
    """One attempt's machine. A relative path in it starts at `workdir`."""

    another: "Callable[..., Awaitable[Sandbox]]"
    """Gives an unused sandbox like it, or of the backend given, which the caller stops."""

    def __init__(
        self, machine: Machine, resources: AsyncExitStack, *, store: str, installed: bool
    ) -> None:
        self.machine = machine
        self.resources = resources
        """What is closed when the sandbox stops."""
        self.base = project_root()
        """Where a relative `local_dir` starts."""
        self.private = [project_root() / ".env", Path(store)]
        """What is never uploaded."""
        self.on_upload: Callable[[Sequence[Member], str], None] = lambda members, target: None
        self.setting_up = True
        """True until the first send."""
        self.set_up: list[SetUpUpload | SetUpCommand] = []
        """What it takes to set up another sandbox like this one."""
        self.sandbox_id = machine.id
        self.workdir = machine.layout.workdir
        self.home = machine.layout.home
        self.otlp_host = machine.layout.otlp_host
        self.commands = Commands(machine, f"{machine.layout.prefix}/bin:" if installed else "")
        self.has_network = True
        """False when it reaches only what `open_port` and `allow_hosts` give it."""
        self.mcp_servers: dict[str, dict[str, Any]] = {}
        """MCP servers that the task gives its agent, written as for `mcp_servers=`."""
        self.skills_dirs: list[str] = []
        """Folders in the sandbox that hold the skills which the task gives its agent."""
        self._proxy: Proxy | None = None
        self._stopping: asyncio.Task[None] | None = None
        resources.push_async_callback(self.commands.close)

    def resolve(self, path: StrPath | None) -> str:
        """The absolute form of a `path` in the sandbox."""
        return posixpath.join(self.workdir, path) if path else self.workdir

    def temporary(self, suffix: str) -> str:
        """A fresh path outside the workdir, which ends in `suffix`."""
        return f"{self.machine.layout.temp}/evalyard-{secrets.token_hex(8)}{suffix}"

    async def run_command(
        self, cmd: StrPath, args: Sequence[StrPath] = (), **options: Unpack[CommandOptions]
    ) -> CommandResult:
        """Runs a program with no shell interpretation. A non-zero exit does not raise.

        Args:
            cmd: The program.
            args: Its arguments.
            **options: `env`, `cwd`, `timeout` and the other `CommandOptions`.
        """
        if isinstance(args, str) or not isinstance(cmd, str | os.PathLike):
            raise TypeError('Give a program and a list, such as run_command("ls", ["-l"]).')
        argv = _argv([cmd, *args])
        result = await self.commands.run(argv, self._cwd(options), options)
        if self.setting_up:
            self.set_up.append(SetUpCommand(argv, options, result.exit_code))
        return result

    async def run_shell(self, script: str, **options: Unpack[CommandOptions]) -> CommandResult:
        """Runs a bash script. A non-zero exit does not raise.

        Args:
            script: The script's text.
            **options: `env`, `cwd`, `timeout` and the other `CommandOptions`.
        """
        if not isinstance(script, str):
            raise TypeError("run_shell takes a script as text. For a list, use run_command.")
        args = ["-c", script]
        if len(script.encode()) > _LONGEST_INLINE_SCRIPT:
            args = [self.temporary(".sh")]
            await self.upload_file(args[0], script)
        result = await self.run_command("bash", args, **options)
        # The script never ran, so its exit code must not be taken for a verdict.
        if result.exit_code == _NOT_FOUND and _NO_BASH.fullmatch(result.stderr):
            raise SandboxError("The sandbox has no bash on its PATH. Add it to the image or PATH.")
        return result

    def spawn(
        self, argv: Sequence[str], *, env: Mapping[str, str] | None = None, cwd: str | None = None
    ) -> AbstractAsyncContextManager[Process]:
        """Starts a program to talk to, which is killed on leaving. Read its `stderr` too.

        Args:
            argv: The program and its arguments.
            env: More variables.
            cwd: The folder to run in. Default: the workdir.
        """
        return self.commands.spawn(_argv(argv), self.resolve(cwd), {"env": env})

    async def open_port(self, handler: Handler, port: int = 0) -> int:
        """Gives a port on the sandbox's loopback, whose connections `handler` serves from here.

        Args:
            handler: Serves one connection.
            port: The port to listen on. Default: a free one.
        """
        self.commands.loopback_is_direct = True
        return await open_port(self.machine, handler, self.resources, port)

    async def allow_hosts(self, hosts: Iterable[str]) -> None:
        """From now on, a sandbox with no network can open connections to these hosts only.

        Only commands that start after the first call know of the proxy.

        Args:
            hosts: Entries as in `allow_hosts=`, or `"*"` for every public address.
        """
        from evalyard.sandboxes.network import proxy

        hosts = [host if host == ANY_HOST else checked_host(host) for host in _names(hosts)]
        if self.has_network:
            raise AuthoringError("allow_hosts needs a sandbox that was made with network=False.")
        if self._proxy is None:
            self._proxy = proxy.Proxy()
            self.commands.env |= proxy.variables(await self.open_port(self._proxy.serve))
        self._proxy.hosts = hosts
        for port in loopback_ports(hosts) - self._proxy.forwarded:
            self._proxy.forwarded.add(port)
            await self.open_port(partial(self._proxy.serve_loopback, port), port)

    async def read_file(self, path: StrPath) -> str:
        """The text of the file at `path`. A missing one raises `FileNotFoundError`."""
        return (await self.download_file(path)).decode(errors="replace")

    async def download_file(self, path: StrPath) -> bytes:
        """The bytes of the file at `path`. A missing one raises `FileNotFoundError`."""
        try:
            return await run_tool(self.machine, _READ, *_argv([self.resolve(path)]))
        except ToolError as error:
            if error.exit_code == _MISSING:
                raise FileNotFoundError(f"There is no file {path} in the sandbox.") from None
            raise PermissionError(f"{path} cannot be read in the sandbox: {error}") from None

    async def file_exists(self, path: StrPath) -> bool:
        """Whether a regular file is at `path`."""
        script = 'if [ -f "$1" ]; then echo yes; fi'
        return bool(await run_tool(self.machine, script, *_argv([self.resolve(path)])))

    async def write_files(
        self, files: Mapping[str, str | bytes], target_dir: StrPath | None = None
    ) -> None:
        """Writes files, and makes their folders.

        Args:
            files: The content for each path.
            target_dir: Where the paths start. Default: the workdir.
        """
        await self.upload_files([SandboxFile(*item) for item in files.items()], target_dir)

    async def upload_files(
        self, files: Iterable[SandboxFile], target_dir: StrPath | None = None
    ) -> None:
        """Writes files, and makes their folders.

        Args:
            files: A `SandboxFile(path, content)` for each.
            target_dir: Where the paths start. Default: the workdir.
        """
        files = list(files)
        if not all(isinstance(file, tuple | list) for file in files):
            raise TypeError("Give a list of SandboxFile(path, content), or use write_files.")
        await self.upload_members([member_of(*file) for file in files], target_dir)

    async def upload_file(self, path: StrPath, content: str | bytes) -> None:
        """Writes `content`, as text or bytes, to the file at `path`, and makes its folder."""
        folder, name = posixpath.split(self.resolve(path))
        await self.upload_files([SandboxFile(name, content)], folder)

    async def upload_directory(
        self,
        local_dir: StrPath,
        target_dir: StrPath | None = None,
        ignore: Iterable[str] = (),
        *,
        later_history: bool = False,
    ) -> None:
        """Copies a host tree, less the project's `.env`, its store and symlinks that lead out.

        Args:
            local_dir: The folder on this host. In an eval, a relative path starts beside its file.
            target_dir: Where it goes. Default: the workdir.
            ignore: Globs to leave out, written as in `.gitignore`.
            later_history: True lets a clone keep what came after its checked-out commit.
        """
        members = await self.read_local(local_dir, ignore, later_history=later_history)
        await self.upload_members(members, target_dir)

    async def read_local(
        self, local_dir: StrPath, ignore: Iterable[str] = (), *, later_history: bool = False
    ) -> list[Member]:
        """What `upload_directory` would send. It is for Evalyard's own use."""
        folder, left_out = self.base / local_dir, globs(*_names(ignore))
        return await in_thread(read_folder, folder, left_out, self.private, later_history)

    async def upload_members(
        self, members: Sequence[Member], target_dir: StrPath | None = None
    ) -> None:
        """Sends what `read_local` gave. It is for Evalyard's own use."""
        await upload(self.machine, members, target := self.resolve(target_dir))
        if self.setting_up:
            self.set_up.append(SetUpUpload(members, target))
        self.on_upload(members, target)

    async def read_source_files(
        self,
        root: StrPath | None = None,
        extensions: Iterable[str] = ("py", "ts", "tsx", "js", "jsx"),
        ignore_dirs: Iterable[str] = _SOURCE_FOLDERS_LEFT_OUT,
        ignore_files: Iterable[str] = (),
    ) -> SourceFiles:
        """Fetches the source files, for checks on how the code is written.

        Args:
            root: The folder to search. Default: the workdir.
            extensions: The endings of the files to fetch.
            ignore_dirs: The names of folders to leave out.
            ignore_files: The names of files to leave out.
        """
        names = map(_names, (extensions, ignore_dirs, ignore_files))
        return await read_sources(self.machine, self.resolve(root), *names)

    async def append_log(self, line: str) -> None:
        """Writes a `line` to the backend's native log, where there is one."""
        if isinstance(self.machine, Logging):
            await self.machine.log(f"{line}\n".encode(errors="replace"))

    @property
    def stopped(self) -> bool:
        """Whether `stop` has been called."""
        return self._stopping is not None

    async def stop(self) -> None:
        """Destroys the sandbox, even if cancelled meanwhile."""
        self._stopping = self._stopping or asyncio.create_task(self.resources.aclose())
        await to_the_end(self._stopping)

    async def keep(self) -> str:
        """Stops using the sandbox without destroying it, and says how to enter it."""
        try:
            if not isinstance(self.machine, Keeping):
                return "(this backend cannot keep a sandbox, so it was destroyed)"
            cleanup.mark_kept(self.sandbox_id)
            return await self.machine.keep()
        finally:
            await self.stop()

    def _cwd(self, options: CommandOptions) -> str:
        """Checks the options, and gives the folder to run in."""
        for name in options.keys() - CommandOptions.__optional_keys__:
            hint = did_you_mean(name, CommandOptions.__optional_keys__)
            raise TypeError(f"A command has no option {name!r}.{hint}")
        if not isinstance(options.get("timeout") or 0, int | float):
            raise TypeError("A command's timeout is a number of seconds.")
        if not isinstance(options.get("stdin", b""), str | bytes):
            raise TypeError("A command's stdin is text or bytes.")
        if options.get("root") and not self.machine.layout.has_root:
            raise AuthoringError("root=True is impossible in this sandbox. Use docker_sandbox().")
        return self.resolve(options.get("cwd"))


def _argv(words: Iterable[StrPath]) -> list[str]:
    argv = [os.fspath(word) for word in words]
    if any("\0" in word for word in argv):
        raise ValueError("An argument or a path cannot hold a NUL character.")
    return argv


def _names(names: Iterable[str]) -> tuple[str, ...]:
    """One string is one name, not its letters."""
    return (names,) if isinstance(names, str) else tuple(names)
