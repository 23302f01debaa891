"""Prefect's server as an app in this process: its SQLite settings and its event queues."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from prefect.server.api.server import create_app
from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.events.messaging import publish
from prefect.server.events.schemas.events import Event
from prefect.server.utilities.messaging.memory import Topic
from pydantic import ValidationError
from sqlalchemy import Engine, event

will_write = ContextVar("will_write", default=False)
"""Set while a request is answered that is known to write to the database."""


def server_app() -> Any:
    """The ASGI app, with SQLite fitted to the load of a run."""
    _lock_before_reading()
    _keep_caches_small()
    return create_app(final=True)


def on_database_error(handle: Callable[[BaseException], None]) -> None:
    """Shows `handle` each error of SQLite's, in a request or a service, before Prefect sees it."""
    event.listen(Engine, "handle_error", lambda context: handle(context.original_exception))


async def publish_events(lines: Iterable[bytes]) -> None:
    """Hands events, each a line of JSON, to the server's consumers."""
    events = []
    for line in lines:
        with suppress(ValidationError):  # A full disk cut the line short.
            events.append(Event.model_validate_json(line).receive())
    await publish(events)


def waiting_events() -> int:
    """How many events the slowest consumer has yet to take."""
    subscriptions = Topic.by_name("events")._subscriptions
    return max((subscription._queue.qsize() for subscription in subscriptions), default=0)


def _lock_before_reading() -> None:
    """SQLite refuses a transaction that reads and then writes while another is writing.

    The client would get a 503 and back off for seconds. One that locks first just waits its turn.
    """
    begin = AioSqliteConfiguration.begin_transaction

    def locking(self: Any, session: Any, with_for_update: bool = False) -> Any:
        return begin(self, session, with_for_update or will_write.get())

    AioSqliteConfiguration.begin_transaction = locking  # type: ignore[method-assign]


def _keep_caches_small() -> None:
    """Prefect gives each connection 80 MB of pages, which the system's cache holds anyway."""
    set_up = AioSqliteConfiguration.setup_sqlite

    def frugal(self: Any, conn: Any, record: Any) -> None:
        set_up(self, conn, record)
        conn.cursor().execute("pragma cache_size = 2000")

    AioSqliteConfiguration.setup_sqlite = frugal  # type: ignore[method-assign]
