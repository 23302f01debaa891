"""How an agent says that it can export traces."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class Tracing:
    """`env(endpoint)` returns exporter variables; `configure(sandbox, ctx)` writes its files."""

    protocol: Literal["http/json", "http/protobuf"] = "http/protobuf"
    scope: Literal["attempt", "run"] = "attempt"
    env: Callable[[str], Mapping[str, str]] | None = None
    configure: Callable[..., Any] | None = None
