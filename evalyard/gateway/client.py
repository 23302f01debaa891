"""The HTTP client that carries the gateway's own requests, over connections that all share."""

import importlib
import os
import ssl
import sys
import threading
from collections.abc import AsyncIterator
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from evalyard.gateway.messages import Endpoint, Request, Response, response_headers
from evalyard.model.errors import AgentError

if TYPE_CHECKING:
    import aiohttp

_CONNECT_SECONDS = 10


class Client:
    """Holds the pooled connections. It keeps no cookies and follows no redirects."""

    def __init__(self) -> None:
        self._sessions: dict[str, aiohttp.ClientSession] = {}

    async def send(self, endpoint: Endpoint, request: Request) -> Response:
        """Makes one request. Raises `AgentError` if it gets no answer."""
        import aiohttp

        if endpoint.base_url not in self._sessions:
            self._sessions[endpoint.base_url] = _new_session(endpoint.base_url)
        url, headers = endpoint.url(request.path), endpoint.headers(request.headers)
        if "@" in url and urlsplit(url).password:
            headers.pop("authorization", None)  # The address has credentials of its own.
        try:
            answer = await self._sessions[endpoint.base_url].request(
                request.method, url, data=request.body, headers=headers, allow_redirects=False
            )
        except Exception as error:  # A SOCKS proxy's errors have no base class but this.
            lasting = isinstance(error, ValueError | aiohttp.ClientSSLError)
            raise no_answer(endpoint, error, retryable=not lasting) from error

        async def chunks() -> AsyncIterator[bytes]:
            try:
                while chunk := await answer.content.readany():
                    yield chunk
            except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
                raise no_answer(endpoint, error) from error

        async def close() -> None:
            answer.release()

        return Response(answer.status, response_headers(answer.headers), chunks(), close)

    async def close(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()


def warm_up() -> None:
    """Starts to import aiohttp, so that the first call need not wait for all of that."""
    if "aiohttp" not in sys.modules:
        threading.Thread(target=importlib.import_module, args=["aiohttp"]).start()


async def send_once(endpoint: Endpoint, request: Request) -> Response:
    """Makes a request over a connection that lasts only as long as the response."""
    client = Client()
    try:
        response = await client.send(endpoint, request)
    except BaseException:
        await client.close()
        raise

    async def close() -> None:
        await response.aclose()
        await client.close()

    return Response(response.status, response.headers, response.chunks, close)


def no_answer(endpoint: Endpoint, error: Exception, *, retryable: bool = True) -> AgentError:
    message = f"{endpoint.shown} gave no answer: {type(error).__name__}: {error}"
    return AgentError(message, retryable=retryable)


def _new_session(base_url: str) -> "aiohttp.ClientSession":
    import aiohttp

    parts = urlsplit(base_url)
    proxy = proxy_for(parts.scheme, parts.hostname or "")
    tls = tls_context(parts.scheme == "https" or (proxy or "").startswith("https:"))
    connector: aiohttp.TCPConnector
    if proxy and proxy.startswith("socks"):
        from aiohttp_socks import ProxyConnector

        address = proxy.replace("socks5h:", "socks5:", 1)
        connector, proxy = ProxyConnector.from_url(address, rdns=True, limit=0, ssl=tls), None
    else:
        connector = aiohttp.TCPConnector(limit=0, ssl=tls)
    return aiohttp.ClientSession(
        connector=connector,
        proxy=proxy,
        cookie_jar=aiohttp.DummyCookieJar(),
        # Waiting for a reply has no limit but the attempt's own.
        timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
    )


def proxy_for(scheme: str, host: str) -> str | None:
    """The proxy that the usual variables, such as `HTTPS_PROXY` and `NO_PROXY`, give a host."""
    if host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(host):
        return None
    proxies = getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def tls_context(needed: bool) -> ssl.SSLContext:
    """Trusts `SSL_CERT_FILE` or `SSL_CERT_DIR` if one is set, and else the usual authorities."""
    return _tls_context(needed, os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _tls_context(needed: bool, *trusted: str | None) -> ssl.SSLContext:
    """Loading the certificates is slow, so plain HTTP gets a context that trusts nobody."""
    if not needed:
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    import httpx

    return httpx.create_ssl_context()
