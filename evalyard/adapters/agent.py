"""The agent contract."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, TypedDict, Unpack, overload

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


class AgentOptions(TypedDict, total=False):
    """The keywords of `define_agent` and `define_sandbox_agent`.

    Args:
        name: The agent's name in the results. Default: the function's.
        revision: The version of the system under test. Passes are reused only when it is stated.
        setup: Is given `ctx` before each attempt, and may return a cleanup function.
        teardown: Is given `ctx` after each attempt.
        tracing: Has the agent's OpenTelemetry traces collected.
        span_mapper: Rewrites the list of those spans, as `kinds_by_name` does.
        gateway: True has the model calls that it makes in this process paced, retried and metered.
    """

    name: str
    revision: str | None
    setup: Hook | None
    teardown: Hook | None
    tracing: Tracing | None
    span_mapper: SpanMapper | None
    gateway: bool


@overload
def define_agent(send: Send, /, **options: Unpack[AgentOptions]) -> Agent: ...
@overload
def define_agent(**options: Unpack[AgentOptions]) -> Callable[[Send], Agent]: ...
def define_agent(
    send: Send | None = None, /, **options: Unpack[AgentOptions]
) -> Agent | Callable[[Send], Agent]:
    """Makes an agent that needs no sandbox, such as a client of your service.

    Use it as a decorator, bare or with keywords.

    Args:
        send: `send(input, ctx)` drives the agent for one turn, and returns a `Turn` or the reply's
            text. A plain `def` runs in a thread.
        **options: `name`, `revision`, `setup`, `teardown`, `tracing`, `span_mapper` and `gateway`,
            as `AgentOptions` describes them.
    """
    define = partial(_define, "remote", "define_agent", options)
    return define if send is None else define(send)


@overload
def define_sandbox_agent(send: Send, /, **options: Unpack[AgentOptions]) -> Agent: ...
@overload
def define_sandbox_agent(**options: Unpack[AgentOptions]) -> Callable[[Send], Agent]: ...
def define_sandbox_agent(
    send: Send | None = None, /, **options: Unpack[AgentOptions]
) -> Agent | Callable[[Send], Agent]:
    """Makes an agent that works on files, through `ctx.sandbox`.

    Use it as a decorator, bare or with keywords.

    Args:
        send: `send(input, ctx)` drives the agent for one turn, and returns a `Turn` or the reply's
            text. A plain `def` runs in a thread.
        **options: `name`, `revision`, `setup`, `teardown`, `tracing`, `span_mapper` and `gateway`,
            as `AgentOptions` describes them.
    """
    define = partial(_define, "sandbox", "define_sandbox_agent", options)
    return define if send is None else define(send)


def _define(kind: AgentKind, caller: str, options: AgentOptions, send: Send) -> Agent:
    name = getattr(send, "__name__", type(send).__name__)
    agent = build(Agent, caller, {"name": name, **options, "kind": kind, "send": send})
    try:
        inspect.signature(send).bind("input", "ctx")
    except TypeError:
        raise UsageError(f"{caller}: {name} must take two arguments: send(input, ctx).") from None
    return agent
