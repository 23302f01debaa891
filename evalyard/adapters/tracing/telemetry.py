"""What an adapter is told about where to export its spans."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar

# Sessions of one attempt may send side by side, so the current turn belongs to the task.
_current: ContextVar[tuple["Telemetry", str] | None] = ContextVar("traceparent", default=None)


class Telemetry:
    """`endpoint` is the whole URL to POST traces to, and `env` the exporter's variables."""

    def __init__(
        self, endpoint: str, env: Mapping[str, str], new_traceparent: Callable[[int], str]
    ) -> None:
        self.endpoint = endpoint
        self.env = dict(env)
        self._new_traceparent = new_traceparent
        self._latest: str | None = None

    @property
    def headers(self) -> dict[str, str]:
        """The W3C `traceparent` of the turn in progress. Empty before the first turn."""
        current = _current.get()
        traceparent = current[1] if current and current[0] is self else self._latest
        return {"traceparent": traceparent} if traceparent else {}

    def begin_turn(self, index: int) -> None:
        """Starts a new trace before each send. It is for Evalyard's own use."""
        self._latest = self._new_traceparent(index)
        _current.set((self, self._latest))
