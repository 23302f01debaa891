"""A program's three streams as pipes on the event loop."""

import asyncio
import os
from collections.abc import Awaitable, Callable

from evalyard.sandboxes.protocol import Process, Sink

CHUNK = 2**18
_LONGEST_LINE = 64 * 2**20


class Pipes:
    """`far` holds the program's ends, for stdin, stdout and stderr. The caller closes those."""

    def __init__(self) -> None:
        stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
        self.far = (stdin[0], stdout[1], stderr[1])
        self._near = [
            os.fdopen(stdin[1], "wb", 0),
            os.fdopen(stdout[0], "rb", 0),
            os.fdopen(stderr[0], "rb", 0),
        ]

    async def attach(
        self, wait: Callable[[], Awaitable[int]], release: Callable[[], None]
    ) -> Process:
        loop = asyncio.get_running_loop()
        stdout, stderr = (asyncio.StreamReader(_LONGEST_LINE) for _ in range(2))
        writing, flow = await loop.connect_write_pipe(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), self._near[0]
        )
        out, _ = await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(stdout), self._near[1]
        )
        err, _ = await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(stderr), self._near[2]
        )

        def close() -> None:
            if writing.get_write_buffer_size():
                writing.abort()
            for transport in (writing, out, err):
                transport.close()
            release()

        return Process(asyncio.StreamWriter(writing, flow, None, loop), stdout, stderr, wait, close)


async def relay(source: asyncio.StreamReader, sink: Sink) -> None:
    """Hands on everything up to the end of the stream."""
    while data := await source.read(CHUNK):
        sink(data)
