"""One model call, from the moment it is asked for until its reply is whole."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from evalyard.gateway.clock import WorkClock
from evalyard.gateway.formats import Fault, WireFormat, model_of, read_reply
from evalyard.gateway.messages import Endpoint, Json, Request, Response
from evalyard.gateway.pacing import Ticket
from evalyard.model.errors import AgentError
from evalyard.model.model_call import ModelCall, Role
from evalyard.model.usage import Usage

Transport = Callable[[Endpoint, Request], Awaitable[Response]]
"""Makes one HTTP request, and raises `AgentError` if it gets no answer."""


@dataclass(eq=False)
class Call:
    """What is asked, and what has come of it so far. Its retries are all part of it."""

    endpoint: Endpoint
    request: Request
    format: WireFormat | None
    """`None` for a request that is no model call. That is neither paced nor metered."""
    role: Role = "agent"
    whole: bool = False
    """The caller wants no stream, so a reply that breaks off at any point can be retried."""
    transport: Transport | None = None
    """The caller's own connection to the provider, in place of the gateway's."""
    blocking: bool = False
    """The caller is not async: waiting blocks its thread, and nothing may use an event loop."""
    free: bool = False
    """No provider was asked, so it costs nothing."""

    clocks: tuple[WorkClock, ...] = ()
    turn: int | None = None
    began: float = field(default_factory=time.monotonic)
    wait_s: float = 0.0
    retries: int = 0
    sent_at: float | None = None
    first_token_at: float | None = None
    status: int | None = None
    reply: Json | None = None
    """The reply as if it had not been streamed, once all of it has been read."""
    fault: Fault | None = None
    error: AgentError | None = None
    usage: Usage | None = None
    check: Callable[["Call"], None] = lambda call: None
    """Raises `AgentError` if the call may no longer be sent."""
    on_usage: Callable[[Usage], None] | None = None
    record: ModelCall | None = None
    """Its row in the store, once it is over."""
    _awaited: Future[Ticket] | None = None

    @property
    def model(self) -> str | None:
        return model_of(self.request)

    def good_reply(self) -> Json:
        """The reply of a call that is over. Raises `AgentError` if the provider gave none."""
        if self.error is not None:
            raise self.error
        assert self.reply is not None
        return self.reply

    def read(self, response: Response, body: bytes) -> None:
        """Takes the reply, or the fault, from a response's whole body."""
        assert self.format is not None
        if 200 <= response.status < 300:
            self.reply, self.fault = read_reply(self.format, body, stream=response.is_stream)
            # SDKs do without the `[DONE]` marker, so some servers send none.
            if self.fault and self.fault.cut and not self.whole and _has_finished(self.reply):
                self.fault = None
        else:
            message = f"answered {response.status}: {body.decode(errors='replace')}"
            self.reply, self.fault = {}, Fault(response.status, message)

    async def wait_for(self, ticket: Future[Ticket]) -> Ticket:
        """Waits for its turn, off the clocks of its attempt."""
        began, self._awaited = time.monotonic(), ticket
        for clock in self.clocks:
            clock.count(waiting=1)
        try:
            return ticket.result() if self.blocking else await asyncio.wrap_future(ticket)
        finally:
            ticket.cancel()
            self.wait_s += time.monotonic() - began
            for clock in self.clocks:
                clock.count(waiting=-1)

    def leave_queue(self) -> None:
        if self._awaited is not None:
            self._awaited.cancel()


def _has_finished(completion: Json) -> bool:
    return any(choice.get("finish_reason") for choice in completion.get("choices", ()))
