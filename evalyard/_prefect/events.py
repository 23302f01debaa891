"""The worker thread through which a process sends its events to Prefect."""

from prefect.events.worker import EventsWorker

from evalyard.runtime.threads import in_thread


async def drain_events(seconds: float) -> None:
    """Waits at most this long for the events to be sent. The next event starts a new worker."""
    await in_thread(EventsWorker.drain_all, seconds)
