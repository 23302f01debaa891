"""A small HTTP server on loopback that hands each POST to one function."""

import contextlib
import socket
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: str


Handle = Callable[[str, dict[str, str], bytes], Response]
"""Takes a request's path, its headers in lower case, and its body."""


class Loopback(ThreadingHTTPServer):
    """Serves from its own threads, from construction until `stop`."""

    request_queue_size = 1024

    def __init__(self, port: int, handle: Handle) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.handle = handle
        self.connections: set[socket.socket] = set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()
        # A pooled connection would otherwise reach this script through the port's next owner.
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    server: Loopback
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with contextlib.suppress(ConnectionError):
            super().handle()
        self.server.connections.discard(self.connection)

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        self._send(self.server.handle(self.path.partition("?")[0], headers, self._body()))

    def do_GET(self) -> None:
        self._send(Response(404, {}, ""))

    do_HEAD = do_GET

    def _body(self) -> bytes:
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def _send(self, response: Response) -> None:
        body = response.body.encode()
        self.send_response(response.status)
        for name, value in {**response.headers, "content-length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are in `ScriptedModel.requests`, so stderr stays quiet."""
