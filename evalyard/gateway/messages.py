"""What passes through the gateway: a request to an endpoint, and its response."""

import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

from pydantic_core import PydanticSerializationError, to_json

from evalyard.model.errors import UsageError
from evalyard.runtime.secrets import read_secret, remember_address

Json = dict[str, Any]
Auth = Literal["bearer", "x-api-key", "x-goog-api-key", "caller"]

_KEY_HEADERS = frozenset({"authorization", "x-api-key", "x-goog-api-key", "api-key"})
_CONNECTION_HEADERS = frozenset(
    {"host", "connection", "keep-alive", "upgrade", "te", "expect", "proxy-authorization"}
    | {"content-length", "transfer-encoding", "accept-encoding"}
)


@dataclass(frozen=True)
class Endpoint:
    """A provider's address, and where its key is.

    `auth` is the header that carries the key. With "caller", a request brings its own.
    """

    base_url: str
    api_key_env: str | None = None
    auth: Auth = "bearer"

    @cached_property
    def shown(self) -> str:
        """The address without the password or query that it may have."""
        remember_address(self.base_url)
        return re.sub(r"(?<=//)[^/]*@|\?.*", "", self.base_url)

    def url(self, path: str) -> str:
        """The address of `path`, with the queries of both."""
        base, _, own_query = self.base_url.partition("?")
        path, _, query = path.partition("?")
        queries = "&".join(filter(None, (own_query, query)))
        return base.rstrip("/") + path + (f"?{queries}" if queries else "")

    def key_header(self) -> dict[str, str]:
        """Raises `UsageError` when the variable that should hold the key does not."""
        if self.api_key_env is None:
            return {}
        key = read_secret(self.api_key_env)
        if key is None:
            raise UsageError(f"{self.api_key_env} is not set. It holds the key for {self.shown}.")
        if self.auth == "bearer":
            return {"authorization": f"Bearer {key}"}
        return {self.auth: key}

    def headers(self, given: Mapping[str, str]) -> dict[str, str]:
        """What the provider is sent: the caller's headers, with this endpoint's key."""
        kept = {name: value for name, value in given.items() if name not in _CONNECTION_HEADERS}
        if self.auth == "caller":
            return kept
        for name in _KEY_HEADERS:
            kept.pop(name, None)
        return kept | self.key_header()


@dataclass(frozen=True)
class Request:
    """`path` follows the endpoint's base URL and may have a query. Header names are lower case."""

    method: str
    path: str
    headers: Mapping[str, str]
    body: bytes

    @classmethod
    def post(cls, path: str, body: Json) -> Self:
        return cls("POST", path, {"content-type": "application/json"}, b"").with_json(body)

    @cached_property
    def json(self) -> Json:
        """The body's object, or an empty one if it is anything else. Do not change it in place."""
        try:
            parsed = json.loads(self.body)
        except (ValueError, RecursionError):
            return {}
        return parsed if isinstance(parsed, dict) else {}

    def with_json(self, body: Json) -> Self:
        request = replace(self, body=_encoded(body))
        vars(request)["json"] = body  # Saves parsing it again.
        return request


class Response:
    """An answer whose body may still be arriving. Whoever gets one reads it or closes it.

    The chunks are decompressed, and reading them raises `AgentError` if the connection breaks.
    """

    def __init__(
        self,
        status: int,
        headers: Mapping[str, str],
        chunks: AsyncIterator[bytes],
        close: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.status = status
        self.headers = headers
        self.chunks = chunks
        self.body: bytes | None = None
        """The whole body, if it was there from the start."""
        self._close = close

    @classmethod
    def of(cls, status: int, headers: Mapping[str, str], body: bytes) -> Self:
        """A response that is whole already."""
        response = cls(status, headers, _once(body))
        response.body = body
        return response

    @property
    def is_stream(self) -> bool:
        return "text/event-stream" in self.headers.get("content-type", "")

    async def read(self) -> bytes:
        if self.body is not None:
            return self.body
        try:
            return b"".join([chunk async for chunk in self.chunks])
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        close, self._close = self._close, None
        if close is not None:
            await close()


def response_headers(received: Mapping[str, str]) -> dict[str, str]:
    """A provider's headers in lower case, less those that describe only its own connection."""
    headers = {name.lower(): value for name, value in received.items()}
    for name in ("content-encoding", "content-length", "transfer-encoding", "connection"):
        headers.pop(name, None)
    return headers


def _encoded(body: Json) -> bytes:
    """Pydantic's encoder takes a fraction of the time, but refuses half a surrogate pair."""
    try:
        return to_json(body)
    except PydanticSerializationError:
        return json.dumps(body).encode()


async def _once(body: bytes) -> AsyncIterator[bytes]:
    yield body
