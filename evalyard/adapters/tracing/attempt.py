"""The spans of one try of one attempt."""

import os
import threading
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from evalyard.adapters.agent import Agent
from evalyard.adapters.tracing.spans import linked, merged, trimmed, with_conventional_kind
from evalyard.adapters.tracing.telemetry import Telemetry
from evalyard.model.evidence import Span, ToolCall

if TYPE_CHECKING:
    from evalyard.adapters.tracing.receiver import Receiver

MAX_SPANS = 1000
_MAX_HELD = 100 * MAX_SPANS


class _Turn(NamedTuple):
    number: int
    span_id: str
    started: float


class AttemptTrace:
    """A receiver's thread calls `add` and `note`; everything else runs on the event loop.

    It enters itself in `by_trace_id` under the trace id of each of its turns.
    """

    def __init__(self, agent: Agent, by_trace_id: dict[str, "AttemptTrace"]) -> None:
        self.telemetry: Telemetry
        self.receiver: Receiver | None = None
        """Its own receiver, if it does not share one."""
        self.diagnostics: list[str] = []
        self.collected_at: float | None = None
        self._agent = agent
        self._by_trace_id = by_trace_id
        self._lock = threading.Lock()
        self._turns: dict[str, _Turn] = {}
        self._rootless: set[int] = set()
        self._held: dict[tuple[str, str], Span] = {}
        self._overflow = 0
        self._room = MAX_SPANS
        self._call_ids: frozenset[str] = frozenset()

    def export_to(self, endpoint: str) -> None:
        tracing = self._agent.tracing
        default = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": endpoint}
        env = tracing.env(endpoint) if tracing and tracing.env else default
        self.telemetry = Telemetry(endpoint, env, self._new_traceparent)

    @property
    def has_roots(self) -> bool:
        """Whether each turn has an outermost span, which is the last that an agent ends."""
        return not self._rootless

    def add(self, spans: Iterable[Span]) -> None:
        with self._lock:
            for span in spans:
                if len(self._held) >= _MAX_HELD:
                    self._overflow += 1
                    continue
                if turn := self._turns.get(span.trace_id) or self._turn_at(span.start):
                    span = span.model_copy(update={"turn": turn.number})
                    if span.parent_span_id in (None, turn.span_id):
                        self._rootless.discard(turn.number)
                self._held[span.trace_id, span.span_id] = span

    def note(self, diagnostic: str) -> None:
        if diagnostic not in self.diagnostics and len(self.diagnostics) < 10:
            self.diagnostics.append(diagnostic)

    async def collect(self, tool_calls: Iterable[ToolCall]) -> tuple[Span, ...]:
        """The spans so far, linked to these calls. It never waits for more."""
        self._call_ids = frozenset(call.call_id for call in tool_calls)
        self.collected_at = time.monotonic()
        return self.take()

    def take(self) -> tuple[Span, ...]:
        """The spans that have come since the last call."""
        with self._lock:
            held, self._held = list(self._held.values()), {}
            overflow, self._overflow = self._overflow, 0
        if not held:
            return ()
        kept = trimmed(self._mapped(held), self._room)
        self._room -= len(kept)
        if dropped := len(held) + overflow - len(kept):
            self.note(
                f"The trace has more than {MAX_SPANS:,} spans, so {dropped:,} were dropped, "
                "those of kind `other` first."
            )
        return tuple(linked(span, self._call_ids) for span in kept)

    async def close(self) -> None:
        if receiver := self.receiver:
            self.receiver = None
            await receiver.close()

    def _new_traceparent(self, index: int) -> str:
        trace_id, span_id = os.urandom(16).hex(), os.urandom(8).hex()
        with self._lock:
            self._turns[trace_id] = _Turn(index, span_id, time.time())
            self._rootless.add(index)
        self._by_trace_id[trace_id] = self
        return f"00-{trace_id}-{span_id}-01"

    def _turn_at(self, moment: float) -> _Turn | None:
        """For an agent that ignores `traceparent`."""
        return next(
            (turn for turn in reversed(self._turns.values()) if turn.started <= moment), None
        )

    def _mapped(self, spans: list[Span]) -> list[Span]:
        spans = [with_conventional_kind(span) for span in spans]
        if mapper := self._agent.span_mapper:
            try:
                return merged(spans, mapper(list(spans)))
            except Exception as error:  # Spans never influence an outcome.
                self.note(f"The span_mapper of {self._agent.name} failed: {error!r}.")
        return spans
