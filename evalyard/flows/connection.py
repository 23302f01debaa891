"""Which Prefect server a process talks to, and how its events get there."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

from evalyard.flows.server import control
from evalyard.runtime.collector import paused_collector
from evalyard.runtime.secrets import remember


class EventSink(Protocol):
    """Gets task runs to the server without any being dropped."""

    async def get_ready(self) -> None:
        """Waits until the events of this flow run's next task runs can be taken."""

    def sent(self, task_run_id: str) -> None: ...

    async def catch_up(self) -> None:
        """Waits until an event that is emitted next is sure not to be lost in a crowd."""

    async def tidy(self) -> None:
        """Sees to the task runs that dead processes left unfinished."""

    async def flush(self) -> None:
        """Waits until the events have left this process."""


@contextmanager
def use_server(*, by_run: bool) -> Iterator[control.Server | None]:
    """Points Prefect at the user's server, or else at Evalyard's own, which is then given."""
    os.environ.setdefault("DO_NOT_TRACK", "1")
    # httpx imports its own command line if it can, which is more than half of its import.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    with ExitStack() as stack:
        with paused_collector():
            from prefect.settings import get_current_settings, temporary_settings

            url = get_current_settings().api.url
            # Given an empty URL, Prefect would start a temporary server, which sends analytics.
            own = not url or _is_own(url)
            server = stack.enter_context(control.using(by_run=by_run)) if own else None
            import prefect.main  # noqa: F401  (while the server starts)

            if server:
                remember(server.password)
                stack.enter_context(temporary_settings(_settings_for(server)))
                server.wait_until_ready()
        yield server


def _is_own(url: str) -> bool:
    server = control.running() if url.startswith("http://127.0.0.1:") else None
    return server is not None and url.rstrip("/") == f"{server.url}/api"


def _settings_for(server: control.Server) -> dict[Any, Any]:
    from prefect import settings

    values = server.variables | {
        "PREFECT_UI_URL": server.url,
        "PREFECT_API_KEY": None,
        "PREFECT_CLIENT_CSRF_SUPPORT_ENABLED": False,
        "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": False,
    }
    # A proxy must see neither the password nor the traffic.
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if exempt != "*" and "127.0.0.1" not in exempt.split(","):
        os.environ["no_proxy"] = f"{exempt},127.0.0.1"
    return {getattr(settings, name): value for name, value in values.items()}


@contextmanager
def connect(*, sharers: int = 1) -> Iterator[EventSink]:
    """Makes this process ready to run attempts, as one of `sharers` that do so for a run."""
    with use_server(by_run=True) as server, ExitStack() as stack:
        # Evalyard's console says all that these would, and says it with credentials masked.
        for name in ("prefect.task_runs", "prefect.flow_runs", "prefect.engine"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        logging.getLogger("EventsWorker").setLevel(logging.ERROR)
        if server:
            from evalyard.flows.server.spool import Spool

            yield stack.enter_context(Spool())
        else:
            from evalyard.flows.backlog import Backlog

            yield Backlog(sharers)
