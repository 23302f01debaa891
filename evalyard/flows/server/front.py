"""What stands in front of Prefect's app: it sees who is there, and which requests write."""

import re
import time
from typing import Any

from evalyard._prefect.server import server_app, will_write

_FROM_A_WORKER = re.compile("work_|get_scheduled")
_A_RUNS_WRITE = re.compile(
    r"POST /api/(flows/|flow_runs/|artifacts/|variables/|v2/concurrency_.*|.*/create_flow_run)"
    r"|PATCH /api/(flow_runs|artifacts|variables|v2/concurrency_limits)/.*"
)


class Front:
    def __init__(self) -> None:
        self.requests = 0
        """How many are being answered."""
        self.worker_seen = time.time()
        """A worker holds no lock, so it is known only by its requests."""
        self._app = server_app()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        path, counted = scope.get("path", ""), scope["type"] == "http"
        if _FROM_A_WORKER.search(path):
            self.worker_seen = time.time()
        will_write.set(bool(_A_RUNS_WRITE.fullmatch(f"{scope.get('method')} {path}")))
        self.requests += counted
        try:
            await self._app(scope, receive, send)
        finally:
            self.requests -= counted
