"""Keeps a copy of an attempt's model calls as they pass."""

import json
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from evalyard.gateway.attempt import Provider
from evalyard.gateway.call import Call
from evalyard.gateway.messages import Json, Response
from evalyard.gateway.recordings.files import RecordedCall, Recording
from evalyard.gateway.recordings.noise import Period
from evalyard.gateway.recordings.requests import operation_of, parts_of
from evalyard.gateway.recordings.streams import joined_events
from evalyard.model.errors import AgentError
from evalyard.runtime.secrets import remember


class CallRecorder:
    """A provider that asks `live`. No header of a request, and so no key, is kept."""

    def __init__(self, live: Provider) -> None:
        self._live = live
        self._started = datetime.now().astimezone()
        self._calls: list[RecordedCall] = []

    async def __call__(self, call: Call) -> Response:
        parts, answered_before = parts_of(call), len(self._calls)
        if call.endpoint.auth == "caller":  # An SDK's key may be in no variable.
            for name in ("authorization", "x-api-key", "x-goog-api-key", "api-key"):
                remember(call.request.headers.get(name, "").removeprefix("Bearer "))
        response = await self._live(call)
        chunks: list[bytes] = []
        is_open = True

        def keep() -> None:
            nonlocal is_open
            if is_open:
                is_open = False
                meanwhile = [other.role for other in self._calls[answered_before:]]
                overlaps = call.role == "agent" and "agent" in meanwhile
                answer = _written(response, b"".join(chunks))
                self._calls.append(
                    RecordedCall(call.role, operation_of(call), parts, answer, overlaps)
                )

        async def copied() -> AsyncIterator[bytes]:
            nonlocal is_open
            try:
                async for chunk in response.chunks:
                    chunks.append(chunk)
                    yield chunk
            except AgentError:  # The connection broke, and what counts is the agent's next try.
                is_open = False
                raise
            keep()

        async def close() -> None:
            keep()  # A client may hang up once it has the last event.
            await response.aclose()

        if response.body is None:
            return Response(response.status, response.headers, copied(), close)
        chunks.append(response.body)
        keep()
        return response

    def recording(self) -> Recording:
        return Recording(list(self._calls), Period(self._started, datetime.now().astimezone()))


def _written(response: Response, body: bytes) -> Json:
    written: dict[str, Any] = {"status": response.status}
    with suppress(ValueError):
        if response.is_stream:
            return written | {"events": joined_events(body)}
        return written | {"json": json.loads(body)}
    kind = response.headers.get("content-type", "text/plain")
    return written | {"content_type": kind, "text": body.decode(errors="replace")}
