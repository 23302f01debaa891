"""A port inside any machine, whose connections travel over one command's standard streams.

The command is a short script for whichever of Perl, Python and Node the image has. Debian and
Ubuntu always have Perl. It takes a port, or 0 for a free one, and prints the one that it
listens on. From then on both sides send lines of text, which every provider can carry:

    7 +         the script has accepted connection 7
    7 48690a    these bytes, in hexadecimal, for connection 7
    7           (with the space) the sender has hung up on connection 7
    0           (with the space) the script is to exit
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache, partial
from importlib.resources import files
from typing import Any

from evalyard.model.errors import SandboxError
from evalyard.runtime.connections import CHUNK, Connection
from evalyard.sandboxes.backends.pipes import relay
from evalyard.sandboxes.output import Capped
from evalyard.sandboxes.protocol import Command, Machine, Spawning
from evalyard.sandboxes.tools import run_tool

_MOST_UNREAD = 256 * 2**20
_START = """PATH=/usr/bin:/bin:$PATH; unset PERL5OPT PERL_UNICODE PERLIO NODE_OPTIONS
[ -z "$1" ] || { mkfifo -m 600 "$1" && exec 0<>"$1"; } || exit
if command -v perl >/dev/null; then LC_ALL=C exec perl -e "$2" "$5"; fi
if command -v python3 >/dev/null; then exec python3 -IS -c "$3" "$5"; fi
if command -v node >/dev/null; then exec node -e "$4" "$5"; fi
echo "The image has none of perl, python3 and node. Add one to it." >&2; exit 1"""


@cache
def _scripts() -> list[str]:
    folder = files(__package__) / "scripts"
    return [(folder / f"relay.{kind}").read_text("utf-8") for kind in ("pl", "py", "js")]


class Relay:
    """The host's end of the script. `serve` is given each connection, and a way to hang up."""

    def __init__(
        self,
        machine: Machine,
        serve: Callable[[Connection, Callable[[], Awaitable[None]]], None],
        port: int,
    ) -> None:
        self._machine = machine
        self._serve = serve
        self._wanted_port = port
        self._port: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._readers: dict[bytes, _Inbox] = {}
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue(64)
        self._partial_line = b""
        self._errors = Capped(4096)
        self._fifo = ""
        self._running: asyncio.Task[None] | None = None

    async def start(self) -> int:
        """Gives the port. It runs as root where it can, so that the agent cannot end it."""
        if isinstance(self._machine, Spawning):
            self._running = asyncio.create_task(self._run_spawned(self._machine))
        else:
            self._running = asyncio.create_task(self._run_behind_fifo())
        either: list[asyncio.Future[Any]] = [self._port, self._running]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not self._port.done():
            self._running.result()
            problem = self._errors.text().strip()
            raise SandboxError(f"The sandbox could not be connected to this host. {problem}")
        return self._port.result()

    async def close(self) -> None:
        if self._running:
            self._running.cancel()
            await asyncio.gather(self._running, return_exceptions=True)
        # Otherwise it ends with its input, or with the machine.
        if self._fifo and self._port.done() and not self._machine.layout.own_processes:
            with suppress(SandboxError):
                await self._write_to_fifo(b"0 \n")

    def _command(self) -> Command:
        argv = ["/bin/sh", "-c", _START, "sh", self._fifo, *_scripts(), str(self._wanted_port)]
        return Command(argv=argv, root=self._machine.layout.has_root)

    async def _run_spawned(self, machine: Spawning) -> None:
        process = await machine.spawn(self._command())

        async def write(data: bytes) -> None:
            process.stdin.write(data)
            await process.stdin.drain()

        try:
            output = relay(process.stdout, self._feed), relay(process.stderr, self._errors.feed)
            await self._while_writing(asyncio.gather(*output), write)
        finally:
            process.close()

    async def _run_behind_fifo(self) -> None:
        """Without an open input, each batch of lines is a command that writes to a named pipe."""
        self._fifo = f"{self._machine.layout.temp}/evalyard-{secrets.token_hex(8)}.fifo"
        running = self._machine.exec(self._command(), self._feed, self._errors.feed)
        await self._while_writing(running, self._write_to_fifo)

    async def _write_to_fifo(self, data: bytes) -> None:
        script = '[ -p "$1" ] && exec cat 1<>"$1"'
        await run_tool(self._machine, script, self._fifo, stdin=data, root=True)

    async def _while_writing(
        self, running: Awaitable[object], write: Callable[[bytes], Awaitable[None]]
    ) -> None:
        async def keep_writing() -> None:
            while True:
                lines = [await self._outbox.get()]
                lines += (self._outbox.get_nowait() for _ in range(self._outbox.qsize()))
                await write(b"".join(lines))

        tasks = [asyncio.ensure_future(running), asyncio.ensure_future(keep_writing())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            for inbox in self._readers.values():
                inbox.put(b"")
            await asyncio.gather(*tasks, return_exceptions=True)

    def _feed(self, data: bytes) -> None:
        *lines, rest = (self._partial_line + data).split(b"\n")
        self._partial_line = rest[: 4 * CHUNK]
        for line in lines:
            with suppress(ValueError):  # An agent that runs as root can write anything here.
                self._read(line)

    def _read(self, line: bytes) -> None:
        id, _, data = line.partition(b" ")
        if not self._port.done():
            self._port.set_result(int(id))
        elif data == b"+":
            inbox = self._readers[id] = _Inbox()
            self._serve(Connection(inbox.get, partial(self._send, id)), partial(self._hang_up, id))
        elif id in self._readers:
            self._readers[id].put(bytes.fromhex(data.decode()))

    async def _send(self, id: bytes, data: bytes) -> None:
        for start in range(0, len(data), CHUNK):
            await self._put(id, data[start : start + CHUNK])

    async def _hang_up(self, id: bytes) -> None:
        self._readers.pop(id, None)
        await self._put(id, b"")

    async def _put(self, id: bytes, data: bytes) -> None:
        if self._running is None or self._running.done():
            raise ConnectionResetError("The relay in the sandbox has ended.")
        await self._outbox.put(b"%s %s\n" % (id, data.hex().encode()))


class _Inbox:
    """What has come on one connection and is not yet read. One that floods it is cut off."""

    def __init__(self) -> None:
        self._unread = bytearray()
        self._ended = False
        self._changed = asyncio.Event()

    def put(self, data: bytes) -> None:
        self._ended |= not data or len(self._unread) > _MOST_UNREAD
        if not self._ended:
            self._unread += data
        self._changed.set()

    async def get(self) -> bytes:
        while not self._unread and not self._ended:
            self._changed.clear()
            await self._changed.wait()
        data = bytes(self._unread)
        self._unread.clear()
        return data
