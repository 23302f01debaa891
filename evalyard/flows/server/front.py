"""What stands in front of Prefect's app: it sees who is there, and fits SQLite to its load."""

import re
import time
from contextvars import ContextVar
from typing import Any

from prefect.server.api.server import create_app
from prefect.server.database.configurations import AioSqliteConfiguration

_FROM_A_WORKER = re.compile("work_|get_scheduled")
_A_RUNS_WRITE = re.compile(
    r"POST /api/(flows/|flow_runs/|artifacts/|variables/|v2/concurrency_.*|.*/create_flow_run)"
    r"|PATCH /api/(flow_runs|artifacts|variables|v2/concurrency_limits)/.*"
)

_writing = ContextVar("writing", default=False)


class Front:
    def __init__(self) -> None:
        self.requests = 0
        """How many are being answered."""
        self.worker_seen = time.time()
        """A worker holds no lock, so it is known only by its requests."""
        _lock_before_reading()
        _keep_caches_small()
        self._app = create_app(final=True)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        path, counted = scope.get("path", ""), scope["type"] == "http"
        if _FROM_A_WORKER.search(path):
            self.worker_seen = time.time()
        _writing.set(bool(_A_RUNS_WRITE.fullmatch(f"{scope.get('method')} {path}")))
        self.requests += counted
        try:
            await self._app(scope, receive, send)
        finally:
            self.requests -= counted


def _lock_before_reading() -> None:
    """SQLite refuses a transaction that reads and then writes while another is writing.

    The client would get a 503 and back off for seconds. One that locks first just waits its turn.
    """
    begin = AioSqliteConfiguration.begin_transaction

    def locking(self: Any, session: Any, with_for_update: bool = False) -> Any:
        return begin(self, session, with_for_update or _writing.get())

    AioSqliteConfiguration.begin_transaction = locking  # type: ignore[method-assign]


def _keep_caches_small() -> None:
    """Prefect gives each connection 80 MB of pages, which the system's cache holds anyway."""
    set_up = AioSqliteConfiguration.setup_sqlite

    def frugal(self: Any, conn: Any, record: Any) -> None:
        set_up(self, conn, record)
        conn.cursor().execute("pragma cache_size = 2000")

    AioSqliteConfiguration.setup_sqlite = frugal  # type: ignore[method-assign]
