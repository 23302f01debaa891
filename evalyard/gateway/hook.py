"""Leads the model calls of in-process SDKs through the gateway, by way of httpx and httpx2.

A context variable ties each call to its turn. The request still goes out over the client's own
transport, so its proxy, certificates and timeouts apply.
"""

import importlib
import json
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, Literal, TypeVar
from weakref import WeakKeyDictionary

from evalyard.gateway.attempt import AttemptGateway, CallScope
from evalyard.gateway.call import Call
from evalyard.gateway.client import no_answer
from evalyard.gateway.formats import format_of, model_of, split_url
from evalyard.gateway.messages import Endpoint, Request, Response, response_headers
from evalyard.model.errors import AgentError, UsageError

T = TypeVar("T")

UNTIED = (
    "A model call could not be tied to its attempt. It came from a thread or task that was not "
    "started by the turn that it works for, such as a worker that serves a shared queue. With "
    "gateway=True, call the model from send() or from a task or thread that send() starts."
)
_LONG_TEXT = 20


class Tie:
    """What ties calls to one turn of an agent that has `gateway=True`."""

    def __init__(self, scope: CallScope, text: str) -> None:
        self.scope = scope
        self.text = text
        self.saw_stray = False
        """While it was open, a call was refused that may have been made for it."""


# `None` in a thread that is older than the hook, and "outside" in the rest of a run.
_tie: ContextVar[Tie | Literal["outside"] | None] = ContextVar("tie", default=None)
_open: set[Tie] = set()
_inputs: WeakKeyDictionary[AttemptGateway, list[str]] = WeakKeyDictionary()
"""What each attempt's agent has been sent so far."""
_originals: list[tuple[type, str, Any]] = []


def leave_alone() -> None:
    """Calls from this context, and from whatever it starts, are no agent's unless `tied`."""
    _tie.set("outside")


@contextmanager
def tied(scope: CallScope, text: str) -> Iterator[Tie]:
    """Model calls that are made inside it, also in new tasks and threads, belong to `scope`."""
    _install()
    tie = Tie(scope, text)
    if text:
        _inputs.setdefault(scope.gateway, []).append(text)
    token = _tie.set(tie)
    _open.add(tie)
    try:
        yield tie
    finally:
        _open.discard(tie)
        _tie.reset(token)


def remove() -> None:
    """Puts back all that was patched, unless another run in this process is using it."""
    while _originals and not _open:
        setattr(*_originals.pop())


def _patch(owner: type, name: str, replacement: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    _originals.append((owner, name, original))
    setattr(owner, name, wraps(original)(replacement))


def _install() -> None:
    if _originals:
        return
    for name in ("httpx", "httpx2"):
        with suppress(ModuleNotFoundError):
            _hook_clients(importlib.import_module(name))
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    def start_tied(self: Any) -> None:
        self.run = partial(_run_as, _tie.get(), self.run)
        start(self)

    def submit_tied(self: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return submit(self, _run_as, _tie.get(), partial(function, *args, **kwargs))

    _patch(threading.Thread, "start", start_tied)
    _patch(ThreadPoolExecutor, "submit", submit_tied)


def _run_as(tie: Tie | Literal["outside"] | None, function: Callable[[], T]) -> T:
    token = _tie.set(tie)
    try:
        return function()
    finally:
        _tie.reset(token)


def _hook_clients(httpx: Any) -> None:
    """Wraps whichever transport a client picks, so clients that exist already are hooked too."""

    class Body(httpx.SyncByteStream, httpx.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, response: Response) -> None:
            self._response = response

        async def __aiter__(self) -> AsyncIterator[bytes]:
            try:
                async for chunk in self._response.chunks:
                    yield chunk
            except AgentError as error:
                raise error.__cause__ or httpx.ReadError(str(error)) from None

        def __iter__(self) -> Iterator[bytes]:
            chunks = aiter(self)
            while (chunk := _run_blocking(_next(chunks))) is not None:
                yield chunk

        async def aclose(self) -> None:
            await self._response.aclose()

        def close(self) -> None:
            _run_blocking(self._response.aclose())

    def answer(response: Response) -> Any:
        return httpx.Response(response.status, headers=response.headers, stream=Body(response))

    class Hooked:
        def __init__(self, own: Any) -> None:
            self._own = own

        def handle_request(self, request: Any) -> Any:
            request.read()
            if call := _model_call(httpx, self._own, request, blocking=True):
                return answer(_run_blocking(_make(call)))
            return self._own.handle_request(request)

        async def handle_async_request(self, request: Any) -> Any:
            await request.aread()
            if call := _model_call(httpx, self._own, request, blocking=False):
                return answer(await _make(call))
            return await self._own.handle_async_request(request)

    def transport_for_url(pick: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def hooked(client: Any, url: Any) -> Any:
            own, tie = pick(client, url), _tie.get()
            if tie == "outside" or (tie is None and not _open) or not split_url(url.path):
                return own
            # An app in this process is no provider, though it may call one.
            return (
                own if isinstance(own, httpx.ASGITransport | httpx.WSGITransport) else Hooked(own)
            )

        return hooked

    for client in (httpx.Client, httpx.AsyncClient):
        _patch(client, "_transport_for_url", transport_for_url(client._transport_for_url))


def _model_call(httpx: Any, own: Any, sent: Any, *, blocking: bool) -> Call | None:
    """`None` for a request that only has the address of one, such as a mail API's `/messages`."""
    address = split_url(str(sent.url))
    if address is None:
        return None
    request = Request(sent.method, address[1], dict(sent.headers), sent.content)
    wire = format_of(request)
    if wire is None or wire.prompt_field not in request.json:
        return None
    if model_of(request) is None and wire.name != "chat":
        return None
    transport = partial(_send_over, httpx, own, sent, blocking)
    endpoint = Endpoint(address[0], auth="caller")
    return Call(endpoint, request, wire, transport=transport, blocking=blocking)


async def _make(call: Call) -> Response:
    tie = _tie.get()
    if not isinstance(tie, Tie) or tie not in _open or _is_for_another(call, tie):
        for suspect in list(_open):
            suspect.saw_stray = True
        return _refusal(UNTIED)
    try:
        response = await tie.scope.gateway.relay(call, tie.scope)
    except (AgentError, UsageError) as error:
        if error is call.error and error.__cause__:  # The SDK knows its own transport's errors.
            raise error.__cause__ from None
        return _refusal(str(error))
    if call.error:  # It has had its retries.
        response.headers = {**response.headers, "x-should-retry": "false"}
    return response


def _is_for_another(call: Call, tie: Tie) -> bool:
    """A worker that one turn started looks like that turn, but its prompt is another's."""
    assert call.format is not None
    texts = list(_texts(call.request.json[call.format.prompt_field]))
    own = _inputs.get(tie.scope.gateway, [""])
    if any(sent in text for sent in reversed(own) for text in reversed(texts)):
        return False
    unserved = (other.text for other in list(_open) if other.text and not other.scope.calls)
    for wanted in unserved:
        if any(wanted in text if len(wanted) >= _LONG_TEXT else wanted == text for text in texts):
            tie.scope.gateway.fail(AgentError(UNTIED))
            return True
    return False


def _texts(prompt: Any) -> Iterator[str]:
    """What the user says in a prompt of any format."""
    if isinstance(prompt, str):
        yield prompt
    elif isinstance(prompt, list):
        for part in prompt:
            yield from _texts(part)
    elif isinstance(prompt, dict) and prompt.get("role", "user") == "user":
        yield from _texts([prompt.get(key) for key in ("content", "parts", "text")])


def _refusal(message: str) -> Response:
    error = {"type": "invalid_request_error", "message": f"Evalyard: {message}"}
    headers = {"content-type": "application/json", "x-should-retry": "false"}
    return Response.of(400, headers, json.dumps({"type": "error", "error": error}).encode())


async def _send_over(
    httpx: Any, own: Any, sent: Any, blocking: bool, endpoint: Endpoint, request: Request
) -> Response:
    """Makes one request over the client's own transport."""
    headers = endpoint.headers(request.headers)
    again = httpx.Request(
        sent.method, sent.url, headers=headers, content=request.body, extensions=sent.extensions
    )
    token = _tie.set("outside")  # The transport may have a client of its own.
    try:
        answer = own.handle_request(again) if blocking else await own.handle_async_request(again)
    except httpx.TransportError as error:
        raise _no_answer(httpx, endpoint, error) from error
    finally:
        _tie.reset(token)

    async def chunks() -> AsyncIterator[bytes]:
        try:
            if blocking:
                for chunk in answer.iter_bytes():
                    yield chunk
            else:
                async for chunk in answer.aiter_bytes():
                    yield chunk
        except httpx.RequestError as error:
            raise _no_answer(httpx, endpoint, error) from error

    async def close() -> None:
        if blocking:
            answer.close()
        else:
            await answer.aclose()

    return Response(answer.status_code, response_headers(answer.headers), chunks(), close)


def _no_answer(httpx: Any, endpoint: Endpoint, error: Exception) -> AgentError:
    """What follows the client's own read timeout is the client's to decide."""
    return no_answer(endpoint, error, retryable=not isinstance(error, httpx.ReadTimeout))


async def _next(chunks: AsyncIterator[bytes]) -> bytes | None:
    return await anext(chunks, None)


def _run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Runs a blocking call's coroutine, which never suspends and so needs no event loop."""
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    work.close()
    raise RuntimeError("A blocking model call tried to use an event loop.")
