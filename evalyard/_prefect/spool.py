"""A run's Prefect events, handed to the server in a file.

Prefect's server records a task run more slowly than Evalyard makes one, and drops events when
10,000 are waiting. From a file it takes them at its own pace: the run never waits, and nothing
is lost even if the server is killed.
"""

import asyncio
import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Self
from uuid import UUID

from prefect import get_client
from prefect.context import FlowRunContext
from prefect.events import Event, RelatedResource
from prefect.events.related import related_resources_from_run_context
from prefect.events.worker import EventsWorker, ProcessPoolForwardingEventsClient

from evalyard._prefect.events import drain_events
from evalyard.runtime.threads import in_thread

_PATIENCE = 10


class Spool:
    """The writing end. Its lock tells the server that more may come."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    async def __aenter__(self) -> Self:
        path = self._folder / f"{time.time_ns()}-{os.getpid()}.jsonl"
        self._file = path.with_suffix(".new").open("ab", buffering=0)
        fcntl.flock(self._file, fcntl.LOCK_EX)
        path.with_suffix(".new").rename(path)
        self._related: dict[UUID | None, list[RelatedResource]] = {}
        EventsWorker.set_client_override(ProcessPoolForwardingEventsClient, event_queue=self)
        self._worker = EventsWorker.instance()
        self._worker.send = self._send  # type: ignore[method-assign, assignment]
        return self

    async def __aexit__(self, *exception: object) -> None:
        EventsWorker.set_client_override(None)
        await drain_events(1)
        self._file.close()

    def _send(self, event: Event) -> None:
        """Spares a task run's events the trip through two threads that Prefect's worker makes."""
        related = self._related.get(_flow_run_id())
        if related is None or not event.event.startswith("prefect.task-run."):
            EventsWorker.send(self._worker, event)
        else:
            event.related.extend(related)
            self.put(("event", event))

    def put(self, item: tuple[str, Event]) -> None:
        """Takes what Prefect's forwarding client gives to its queue."""
        with suppress(OSError):  # A full disk is the store's to report.
            self._file.write(item[1].model_dump_json().encode() + b"\n")

    async def flush(self) -> None:
        await in_thread(EventsWorker.instance().wait_until_empty)

    async def get_ready(self) -> None:
        if (id := _flow_run_id()) not in self._related:
            self._related[id] = []
            with suppress(Exception):  # They only help the UI to find the events.
                finding = related_resources_from_run_context(get_client())
                self._related[id] = await asyncio.wait_for(finding, _PATIENCE)

    def sent(self, task_run_id: str) -> None:
        """The server keeps its own place in the file."""

    async def tidy(self) -> None:
        """The server does this itself, whenever it has caught up."""

    async def catch_up(self) -> None:
        """A later event waits its turn in the file."""


def _flow_run_id() -> UUID | None:
    context = FlowRunContext.get()
    return context.flow_run.id if context and context.flow_run else None
