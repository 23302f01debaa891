"""`ctx.http`: a client for each session, over connections that all attempts share."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from weakref import WeakKeyDictionary

import httpx

from evalyard.gateway.client import proxy_for, tls_context

# Waiting for a reply has no limit but the attempt's own.
_TIMEOUT = httpx.Timeout(None, connect=10)

_transports: WeakKeyDictionary[asyncio.AbstractEventLoop, "_Connections"] = WeakKeyDictionary()


def session_client() -> httpx.AsyncClient:
    return httpx.AsyncClient(transport=_Shared(), timeout=_TIMEOUT)


class _Shared(httpx.AsyncBaseTransport):
    """Closing a session's client leaves the connections to the other sessions."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        loop = asyncio.get_running_loop()
        if loop not in _transports:
            _transports[loop] = _Connections()
        return await _transports[loop].send(request)


class _Connections:
    """One single-connection pool per request in flight.

    httpx scans its whole pool for each request, which takes longer than the request itself once
    a hundred are in flight.
    """

    def __init__(self) -> None:
        self._idle: defaultdict[tuple[str, bytes], list[httpx.AsyncHTTPTransport]]
        self._idle = defaultdict(list)

    async def send(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        idle = self._idle[url.scheme, url.netloc]
        pool = idle.pop() if idle else _new_pool(url)
        response = await pool.handle_async_request(request)
        assert isinstance(response.stream, httpx.AsyncByteStream)
        response.stream = _Returning(response.stream, lambda: idle.append(pool))
        return response


class _Returning(httpx.AsyncByteStream):
    def __init__(self, stream: httpx.AsyncByteStream, give_back: Callable[[], None]) -> None:
        self._stream = stream
        self._give_back = give_back

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._stream)

    async def aclose(self) -> None:
        await self._stream.aclose()
        self._give_back()


def _new_pool(url: httpx.URL) -> httpx.AsyncHTTPTransport:
    proxy = proxy_for(url.scheme, url.host)
    return httpx.AsyncHTTPTransport(verify=tls_context(url.scheme == "https"), proxy=proxy)
