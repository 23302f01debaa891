"""How an agent says that it can export traces."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from evalyard.model.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Tracing:
    """Has an agent's OpenTelemetry traces collected.

    Args:
        protocol: The OTLP protocol that the agent exports with.
        scope: `"attempt"` gives each attempt its own endpoint, and `"run"` gives remote ones one.
        env: `env(endpoint)` returns the exporter's variables.
        configure: `configure(sandbox, ctx)` writes the exporter's files, after the agent's `setup`.
    """

    protocol: Literal["http/json", "http/protobuf"] = "http/protobuf"
    scope: Literal["attempt", "run"] = "attempt"
    env: Callable[[str], Mapping[str, str]] | None = None
    configure: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        if self.protocol not in ("http/json", "http/protobuf"):
            raise UsageError("Tracing: protocol is 'http/json' or 'http/protobuf'.")
        if self.scope not in ("attempt", "run"):
            raise UsageError("Tracing: scope is 'attempt' or 'run'.")
        if not all(hook is None or callable(hook) for hook in (self.env, self.configure)):
            raise UsageError("Tracing: env and configure are functions, as in env=lambda url: {}.")
