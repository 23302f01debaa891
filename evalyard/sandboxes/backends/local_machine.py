"""A local sandbox while it runs: the host's end of its supervisor."""

import asyncio
import marshal
import os
import shlex
import signal
import socket
import subprocess
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from evalyard.model.errors import SandboxError
from evalyard.runtime.threads import in_thread
from evalyard.sandboxes.backends.pipes import Pipes, relay
from evalyard.sandboxes.processes import TAG, Running, with_descendants
from evalyard.sandboxes.protocol import Command, Layout, Process, Sink

SANDBOX_TAG = "EVALYARD_SANDBOX"
_GONE = "The local sandbox has stopped."
# The supervisor starts each command as the leader of a new process group.
_NOTE_GROUP = f'echo "${TAG}" >"$0/$$"; exec "$@"'


class LocalMachine:
    def __init__(self, folder: Path, layout: Layout, env: Mapping[str, str], user: int | None):
        self.id = folder.name
        self.layout = layout
        self.kept = False
        self._folder = folder
        self._env = {**env, SANDBOX_TAG: self.id}
        self._user = user
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._socket, self._far = socket.socketpair()

    async def start(self, argv: list[str]) -> None:
        """Starts the supervisor, in a session of its own so that Ctrl-C does not reach it."""
        with self._far:
            self._supervisor = subprocess.Popen(
                argv,
                stdin=self._far.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                cwd="/",
                env={"LANG": "C.UTF-8"},
                start_new_session=True,
            )
        assert self._supervisor.stderr
        self._socket.setblocking(False)
        with self._supervisor.stderr as errors:
            if not await asyncio.get_running_loop().sock_recv(self._socket, 1):
                raise SandboxError(errors.read().decode(errors="replace").strip())
        self._socket.settimeout(30)

    def stop(self) -> None:
        """Ends every process. It blocks."""
        with self._socket, suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
            self._socket.settimeout(5)
            try:
                self._socket.recv(1)  # Its end closes when it exits.
            except TimeoutError:
                assert self._supervisor
                os.killpg(self._supervisor.pid, signal.SIGKILL)
        if self._supervisor:
            self._supervisor.wait()

    async def keep(self) -> str:
        self.kept = True
        return f"cd {shlex.quote(str(self.layout.host_workdir))}"

    async def exec(self, command: Command, stdout: Sink, stderr: Sink) -> int:
        process = await self.spawn(command)
        try:
            process.stdin.write(command.stdin)
            process.stdin.close()
            await asyncio.gather(relay(process.stdout, stdout), relay(process.stderr, stderr))
            return await process.wait()
        finally:
            process.close()

    async def spawn(self, command: Command) -> Process:
        if not self._folder.exists():
            raise SandboxError(f"The local sandbox's folder, {self._folder}, has been removed.")
        pipes = Pipes()
        report, far_report = socket.socketpair()
        report.setblocking(False)
        try:
            self._request(command, [*pipes.far, far_report.fileno()])
        except OSError as error:
            raise SandboxError(_GONE) from error
        finally:
            far_report.close()
            for fd in pipes.far:
                os.close(fd)
        told = bytearray()

        async def wait() -> int:
            told.extend(b"" if told else await asyncio.get_running_loop().sock_recv(report, 8))
            if not told:
                raise SandboxError(_GONE)
            return int(told)

        return await pipes.attach(wait, report.close)

    async def listen(self, port: int) -> socket.socket:
        """The supervisor makes the socket in the sandbox's network, and hands it over."""
        near, far = socket.socketpair()
        with near:
            near.settimeout(30)
            try:
                with far:
                    self._send([], {"port": str(port)}, [far.fileno()])
                problem, fds, *_ = await in_thread(socket.recv_fds, near, 256, 1)
            except OSError as error:
                raise SandboxError(_GONE) from error
        if not fds:
            raise SandboxError(f"Port {port} cannot be opened: {problem.decode() or _GONE}")
        os.set_inheritable(fds[0], False)
        return socket.socket(fileno=fds[0])

    def _request(self, command: Command, fds: list[int]) -> None:
        if self._user is not None:
            for fd in fds[:3]:
                os.fchown(fd, self._user, self._user)  # Or /dev/stdout could not be opened.
        self._send([*map(os.fsencode, command.argv)], {**self._env, **command.env}, fds)

    def _send(self, argv: list[bytes], env: dict[str, str], fds: list[int]) -> None:
        request = marshal.dumps((argv, env))
        socket.send_fds(self._socket, [len(request).to_bytes(4)], fds)
        self._socket.sendall(request)


class PlainMachine(LocalMachine):
    """With no isolation, its processes are told from the host's by their group or a variable.

    Either may fail alone: a daemon leaves its group, and macOS hides many processes' variables.
    """

    async def start(self, argv: list[str]) -> None:
        import psutil

        self._older = set(psutil.pids())
        (self._folder / "groups").mkdir()
        await super().start(argv)

    async def spawn(self, command: Command) -> Process:
        if TAG in command.env:
            noting = ["/bin/sh", "-c", _NOTE_GROUP, str(self._folder / "groups")]
            command = replace(command, argv=[*noting, *command.argv])
        return await super().spawn(command)

    def processes(self) -> list[Running]:
        return host_processes(self.id, self._older, self._tag_by_group)

    def stop(self) -> None:
        _end(self.processes)
        super().stop()

    def _tag_by_group(self, pid: int) -> str | None:
        """The session is checked too, since a stranger may be given an ended group's number."""
        if self._supervisor and os.getsid(pid) == self._supervisor.pid:
            with suppress(FileNotFoundError):
                return (self._folder / "groups" / str(os.getpgid(pid))).read_text().strip()
        return None


def host_processes(
    id: str, older: Iterable[int] = (), tag_by_group: Callable[[int], str | None] = lambda _: None
) -> list[Running]:
    """The processes of a sandbox that is not isolated. `older` pids are not looked at."""
    import psutil

    everything, marked = [], []
    for pid in set(psutil.pids()).difference(older):
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            seen = process.as_dict(["environ", "cmdline", "status"])  # None for what is hidden.
            if seen["status"] == psutil.STATUS_ZOMBIE:
                continue
            env = seen["environ"] or {}
            has_variable = env.get(SANDBOX_TAG) == id
            tag = env.get(TAG) if has_variable else tag_by_group(pid)
            numbers = pid, process.ppid(), os.getpgid(pid), process.create_time()
            everything.append(Running(*numbers, " ".join(seen["cmdline"] or ()), tag))
            if has_variable or tag:
                marked.append(everything[-1])
    leaders = {one.pid for one in marked}
    return with_descendants([*marked, *(p for p in everything if p.group in leaders)], everything)


def end_host_processes(id: str) -> None:
    _end(lambda: host_processes(id))


def _end(find: Callable[[], list[Running]]) -> None:
    for _ in range(50):
        if not (found := find()):
            return
        for process in found:
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
