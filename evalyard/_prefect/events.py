"""The worker thread through which a process sends its events to Prefect, and a way past it."""

from prefect import get_client
from prefect.events import Event
from prefect.events.worker import EventsWorker

from evalyard.runtime.threads import in_thread


def post_event(event: Event) -> None:
    """Sends it now, ahead of those that wait for the worker."""
    with get_client(sync_client=True) as client:
        client.request("POST", "/events", json=[event.model_dump(mode="json")])


async def drain_events(seconds: float) -> None:
    """Waits at most this long for the events to be sent. The next event starts a new worker."""
    await in_thread(EventsWorker.drain_all, seconds)
