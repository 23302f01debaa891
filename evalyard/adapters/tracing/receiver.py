"""An OTLP/HTTP trace receiver."""

import asyncio
import errno
import socket
import threading
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress

import h11

from evalyard.adapters.tracing.otlp import parse_export
from evalyard.model.evidence import Span
from evalyard.runtime.secrets import clip

PATH = "/v1/traces"
LOOPBACK = "127.0.0.1"
MAX_BODY = 32 * 2**20


class _Refused(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def listen(bind: str | None, reached_as: Iterable[str | None], port: int) -> socket.socket:
    """Listens on `bind`; without it, on the first name that is this host's, or on loopback."""
    for name in () if bind else filter(None, reached_as):
        try:
            return _listen(name, port)
        except OSError as error:  # Loopback serves a tunnel's name, or Docker Desktop's.
            if error.errno == errno.EADDRINUSE:
                raise
    return _listen(bind or LOOPBACK, port)


def _listen(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return socket.create_server((address, port), family=family, backlog=1024)


class Receiver:
    """Calls `on_spans(path, spans)` or `on_refused(path, why)` for each export, before it answers.

    It has a thread of its own, because an agent in this process may block the runner's event
    loop while its exporter waits for the answer.
    """

    def __init__(
        self,
        listener: socket.socket,
        on_spans: Callable[[str, list[Span]], None],
        on_refused: Callable[[str, str], None],
    ) -> None:
        self.port: int = listener.getsockname()[1]
        self._on_spans = on_spans
        self._on_refused = on_refused
        self._stop = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, args=(listener,), daemon=True)
        self._thread.start()

    async def close(self) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        await asyncio.to_thread(self._thread.join)

    def _run(self, listener: socket.socket) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(listener))

    async def _serve(self, listener: socket.socket) -> None:
        server = await asyncio.start_server(self._converse, sock=listener, backlog=1024)
        await self._stop.wait()
        server.close()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = h11.Connection(h11.SERVER)
        with suppress(h11.ProtocolError, OSError, asyncio.CancelledError):
            while isinstance(request := await _next(connection, reader), h11.Request):
                if connection.they_are_waiting_for_100_continue:
                    writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                for event in self._answer(request, await _body(connection, reader)):
                    writer.write(connection.send(event) or b"")
                await writer.drain()
                connection.start_next_cycle()
        writer.close()

    def _answer(self, request: h11.Request, body: bytes) -> list[h11.Event]:
        path = request.target.decode()
        headers = dict(request.headers)
        as_json = b"json" in headers.get(b"content-type", b"").lower()
        status, reply = 200, b"{}" if as_json else b""
        kind = "application/json" if as_json else "application/x-protobuf"
        try:
            if request.method != b"POST" or not path.endswith(PATH):
                raise _Refused(404, f"only POST {PATH} is served")
            gzipped = headers.get(b"content-encoding", b"").lower() == b"gzip"
            self._on_spans(path, _spans(body, as_json, gzipped))
        except _Refused as refusal:
            status, reply, kind = (
                refusal.status,
                str(refusal).encode(errors="replace"),
                "text/plain",
            )
            if status != 404:
                self._on_refused(path, f"A trace export was refused: {refusal}.")
        fields = [("content-type", kind), ("content-length", str(len(reply)))]
        return [
            h11.Response(status_code=status, headers=fields),
            h11.Data(reply),
            h11.EndOfMessage(),
        ]


async def _next(connection: h11.Connection, reader: asyncio.StreamReader) -> object:
    while (event := connection.next_event()) is h11.NEED_DATA:
        connection.receive_data(await reader.read(2**16))
    return event


async def _body(connection: h11.Connection, reader: asyncio.StreamReader) -> bytes:
    """Reads to the end, so that the sender sees the answer, but keeps little past the cap."""
    body = bytearray()
    while isinstance(event := await _next(connection, reader), h11.Data):
        if len(body) <= MAX_BODY:
            body += event.data
    return bytes(body)


def _spans(body: bytes, as_json: bool, gzipped: bool) -> list[Span]:
    try:
        if gzipped and len(body) <= MAX_BODY:
            body = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(body, MAX_BODY + 1)
        if len(body) > MAX_BODY:
            raise _Refused(413, f"its body is over {MAX_BODY // 2**20} MiB")
        return parse_export(body, as_json=as_json)
    except (ValueError, zlib.error) as error:
        form = "JSON" if as_json else "protobuf"
        raise _Refused(400, f"its body is not OTLP {form} ({clip(str(error), 200)})") from None
