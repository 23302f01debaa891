"""Streams of bytes from a command: where they end, and how much of them is kept."""

import asyncio

from evalyard.sandboxes.protocol import Sink

OUTPUT_LIMIT = 16 * 2**20


class Capped:
    """Keeps the head and the tail of a stream, `limit` bytes in all."""

    def __init__(self, limit: int = OUTPUT_LIMIT) -> None:
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()
        self.dropped = 0

    def feed(self, data: bytes) -> None:
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        if (excess := len(self._tail) - self._half) > 0:
            del self._tail[:excess]
            self.dropped += excess

    def text(self) -> str:
        mark = f"\n[... {self.dropped:,} bytes truncated ...]\n" if self.dropped else ""
        return (self._head + mark.encode() + self._tail).decode(errors="replace")


class Until:
    """Hands a stream on as far as a closing line: the byte 0x1E, the token, an exit code."""

    def __init__(self, token: str, sink: Sink) -> None:
        self._marker = b"\x1e" + token.encode()
        self._sink = sink
        self._held = b""
        self.exit_code: asyncio.Future[int] = asyncio.get_running_loop().create_future()

    def feed(self, data: bytes) -> None:
        if self.exit_code.done():
            return
        data = self._held + data
        start = data.find(self._marker)
        if start < 0:
            start = data.rfind(b"\x1e", -len(self._marker))
            if start < 0 or not self._marker.startswith(data[start:]):
                start = len(data)
        self._held = data[start:]
        if start:
            self._sink(data[:start])
        code, newline, _ = self._held[len(self._marker) :].partition(b"\n")
        if newline:
            self._held = b""
            self.exit_code.set_result(int(code) if code.isdigit() else 255)

    def close(self) -> None:
        """Hands on what was held back in case it began the closing line, and nothing after."""
        if self._held:
            self._sink(self._held)
        self._held = b""
        self.exit_code.cancel()
