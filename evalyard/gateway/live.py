"""Calls to a real provider: paced, and retried in place."""

import asyncio
import random
import re
import threading
import time
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import CancelledError
from functools import partial
from pathlib import Path

from evalyard.gateway.call import Call
from evalyard.gateway.client import Client
from evalyard.gateway.errors import error_for_status, retry_after_seconds
from evalyard.gateway.formats import WireFormat, fault_in, stream_events
from evalyard.gateway.messages import Response
from evalyard.gateway.pacing import Pacer, Ticket
from evalyard.gateway.queues import CallQueue
from evalyard.model.errors import AgentError
from evalyard.model.settings import RateLimit
from evalyard.model.usage import Usage
from evalyard.runtime.digest import digest
from evalyard.runtime.secrets import clip

RETRY_WAITS = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
"""Before each retry of a call that failed for another reason than a rate limit."""
_RETRIES_IF_NEVER_ANSWERED = 3
_MOST_REFUSALS = 100
_WAIT_IN_BODY = re.compile(r'(?:"retryDelay": *"|try again in )([0-9]+(?:\.[0-9]+)?)(ms|s)\b')
_TOO_LARGE_FOR_THE_LIMIT = re.compile("request too large", re.IGNORECASE)


class _Stagger:
    """Lets a run's first calls start a few at a time, with rounds of the event loop in between.

    A busy loop needs several rounds to connect, send and read. Without this, a whole wave of calls
    would be on its way before the first refusal was seen. An idle loop's rounds take no time.
    """

    def __init__(self) -> None:
        self._calls_left = 300
        self._places = asyncio.Semaphore(8)

    async def wait(self) -> None:
        if self._calls_left > 0:
            self._calls_left -= 1
            await self._places.acquire()
            self._release_after(rounds=8)

    def _release_after(self, rounds: int) -> None:
        if rounds:
            asyncio.get_running_loop().call_soon(self._release_after, rounds - 1)
        else:
            self._places.release()


class LiveProvider:
    """Holds the connections, and one queue for each endpoint and model.

    `rate_limits` is what the config states, by model or base URL. `notice` is told of each
    refusal for a rate limit, always in the same words for one queue.
    """

    def __init__(
        self,
        rate_limits: Mapping[str, RateLimit] | None = None,
        notice: Callable[[str], None] = lambda text: None,
    ) -> None:
        self._notice = notice
        self.machines = 1
        """The number of machines among which each stated limit is divided."""
        self._rate_limits = {_plain(key): limit for key, limit in (rate_limits or {}).items()}
        self._folder: Path | None = None
        self._client = Client()
        self._stagger = _Stagger()
        self._queues: dict[tuple[str, str | None], CallQueue] = {}
        self._lock = threading.Lock()

    async def __call__(self, call: Call) -> Response:
        """The first response that is not worth retrying. Raises `AgentError` if there is none."""
        if call.format is None:
            return await (call.transport or self._client.send)(call.endpoint, call.request)
        queue = self._queue(call)
        if call.transport is None:  # Only the gateway's own client is sure to be on one loop.
            await self._stagger.wait()
        retry_in, failures = None, 0
        while True:
            ticket = await _take_turn(call, queue, retry_in)
            response = await self._try(call, call.format)
            headers = response.headers if response else {}
            error = call.error
            with queue.pacer.locked() as pacer:
                now = time.monotonic()
                if error is None:
                    pacer.accepted(ticket, headers, now)
                    call.on_usage = partial(_tell_usage, queue, ticket, call.format)
                    retry_in = None
                elif not error.retryable:
                    retry_in = None
                elif call.fault and call.fault.status == 429:
                    retry_in = pacer.refused(ticket, headers, str(error), error.retry_after, now)
                    if pacer.hopeless or call.retries >= _MOST_REFUSALS:
                        retry_in = None
                elif call.status is None and pacer.answered and not failures:
                    retry_in, failures = 0, 1  # The server has closed an idle connection.
                else:
                    retry_in = _backoff(failures, error, pacer)
                    failures += 1
            if retry_in is not None:
                call.retries += 1
                if call.fault and call.fault.status == 429:
                    self._notice(
                        f"{call.model or 'The model'} at {call.endpoint.shown} has reached a rate "
                        "limit. Its calls now wait their turn, off the attempts' clocks."
                    )
            elif response is not None:
                return response
            else:
                assert error is not None
                raise error

    def share(self, folder: Path) -> None:
        """Keeps the queues' pace in this folder, for other processes to follow."""
        with self._lock:
            self._folder = folder
            for key, queue in self._queues.items():
                queue.pacer.attach(folder / digest(ascii(key)))

    async def close(self) -> None:
        if self._queues and not self._any_limit_applied():
            called = ", ".join(f"{model} at {url}" for url, model in self._queues)
            self._notice(f"No key of rate_limits names a model that this run called: {called}.")
        await self._client.close()
        for queue in self._queues.values():
            queue.pacer.close()

    def _any_limit_applied(self) -> bool:
        called = {"*", *(name for key in self._queues for name in key)}
        return not self._rate_limits or not called.isdisjoint(self._rate_limits)

    async def _try(self, call: Call, wire: WireFormat) -> Response | None:
        """Reads as much as it takes to know that the call has not failed, and sets `call.error`."""
        call.reply = call.fault = call.error = call.status = call.first_token_at = None
        call.sent_at = time.monotonic()
        try:
            response = await (call.transport or self._client.send)(call.endpoint, call.request)
            call.status, body = response.status, b""
            if response.is_stream and response.status == 200:
                body, speaking = await _read_preamble(response, wire)
                if speaking:
                    call.first_token_at = time.monotonic()
                    if not call.whole:
                        chunks = _starting_with(body, response.chunks)
                        return Response(response.status, response.headers, chunks, response.aclose)
            body += await response.read()
        except AgentError as error:
            call.error = error
            return None
        call.read(response, body)
        call.error = error_of(call, response)
        return Response.of(response.status, response.headers, body)

    def _queue(self, call: Call) -> CallQueue:
        url, model = key = (_plain(call.endpoint.shown), call.model)
        with self._lock:
            if key not in self._queues:
                limits = self._rate_limits
                limit = limits.get(model or "") or limits.get(url) or limits.get("*")
                given = limit.per_minute() if limit else {}
                stated = {unit: amount / self.machines for unit, amount in given.items()}
                self._queues[key] = queue = CallQueue(Pacer.stated(stated, time.monotonic()))
                if self._folder:
                    queue.pacer.attach(self._folder / digest(ascii(key)))
            return self._queues[key]


def _plain(url: str) -> str:
    """Some clients count `/v1` as part of the base URL, and others as part of the path."""
    return url.rstrip("/").removesuffix("/v1")


def error_of(call: Call, response: Response) -> AgentError | None:
    """What the call's fault, if it has one, means for the attempt."""
    if call.fault is None:
        return None
    status, problem, _ = call.fault
    endpoint = call.endpoint
    message = f"{endpoint.shown} {clip(problem, 600)}"
    if status in (401, 403) and endpoint.api_key_env is None and endpoint.auth != "caller":
        message += " No key was sent: name its variable with api_key_env=."
    if status == 429 and _TOO_LARGE_FOR_THE_LIMIT.search(problem):
        return AgentError(message)
    return error_for_status(message, status, _wait_asked_for(response, problem))


def _wait_asked_for(response: Response, problem: str) -> float | None:
    """Gemini, and OpenAI inside a stream, say it only in the body."""
    wait = retry_after_seconds(response.headers.get("retry-after"))
    if wait is None and (said := _WAIT_IN_BODY.search(problem)):
        return float(said[1]) / (1000 if said[2] == "ms" else 1)
    return wait


async def _take_turn(call: Call, queue: CallQueue, retry_in: float | None) -> Ticket:
    """The attempt may end, or its budget run out, while the call waits."""
    if call.record is not None or retry_in is not None:
        call.check(call)
    ticket = queue.join(len(call.request.body), retry_in=retry_in)
    if isinstance(ticket, Ticket):
        return ticket
    try:
        ticket = await call.wait_for(ticket)
    except CancelledError:  # Of a blocked thread. A task gets asyncio's, which is another class.
        raise AgentError("The attempt ended while its model call was waiting.") from None
    call.check(call)
    return ticket


def _backoff(failures: int, error: AgentError, pacer: Pacer) -> float | None:
    """An endpoint that has never answered is more likely misspelt than busy."""
    waits = RETRY_WAITS if pacer.answered else RETRY_WAITS[:_RETRIES_IF_NEVER_ANSWERED]
    if failures >= len(waits):
        return None
    if error.retry_after is not None:
        return error.retry_after if error.retry_after <= 60 else None
    return waits[failures] * random.uniform(0.75, 1.25)


def _tell_usage(queue: CallQueue, ticket: Ticket, wire: WireFormat, usage: Usage) -> None:
    counted = (usage.input_tokens or 0) + (usage.cache_write_tokens or 0)
    if wire.name != "anthropic":  # There, cache reads do not count against the limit.
        counted += usage.cache_read_tokens or 0
    with queue.pacer.locked() as pacer:
        pacer.used(ticket, counted, usage.output_tokens or 0)


async def _read_preamble(response: Response, wire: WireFormat) -> tuple[bytes, bool]:
    """Reads a stream until the model speaks, and tells whether it did before a failure."""
    read, seen = b"", 0
    try:
        async for chunk in response.chunks:
            read += chunk
            while end := read.find(b"\n", seen) + 1:
                line, seen = read[seen:end], end
                try:
                    for event in stream_events(line):
                        if fault_in(event):
                            return read, False
                        if not wire.is_preamble(event):
                            return read, True
                except (ValueError, LookupError, TypeError, AttributeError):
                    return read, True  # Whoever reads the whole of it says what is wrong.
    except BaseException:
        await response.aclose()
        raise
    return read, False


async def _starting_with(first: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield first
    async for chunk in rest:
        yield chunk
