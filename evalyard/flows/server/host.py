"""The server's process: Prefect's own app, its settings, and the chores around it."""

import asyncio
import fcntl
import gc
import os
import socket
import sys
import time
from contextlib import ExitStack, suppress

from evalyard.flows.server import database
from evalyard.flows.server.control import Server, folder, idle_seconds, locked

_KEPT_DAYS = 30
_LEASE_STORAGES = "prefect.server.concurrency.lease_storage"


def settings(server: Server) -> dict[str, str]:
    home = folder()
    services = {
        # Unbatched, the recorder falls so far behind that its queue drops task runs.
        "TASK_RUN_RECORDER_BATCH_SIZE": "200",
        "TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
        "EVENT_PERSISTER_BATCH_SIZE": "200",
        "EVENT_PERSISTER_FLUSH_INTERVAL": "1",
        # It would cancel task runs that have ended but whose last event is still in the spool.
        "CANCELLATION_CLEANUP_ENABLED": "false",
        "DB_VACUUM_ENABLED": "events,flow_runs",
        "DB_VACUUM_RETENTION_PERIOD": str(_KEPT_DAYS * 24 * 3600),
    }
    return {
        **server.variables,
        **{f"PREFECT_SERVER_SERVICES_{name}": value for name, value in services.items()},
        "PREFECT_HOME": str(home),
        "PREFECT_SERVER_API_AUTH_STRING": server.password,
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": server.url,
        "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        "PREFECT_SERVER_UI_API_URL": "/api",
        # In memory, a restart would forget the leases and leave their slots taken for ever.
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": f"{_LEASE_STORAGES}.filesystem",
    }


class Host:
    def __init__(self) -> None:
        import uvicorn

        from evalyard._prefect.server import on_database_error
        from evalyard.flows.server.front import Front

        on_database_error(_exit_if_corrupt)
        self._front = Front()
        self._uvicorn = uvicorn.Server(
            uvicorn.Config(self._front, log_level="warning", timeout_graceful_shutdown=3)
        )

    async def serve(self, listener: socket.socket, lock: ExitStack) -> None:
        chores = asyncio.create_task(self._chores(lock))
        await self._uvicorn.serve([listener])
        chores.cancel()

    async def _chores(self, lock: ExitStack) -> None:
        from evalyard.flows.orphans import close_flow_runs, close_task_runs
        from evalyard.flows.server.intake import Intake

        while not self._uvicorn.started:
            await asyncio.sleep(0.05)
        gc.freeze()
        intake = Intake(lambda: self._front.requests > 0)
        reading = asyncio.create_task(intake.run())
        limit = idle_seconds()
        users = folder() / "users.lock"
        while not self._uvicorn.should_exit:
            await asyncio.sleep(min(10, limit))
            await close_flow_runs()
            if intake.busy:
                continue
            await close_task_runs(ended_ago=5)
            if time.time() - max(self._front.worker_seen, users.stat().st_mtime) > limit:
                with suppress(BlockingIOError):
                    # Held until the exit, so that a new user waits and then starts a new server.
                    lock.enter_context(locked(users, fcntl.LOCK_EX | fcntl.LOCK_NB))
                    self._uvicorn.should_exit = True
        reading.cancel()


def _exit_if_corrupt(error: BaseException) -> None:
    """Left running, it would pass for healthy and fail every run."""
    if database.is_corruption(error):
        database.mark_corrupt(folder())
        os._exit(1)


def main() -> None:
    listener = socket.socket(fileno=int(sys.argv[1]))
    os.environ.update(settings(Server(os.getpid(), listener.getsockname()[1], False)))
    # Importing makes many objects and no garbage.
    gc.set_threshold(50_000, 20, 100)
    asyncio.run(Host().serve(listener, lock := ExitStack()))
    with lock:
        os._exit(0)


if __name__ == "__main__":
    main()
