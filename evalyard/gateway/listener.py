"""The gateway's HTTP side, for a program in a sandbox."""

import asyncio
import json
import re
import secrets
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import replace
from urllib.parse import parse_qsl, urlencode

import h11

from evalyard.gateway.attempt import AttemptGateway
from evalyard.gateway.call import Call
from evalyard.gateway.errors import is_account_trouble
from evalyard.gateway.formats import format_of
from evalyard.gateway.messages import Auth, Endpoint, Request, Response
from evalyard.gateway.withholding import Withheld, without_hosted_tools
from evalyard.model.errors import AgentError
from evalyard.runtime.connections import Connection, next_event
from evalyard.runtime.secrets import clip, mask

MAX_BODY = 128 * 2**20
# A key also opens files, batches, fine-tuning and the account, none of which is served.
_SERVED = re.compile(
    r"POST (/v\d\w*)?/(messages(/count_tokens)?|responses(/compact|/input_tokens)?"
    r"|chat/completions|embeddings|models/[\w.-]+:"
    r"(generateContent|streamGenerateContent|countTokens|embedContent|batchEmbedContents))"
    r"|GET (/v\d\w*)?/models(/\w[\w.:-]*)?",
    re.ASCII,
)
_SERVED_WITH_NETWORK = re.compile(r"POST (/v1)?/alpha/search")  # Codex's web search.


class Listener:
    """Serves one attempt's sandbox, and only the endpoints that were added.

    Args:
        gateway: The attempt's, which makes the calls.
        has_network: Without it, the provider is not allowed to reach the internet either.
        model: The model that the user chose.
        log: Is told what was refused.
    """

    def __init__(
        self,
        gateway: AttemptGateway,
        *,
        has_network: bool,
        model: str | None = None,
        log: Callable[[str], None],
    ) -> None:
        self._gateway = gateway
        self._has_network = has_network
        self._model = model
        self._log = log
        self._has_answered = False
        self._tokens: dict[Endpoint, str] = {}

    def add(self, endpoint: Endpoint) -> str:
        """Gives the path that stands for the endpoint.

        It cannot be guessed, since the sandbox's loopback may be shared with this host.
        """
        return "/" + self._tokens.setdefault(endpoint, f"gateway-{secrets.token_hex(16)}")

    async def serve(self, client: Connection) -> None:
        """Answers a connection's requests. A client that hangs up cancels its call."""
        http = h11.Connection(h11.SERVER)
        with suppress(h11.ProtocolError):
            while request := await _read_request(http, client):
                answering = asyncio.create_task(self._answer(request, http, client))
                listening = asyncio.ensure_future(client.receive())
                try:
                    await asyncio.wait([answering, listening], return_when=asyncio.FIRST_COMPLETED)
                    if listening.done() and not listening.result():
                        return
                    await answering
                    http.start_next_cycle()
                    http.receive_data(await listening)
                finally:
                    answering.cancel()
                    listening.cancel()
                    await asyncio.gather(answering, listening, return_exceptions=True)

    async def _answer(self, request: Request, http: h11.Connection, client: Connection) -> None:
        async with aclosing(await self._response(request)) as response:
            headers = [pair for pair in response.headers.items() if pair[0] != "set-cookie"]
            await client.send(http.send(h11.Response(status_code=response.status, headers=headers)))
            # The client sees a stream that breaks off, as it would without the gateway.
            with suppress(AgentError):
                async for chunk in response.chunks:
                    if request.method != "HEAD":
                        await client.send(http.send(h11.Data(chunk)))
                await client.send(http.send(h11.EndOfMessage()))

    async def _response(self, request: Request) -> Response:
        try:
            endpoint, request = self._admit(request)
        except Withheld as refusal:
            if request.method == "POST":
                self._log(f"The gateway refused a request. {refusal}")
            return _error(refusal.status, str(refusal))
        call = Call(endpoint, request, format_of(request))
        try:
            response = await self._gateway.relay(call)
            if call.error is not None and self._is_hopeless(call.error, response.status):
                raise call.error
            if response.status >= 400:  # A provider may quote the key that it refuses.
                text = mask((await response.read()).decode(errors="replace"))
                return Response.of(response.status, response.headers, text.encode())
        except Exception as error:
            # The gateway has retried already, and in a subagent the program would just go on.
            self._gateway.fail(error)
            return _error(400, mask(str(error)))
        self._has_answered |= call.format is not None
        return response

    def _is_hopeless(self, error: AgentError, status: int) -> bool:
        """Other refusals are the program's to handle, as when it must compact its history."""
        if status in (401, 403) and self._has_answered:
            return False  # The key works, though not for a second model that the program tried.
        return error.retryable or is_account_trouble(str(error), status)

    def _admit(self, request: Request) -> tuple[Endpoint, Request]:
        path, _, query = request.path.partition("?")
        token, _, path = path.removeprefix("/").partition("/")
        endpoint = next((one for one, its in self._tokens.items() if its == token), None)
        if endpoint is None:
            raise Withheld("This is no base URL that the gateway has given out.", 404)
        asked = f"{request.method} /{path}"
        if not (
            _SERVED.fullmatch(asked)
            or (self._has_network and _SERVED_WITH_NETWORK.fullmatch(asked))
        ):
            raise Withheld(f"It passes on only model calls, and not {clip(asked, 200)}.", 404)
        if len(request.body) > MAX_BODY:
            raise Withheld(f"A request may hold {MAX_BODY // 2**20} MiB.", 413)
        if endpoint.auth != "caller":
            endpoint = replace(endpoint, auth=_header_for_key(request))
            query = urlencode([pair for pair in parse_qsl(query) if pair[0] != "key"])
        request = replace(request, path=f"/{path}?{query}".removesuffix("?"))
        if not self._has_network:
            request = without_hosted_tools(request, self._model)
        return endpoint, request


def _header_for_key(request: Request) -> Auth:
    """The key goes where the program has put its placeholder."""
    if "x-api-key" in request.headers:
        return "x-api-key"
    if "x-goog-api-key" in request.headers or re.search("[?&]key=", request.path):
        return "x-goog-api-key"
    return "bearer"


async def _read_request(http: h11.Connection, client: Connection) -> Request | None:
    head = await next_event(http, client)
    if not isinstance(head, h11.Request):
        return None
    if http.they_are_waiting_for_100_continue:
        await client.send(b"HTTP/1.1 100 Continue\r\n\r\n")
    body = bytearray()
    while isinstance(event := await next_event(http, client), h11.Data):
        if len(body) <= MAX_BODY:
            body += event.data
    headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
    return Request(head.method.decode(), head.target.decode(), headers, bytes(body))


def _error(status: int, message: str) -> Response:
    error = {"type": "invalid_request_error", "message": f"Evalyard's gateway: {message}"}
    body = json.dumps({"type": "error", "error": error}).encode()
    return Response.of(status, {"content-type": "application/json"}, body)
