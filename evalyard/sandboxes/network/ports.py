"""A port on a sandbox's loopback whose connections are served on this host."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import Protocol, runtime_checkable

from evalyard.runtime.connections import Connection, Handler, over_streams
from evalyard.sandboxes.network.relay import Relay
from evalyard.sandboxes.protocol import Machine


@runtime_checkable
class SharingSockets(Protocol):
    """A machine on this host's kernel, which needs no relay."""

    async def listen(self, port: int) -> socket.socket:
        """A socket that listens on the machine's loopback. Port 0 stands for a free one."""


async def open_port(
    machine: Machine, handler: Handler, resources: AsyncExitStack, port: int = 0
) -> int:
    """Gives the port's number. It is served until `resources` is closed."""
    serving: set[asyncio.Task[None]] = set()

    async def run(connection: Connection, hang_up: Callable[[], Awaitable[None]]) -> None:
        with suppress(OSError):
            try:
                await handler(connection)
            finally:
                await hang_up()

    def serve(connection: Connection, hang_up: Callable[[], Awaitable[None]]) -> None:
        task = asyncio.create_task(run(connection, hang_up))
        serving.add(task)
        task.add_done_callback(serving.discard)

    async def stop_serving() -> None:
        for task in serving:
            task.cancel()
        await asyncio.gather(*serving, return_exceptions=True)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def hang_up() -> None:
            writer.close()

        serve(over_streams(reader, writer), hang_up)

    resources.push_async_callback(stop_serving)
    if isinstance(machine, SharingSockets):
        listener = await machine.listen(port)
        server = await asyncio.start_server(accept, sock=listener, backlog=1024)
        resources.callback(server.close)
        return int(listener.getsockname()[1])
    relay = Relay(machine, serve, port)
    resources.push_async_callback(relay.close)
    return await relay.start()
