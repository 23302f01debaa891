"""An OTLP/HTTP trace receiver."""

import asyncio
import errno
import socket
import threading
import zlib
from collections.abc import Callable, Iterable

import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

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
        app = Starlette(routes=[Route("/{path:path}", self._export, methods=["GET", "POST"])])
        config = uvicorn.Config(
            app, log_config=None, lifespan="off", ws="none", timeout_graceful_shutdown=1
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._serve, args=(listener,), daemon=True)
        self._thread.start()

    async def close(self) -> None:
        self._server.should_exit = True
        await asyncio.to_thread(self._thread.join)

    def _serve(self, listener: socket.socket) -> None:
        with listener:
            asyncio.run(self._server.serve([listener]))

    async def _export(self, request: Request) -> Response:
        path = request.scope["path"]
        if request.method != "POST" or not path.endswith(PATH):
            return PlainTextResponse(f"only POST {PATH} is served", 404)
        as_json = "json" in request.headers.get("content-type", "").lower()
        gzipped = request.headers.get("content-encoding", "").lower() == "gzip"
        try:
            self._on_spans(path, _spans(await _body(request), as_json, gzipped))
        except ClientDisconnect:
            return Response(status_code=400)
        except _Refused as refusal:
            self._on_refused(path, f"A trace export was refused: {refusal}.")
            return PlainTextResponse(str(refusal).encode(errors="replace"), refusal.status)
        if as_json:
            return Response(b"{}", media_type="application/json")
        return Response(media_type="application/x-protobuf")


async def _body(request: Request) -> bytes:
    """Reads to the end, so that the sender sees the answer, but keeps little past the cap."""
    body = bytearray()
    async for chunk in request.stream():
        if len(body) <= MAX_BODY:
            body += chunk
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
