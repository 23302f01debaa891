"""A two-way stream of bytes, whatever carries it."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

CHUNK = 2**16


class Connection(NamedTuple):
    """`receive` gives no bytes once the other side has hung up. Either may raise `OSError`."""

    receive: Callable[[], Awaitable[bytes]]
    send: Callable[[bytes], Awaitable[None]]


Handler = Callable[[Connection], Awaitable[None]]
"""Serves one connection, which is closed when it returns."""


def over_streams(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Connection:
    async def send(data: bytes) -> None:
        writer.write(data)
        await writer.drain()

    return Connection(partial(reader.read, CHUNK), send)


async def splice(client: Connection, server: Connection) -> None:
    """Carries bytes both ways until either side hangs up."""

    async def carry(source: Connection, target: Connection) -> None:
        while data := await source.receive():
            await target.send(data)

    tasks = [asyncio.create_task(carry(client, server)), asyncio.create_task(carry(server, client))]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
