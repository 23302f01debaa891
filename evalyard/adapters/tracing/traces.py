"""Decides which attempts are traced, and gets each span to its attempt."""

import asyncio
import os
import socket
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Self

from evalyard.adapters.agent import Agent
from evalyard.adapters.tracing.attempt import AttemptTrace
from evalyard.model.attempt import AttemptKey
from evalyard.model.errors import SandboxError, UsageError
from evalyard.model.evidence import Span
from evalyard.model.settings import TelemetrySettings
from evalyard.runtime.connections import forward

if TYPE_CHECKING:
    from evalyard.adapters.tracing.receiver import Receiver
    from evalyard.sandboxes.sandbox import Sandbox

_BATCH_WAIT_S = 5.5
"""OpenTelemetry's exporters batch for 5 s by default."""
_QUIET_S = 0.25


class Traces:
    """One per process. It imports and opens nothing until an attempt is traced."""

    def __init__(self, settings: TelemetrySettings | None, notice: Callable[[str], None]) -> None:
        self._configured = settings is not None
        self._settings = settings or TelemetrySettings()
        self._notice = notice
        self._said: set[str] = set()
        self._shared: Receiver | None = None
        self._remote: dict[AttemptKey, AttemptTrace] = {}
        self._by_trace_id: dict[str, AttemptTrace] = {}
        self._by_route: dict[str, AttemptTrace] = {}
        self._last_export = 0.0
        self._strays = 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._shared:
            await self._shared.close()
        if self._strays:
            self._notice(
                f"{self._strays:,} spans carried no known trace id and were dropped. "
                "Pass ctx.telemetry.headers on to the agent with each turn."
            )

    def check(self) -> None:
        """Raises `UsageError` if the configured address cannot be listened on."""
        if (self._settings.port or self._settings.bind) and not self._shared:
            self._listen(self._settings.port).close()

    async def open(
        self, agent: Agent, sandbox: "Sandbox | None", key: AttemptKey
    ) -> AttemptTrace | None:
        """The trace of a try, which replaces an earlier try's. `None` when it is not traced."""
        if sandbox is not None:
            return await self._open_own(agent, sandbox) if agent.tracing else None
        return self._open_shared(agent, key) if agent.tracing or self._configured else None

    async def drain(self, experiment: str | None = None) -> dict[AttemptKey, tuple[Span, ...]]:
        """Waits for the spans that exporters still hold, and gives all that followed `collect`."""
        traces = {
            key: it for key, it in self._remote.items() if experiment in (None, key.experiment)
        }
        while any(map(self._may_get_more, traces.values())):
            await asyncio.sleep(_QUIET_S)
        late = {}
        for key, trace in traces.items():
            known = len(trace.diagnostics)
            if trace.collected_at and (spans := trace.take()):
                late[key] = spans
            for diagnostic in trace.diagnostics[known:]:
                self._notice(f"{key.eval_id} (attempt {key.attempt}): {diagnostic}")
        return late

    def _may_get_more(self, trace: AttemptTrace) -> bool:
        if not trace.collected_at or time.monotonic() > trace.collected_at + _BATCH_WAIT_S:
            return False
        if self._last_export > trace.collected_at:  # A backlog comes as several exports in a row.
            return not trace.has_roots or time.monotonic() < self._last_export + _QUIET_S
        # An export in the middle of a turn says nothing about the rest of that turn.
        return not trace.has_roots or self._last_export < trace.collected_at - _QUIET_S

    async def _open_own(self, agent: Agent, sandbox: "Sandbox") -> AttemptTrace | None:
        from evalyard.adapters.tracing.receiver import LOOPBACK, Receiver

        host = (self._settings.host or sandbox.otlp_host) if sandbox.has_network else None
        trace = AttemptTrace(agent, {})
        listener = await asyncio.to_thread(self._listen, None, sandbox.otlp_host)
        with listener:
            address, port = listener.getsockname()[:2]
            if host is None:
                try:
                    host, port = LOOPBACK, await sandbox.open_port(partial(forward, address, port))
                except SandboxError as error:
                    self._say_once(f"{agent.name} is not traced. {error}")
                    return None
            trace.export_to(_endpoint(host, port))
            trace.receiver = Receiver(
                listener.dup(), lambda _, spans: trace.add(spans), lambda _, why: trace.note(why)
            )
        return trace

    def _open_shared(self, agent: Agent, key: AttemptKey) -> AttemptTrace:
        from evalyard.adapters.tracing.receiver import LOOPBACK, Receiver

        if self._shared is None:
            self._shared = Receiver(self._listen(self._settings.port), self._deliver, self._refused)
        trace = self._remote[key] = AttemptTrace(agent, self._by_trace_id)
        route = ""
        if not self._configured and agent.tracing and agent.tracing.scope == "attempt":
            # A path of its own, unlike a port, can stay open for late spans at no cost.
            route = f"/{os.urandom(8).hex()}"
            self._by_route[route] = trace
        trace.export_to(_endpoint(self._settings.host or LOOPBACK, self._shared.port, route))
        return trace

    def _listen(self, port: int | None, otlp_host: str | None = None) -> socket.socket:
        from evalyard.adapters.tracing.receiver import listen

        try:
            return listen(self._settings.bind, (self._settings.host, otlp_host), port or 0)
        except OSError as error:
            raise UsageError(
                f"The trace receiver cannot listen{f' on port {port}' if port else ''}: "
                f"{error.strerror}. Change `telemetry` in evalyard_config.py, or free the port."
            ) from None

    def _routed(self, path: str) -> AttemptTrace | None:
        return self._by_route.get(path.partition("/v1/")[0])

    def _deliver(self, path: str, spans: list[Span]) -> None:
        routed = self._routed(path)
        for span in spans:
            if trace := self._by_trace_id.get(span.trace_id, routed):
                trace.add([span])
            else:
                self._strays += 1
        self._last_export = time.monotonic()

    def _refused(self, path: str, why: str) -> None:
        if trace := self._routed(path):
            trace.note(why)
        elif len(self._said) < 10:
            self._say_once(why)

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._notice(text)


def _endpoint(host: str, port: int, route: str = "") -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{port}{route}/v1/traces"
