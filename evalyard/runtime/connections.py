"""A two-way stream of bytes, whatever carries it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from typing import NamedTuple

import h11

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


async def next_event(http: h11.Connection, connection: Connection) -> object:
    """The next part of an HTTP message, read as far as it takes."""
    while (event := http.next_event()) is h11.NEED_DATA:
        http.receive_data(await connection.receive())
    return event


async def forward(host: str, port: int, client: Connection) -> None:
    """Joins the client to a server of this host's."""
    reader, writer = await asyncio.open_connection(host, port)
    with closing(writer):
        await splice(client, over_streams(reader, writer))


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
