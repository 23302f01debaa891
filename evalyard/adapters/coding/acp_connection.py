"""A JSON-RPC connection to a program in the sandbox."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from acp import RequestError
from acp.connection import Connection

from evalyard.adapters.coding.program import ending
from evalyard.adapters.coding.transcript import Json
from evalyard.gateway.errors import error_for_status
from evalyard.model.errors import AgentError
from evalyard.sandboxes.protocol import Process

_STDERR_KEPT = 2**16


class Peer:
    """Besides making requests, it keeps the lines that the program prints, for the parser."""

    def __init__(self, name: str, process: Process, ask: Callable[[Json], Awaitable[Json]]) -> None:
        self.name = name
        self._ask = ask
        self._stdout, self._stderr = bytearray(), bytearray()
        self._reader = asyncio.StreamReader()
        self._pumps = [
            asyncio.create_task(self._pump_stdout(process.stdout)),
            asyncio.create_task(self._pump_stderr(process.stderr)),
        ]
        self.connection = Connection(self._handle, process.stdin, self._reader)

    async def request(self, method: str, **params: Any) -> Json:
        """Raises `AgentError` if the program refuses, or has gone."""
        try:
            return await self.connection.send_request(method, params) or {}
        except RequestError as error:
            # Some programs pass on the status with which their model refused them.
            status = error.code if 400 <= error.code < 600 else None
            message = f"{self.name} refused {method}: {error} {error.data or ''}".rstrip()
            raise error_for_status(message, status) from None
        except ConnectionError:
            await asyncio.wait(self._pumps, timeout=1)
            printed = ending(self._stderr.decode(errors="replace"))
            raise AgentError(f"{self.name} exited before it answered {method}. {printed}") from None

    def take_lines(self) -> list[str]:
        """The whole lines that it has printed since the last call."""
        lines, _, self._stdout = self._stdout.rpartition(b"\n")
        return lines.decode(errors="replace").split("\n")

    async def close(self) -> None:
        for pump in self._pumps:
            pump.cancel()
        await self.connection.close()

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Json | None:
        if is_notification:
            return None
        if method != "session/request_permission":
            raise RequestError.method_not_found(method)
        return {"outcome": await self._ask(params)}

    async def _pump_stdout(self, stream: asyncio.StreamReader) -> None:
        try:
            while chunk := await stream.read(2**16):
                self._stdout += chunk
                self._reader.feed_data(chunk)
        finally:
            self._reader.feed_eof()

    async def _pump_stderr(self, stream: asyncio.StreamReader) -> None:
        while chunk := await stream.read(2**16):
            self._stderr = (self._stderr + chunk)[-_STDERR_KEPT:]
