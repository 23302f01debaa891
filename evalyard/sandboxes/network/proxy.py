"""The HTTP proxy on this host through which a sandbox reaches the hosts in `allow_hosts=`."""

import asyncio
import base64
from collections.abc import Sequence
from contextlib import closing
from ipaddress import ip_address
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import h11

from evalyard.runtime.connections import Connection, forward, next_event, over_streams, splice
from evalyard.sandboxes.network.hosts import ANY_HOST, is_allowed, loopback_ports

_CONNECT_SECONDS = 30
_REPLACED = (b"host", b"connection", b"proxy-connection", b"proxy-authorization")


class Proxy:
    """Serves one sandbox. Names are resolved here, so the sandbox needs no DNS."""

    def __init__(self) -> None:
        self.hosts: Sequence[str] = ()
        self.forwarded: set[int] = set()
        """The ports of the sandbox's loopback that stand for the same ports of this host's."""

    async def serve_loopback(self, port: int, client: Connection) -> None:
        """Programs never ask a proxy for `localhost`, so such a port is forwarded as it is."""
        if port in loopback_ports(self.hosts):
            await forward("localhost", port, client)

    async def serve(self, client: Connection) -> None:
        try:
            request, early_data = await _read_head(client)
            is_tunnel = request.method == b"CONNECT"
            url = urlsplit(("https://" if is_tunnel else "") + request.target.decode())
            host, port = url.hostname or "", url.port or (443 if is_tunnel else 80)
            if not host or not (is_tunnel or url.scheme == "http"):
                raise ValueError("it is no request to a proxy")
        except (h11.ProtocolError, ValueError) as error:
            return await _refuse(client, 400, f"The request is malformed: {error}")
        onward, target = _own_proxy(url), None
        if is_allowed(self.hosts, host, port):
            target = host
        elif ANY_HOST in self.hosts:
            target = await _public_address(host, resolved_onward=onward is not None)
        if target is None:
            return await _refuse(client, 403, f"{host}:{port} is not in allow_hosts")
        address = (onward.hostname, onward.port or 80) if onward else (target, port)
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                secure = onward is not None and onward.scheme == "https"
                reader, writer = await asyncio.open_connection(*address, ssl=secure or None)
        except (OSError, ValueError) as error:
            reason = type(error).__name__
            return await _refuse(client, 502, f"{host}:{port} cannot be reached ({reason})")
        with closing(writer):
            if is_tunnel and not onward:
                await client.send(b"HTTP/1.1 200 Connection established\r\n\r\n")
            else:
                writer.write(_head(request, url, port, onward))
            writer.write(early_data)
            await splice(client, over_streams(reader, writer))
        return None


def variables(port: int) -> dict[str, str]:
    """What sends a program's requests to the proxy on this port."""
    names = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
    return dict.fromkeys(names, f"http://127.0.0.1:{port}") | {"NODE_USE_ENV_PROXY": "1"}


async def _read_head(client: Connection) -> tuple[h11.Request, bytes]:
    """The request's line and headers, and what has come after them."""
    parser = h11.Connection(h11.SERVER)
    event = await next_event(parser, client)
    if not isinstance(event, h11.Request):
        raise ConnectionResetError
    return event, parser.trailing_data[0]


async def _public_address(host: str, resolved_onward: bool) -> str | None:
    """The address to connect to, unless the name leads to this host or its private network."""
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None)
    except (OSError, ValueError):
        return host if resolved_onward else None
    addresses = [str(entry[4][0]) for entry in found]
    return addresses[0] if all(ip_address(one).is_global for one in addresses) else None


def _own_proxy(url: SplitResult) -> SplitResult | None:
    """The proxy through which this host itself reaches that URL."""
    proxy = getproxies().get(url.scheme)
    if not proxy or proxy_bypass(url.netloc):
        return None
    return urlsplit(proxy if "://" in proxy else f"http://{proxy}")


def _head(request: h11.Request, url: SplitResult, port: int, onward: SplitResult | None) -> bytes:
    """The request again, naming only the host that was checked, and for one exchange only."""
    host = f"[{url.hostname}]" if ":" in str(url.hostname) else url.hostname
    authority = f"{host}:{port}"
    if request.method == b"CONNECT":
        target, lines = authority, [f"Host: {authority}"]
    else:
        authority = authority.removesuffix(":80")
        path = (url.path or "/") + (f"?{url.query}" if url.query else "")
        target = f"http://{authority}{path}" if onward else path
        lines = [f"Host: {authority}", "Connection: close"]
        kept = (pair for pair in request.headers if pair[0] not in _REPLACED)
        lines += (b": ".join(pair).decode("latin-1") for pair in kept)
    if onward and onward.username:
        login = unquote(f"{onward.username}:{onward.password or ''}")
        lines.append(f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}")
    first = f"{request.method.decode()} {target} HTTP/{request.http_version.decode()}"
    return "\r\n".join([first, *lines, "", ""]).encode("latin-1")


async def _refuse(client: Connection, status: int, reason: str) -> None:
    """Clients show the status line of a refused tunnel, and not its body, so both say why."""
    text = ascii(reason)[1:-1]
    head = f"HTTP/1.1 {status} {text}\r\nContent-Length: {len(text) + 1}\r\nConnection: close"
    await client.send(f"{head}\r\n\r\n{text}\n".encode())
