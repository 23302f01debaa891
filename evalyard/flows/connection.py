"""Which Prefect server a process talks to, and how its events get there."""

import logging
import os
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from typing import Any, Protocol

from evalyard.flows.calls import open_client
from evalyard.flows.server import control
from evalyard.runtime.process import paused_collector
from evalyard.runtime.secrets import remember

# Evalyard's console says all that these would, and says it with credentials masked.
_QUIETED = {
    "prefect.task_runs": logging.CRITICAL,
    "prefect.flow_runs": logging.CRITICAL,
    "prefect.engine": logging.CRITICAL,
    "EventsWorker": logging.ERROR,
}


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


@asynccontextmanager
async def connect(*, sharers: int = 1) -> AsyncIterator[EventSink]:
    """Makes this process ready to run attempts, as one of `sharers` that do so for a run."""
    async with AsyncExitStack() as stack:
        server = stack.enter_context(use_server(by_run=True))
        for name, level in _QUIETED.items():
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        await stack.enter_async_context(open_client())
        events: EventSink
        if server:
            from evalyard._prefect.spool import Spool

            events = await stack.enter_async_context(Spool(control.spool_folder()))
        else:
            from evalyard.flows.backlog import Backlog

            events = Backlog(sharers)
        stack.push_async_callback(events.flush)
        yield events


@contextmanager
def use_server(*, by_run: bool) -> Iterator[control.Server | None]:
    """Points Prefect at the user's server, or else at Evalyard's own, which is then given."""
    os.environ.setdefault("DO_NOT_TRACK", "1")
    with ExitStack() as stack:
        with paused_collector():
            from prefect.settings import get_current_settings, temporary_settings

            api = get_current_settings().api
            login = api.auth_string and api.auth_string.get_secret_value()
            # Given no URL, Prefect would start a temporary server, which sends analytics. Only a
            # caller's flow that runs on one already keeps it, since a subflow needs the same.
            own = _is_own(api.url, login) if api.url else not _in_a_flow()
            server = stack.enter_context(control.using(by_run=by_run)) if own else None
            import prefect.main  # noqa: F401  (while the server starts)

            if server:
                remember(server.password)
                server = control.ready(server)
                stack.enter_context(temporary_settings(_settings_for(server)))
        yield server


def _in_a_flow() -> bool:
    context = sys.modules.get("prefect.context")
    return context is not None and context.FlowRunContext.get() is not None


def _is_own(url: str, login: object) -> bool:
    """Also when it has died, if the password shows that no other server is meant."""
    server = control.last() if url.startswith("http://127.0.0.1:") else None
    if server is None or url.rstrip("/") != f"{server.url}/api":
        return False
    return control.running() is not None or login == server.password


def how_to_log_in() -> str | None:
    """Where to find what the Prefect UI asks for, if it asks for anything."""
    from prefect.settings import get_current_settings

    api = get_current_settings().api
    if not api.url or not api.auth_string:
        return None
    if _is_own(api.url, api.auth_string.get_secret_value()):
        return f"the password is in {control.password_file()}"
    return "log in with your PREFECT_API_AUTH_STRING"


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
