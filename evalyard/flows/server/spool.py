"""A run's Prefect events, handed to the server in a file.

Prefect's server records a task run more slowly than Evalyard makes one, and drops events when
10,000 are waiting. From a file it takes them at its own pace: the run never waits, and nothing
is lost even if the server is killed.
"""

import fcntl
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Self

from evalyard.flows.server.control import folder
from evalyard.runtime.threads import in_thread

if TYPE_CHECKING:
    from prefect.events import Event


def spool_folder() -> Path:
    path = folder() / "events"
    path.mkdir(exist_ok=True)
    return path


def spool_files() -> list[Path]:
    return sorted(spool_folder().glob("*.jsonl"))


class Spool:
    """The writing end. Its lock tells the server that more may come."""

    def __enter__(self) -> Self:
        from prefect.events.worker import EventsWorker, ProcessPoolForwardingEventsClient

        path = spool_folder() / f"{time.time_ns()}-{os.getpid()}.jsonl"
        self._file = path.with_suffix(".new").open("ab", buffering=0)
        fcntl.flock(self._file, fcntl.LOCK_EX)
        path.with_suffix(".new").rename(path)
        self._worker = EventsWorker
        self._worker.set_client_override(ProcessPoolForwardingEventsClient, event_queue=self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._worker.set_client_override(None)
        self._file.close()

    def put(self, item: tuple[str, "Event"]) -> None:
        """Takes what Prefect's forwarding client gives to its queue."""
        self._file.write(item[1].model_dump_json().encode() + b"\n")

    async def flush(self) -> None:
        await in_thread(self._worker.instance().wait_until_empty)

    async def make_room(self) -> None:
        """A file always has room."""

    def sent(self, task_run_id: str) -> None:
        """The server keeps its own place in the file."""

    async def tidy(self) -> None:
        """The server does this itself, whenever it has caught up."""

    async def catch_up(self) -> None:
        """A later event waits its turn in the file."""
