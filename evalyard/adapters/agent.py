"""The agent contract."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol, overload

from pydantic import ConfigDict, Field, InstanceOf, JsonValue

from evalyard.adapters.context import AgentContext
from evalyard.adapters.tracing.options import Tracing
from evalyard.model.base import InputModel
from evalyard.model.checking import build
from evalyard.model.errors import UsageError
from evalyard.model.evidence import Span
from evalyard.model.settings import AgentKind, Installation
from evalyard.model.turn import Turn, TurnInput

Reply = Turn | str | Mapping[str, Any]
Send = Callable[[TurnInput, AgentContext], Reply | Awaitable[Reply]]
Hook = Callable[[AgentContext], Any]
SpanMapper = Callable[[list[Span]], list[Span]]


class Agent(InputModel):
    """Drives the system under test, and turns its output into standard events."""

    model_config = ConfigDict(strict=True)

    kind: AgentKind
    send: Send
    name: str
    revision: str | None = None
    """Which version of the system is under test. Passes are reused only when it is stated."""
    setup: Hook | None = None
    teardown: Hook | None = None
    tracing: InstanceOf[Tracing] | None = None
    span_mapper: SpanMapper | None = None
    gateway: bool = False
    """The model calls that it makes in this process pass through the gateway."""

    options: dict[str, JsonValue] = Field(default_factory=dict)
    """What an agent factory was given, for the fingerprint. Never a credential."""
    installation: Installation | None = None
    bypasses_gateway: bool = False
    """It is known to reach its model directly, so it can be neither recorded nor replayed."""
    revision_needs_model: bool = False
    """The revision names only the program, so it counts only when the model is set too."""
    preflight: Callable[[Any], None] | None = None
    """Given the sandbox backend (or `None`) before any attempt; raises `UsageError`."""


class _Define(Protocol):
    @overload
    def __call__(self, send: Send, /) -> Agent: ...
    @overload
    def __call__(
        self,
        send: Send,
        /,
        *,
        name: str = ...,
        revision: str | None = ...,
        setup: Hook | None = ...,
        teardown: Hook | None = ...,
        tracing: Tracing | None = ...,
        span_mapper: SpanMapper | None = ...,
        gateway: bool = ...,
    ) -> Agent: ...
    @overload
    def __call__(
        self,
        *,
        name: str = ...,
        revision: str | None = ...,
        setup: Hook | None = ...,
        teardown: Hook | None = ...,
        tracing: Tracing | None = ...,
        span_mapper: SpanMapper | None = ...,
        gateway: bool = ...,
    ) -> Callable[[Send], Agent]: ...


def _definer(kind: AgentKind, caller: str) -> _Define:
    def define(send: Send | None = None, /, **fields: Any) -> Any:
        """Makes an agent from `send(input, ctx)`: a decorator, bare or with keywords."""
        if send is None:
            return lambda send: define(send, **fields)
        name = getattr(send, "__name__", type(send).__name__)
        agent = build(Agent, caller, {"name": name, **fields, "kind": kind, "send": send})
        try:
            inspect.signature(send).bind("input", "ctx")
        except TypeError:
            raise UsageError(
                f"{caller}: {name} must take two arguments: send(input, ctx)."
            ) from None
        return agent

    define.__name__ = define.__qualname__ = caller
    return define


define_agent = _definer("remote", "define_agent")
define_sandbox_agent = _definer("sandbox", "define_sandbox_agent")
