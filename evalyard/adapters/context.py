"""What an adapter is given besides the input."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from evalyard.model.turn import Turn

if TYPE_CHECKING:
    import httpx

    from evalyard.adapters.tracing.telemetry import Telemetry
    from evalyard.gateway.attempt import AttemptGateway
    from evalyard.sandboxes.sandbox import Sandbox


class Signal:
    """Cooperative cancellation, set by a timeout, an interrupt or early exit."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self._event = asyncio.Event()

    @property
    def cancelled(self) -> bool:
        """Whether the attempt has been told to stop. `reason` says why."""
        return self.reason is not None

    async def wait(self) -> None:
        """Returns once the attempt has been told to stop."""
        await self._event.wait()

    def cancel(self, reason: str) -> None:
        """Sets the signal. It is for Evalyard's own use."""
        self.reason = self.reason or reason
        self._event.set()


class History:
    """Messages kept by the client."""

    def __init__(self) -> None:
        self._messages: list[Any] = []

    def get(self) -> list[Any]:
        """A copy of the messages that were last committed."""
        return list(self._messages)

    def commit(self, messages: Iterable[Any]) -> None:
        """Replaces the history with these `messages`."""
        self._messages = list(messages)


class AgentSession:
    """An adapter's memory of one line of conversation."""

    def __init__(self) -> None:
        self.id: str | None = None
        self.state: dict[Any, Any] = {}
        self._history = History()
        self._held: Any = None

    def capture(self, id: str | None) -> None:
        """Keeps the server's `id` for this conversation. The first that is not empty sticks."""
        self.id = self.id or id or None

    def history(self) -> History:
        """The conversation's messages, for an agent whose server does not keep them."""
        return self._history

    def hold(self, state: Any) -> None:
        """Keeps the `state` of a paused turn, until `take` is called."""
        self._held = state

    def take(self) -> Any:
        """Empties the slot that `hold` fills; `None` when it is empty."""
        held, self._held = self._held, None
        return held


def _standalone_gateway() -> "AttemptGateway":
    from evalyard.gateway.attempt import standalone_gateway

    return standalone_gateway()


@dataclass(kw_only=True, eq=False)
class AgentContext:
    """`ctx`: what an agent's `send` is told about its attempt and its session.

    Args:
        eval_id: The id of the eval.
        attempt: The number of this attempt, from 0.
        model: The experiment's model. `None` leaves the agent's default alone.
        reasoning_effort: The experiment's reasoning effort, or `None`.
        flags: The experiment's flags, read-only.
        signal: Is set by a timeout, an interrupt or early exit.
        log: Prints a progress line. A timeout's error shows the last 20.
        telemetry: Where to send traces, or `None` for an agent without `tracing`.
        session: The agent's memory of this conversation.
    """

    eval_id: str
    attempt: int = 0
    model: str | None = None
    reasoning_effort: str | None = None
    flags: Mapping[str, Any] = field(default_factory=dict)
    signal: Signal = field(default_factory=Signal)
    log: Callable[[str], None] = lambda message: None
    sandbox: "Sandbox" = None  # type: ignore[assignment]
    """`None` for a remote agent. It is typed for sandbox agents, which always have one."""
    telemetry: "Telemetry | None" = None
    gateway: "AttemptGateway" = field(default_factory=_standalone_gateway)
    """What this try's model calls pass through. It is for Evalyard's own agents."""
    session: AgentSession = field(default_factory=AgentSession)
    _http: "httpx.AsyncClient | None" = field(default=None, init=False, repr=False)
    _kept: Turn | None = field(default=None, init=False, repr=False)

    @property
    def http(self) -> "httpx.AsyncClient":
        """A client with pooled connections, whose cookies and headers are this session's."""
        if self._http is None:
            from evalyard.adapters.http import session_client

            self._http = session_client()
        return self._http

    def keep(self, turn: Turn) -> None:
        """Hands over the `turn` so far, to be stored if this send never returns."""
        self._kept = turn

    def take_kept(self) -> Turn | None:
        """Empties what `keep` filled. It is for Evalyard's own use."""
        kept, self._kept = self._kept, None
        return kept

    def for_new_session(self) -> "AgentContext":
        """The same context with an empty session. It is for Evalyard's own use."""
        return replace(self, session=AgentSession())
