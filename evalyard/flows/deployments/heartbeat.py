"""A deployment run's sign of life, whose absence an automation turns into a crash."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context

from prefect.client.schemas.objects import FlowRun
from prefect.events import Event, Resource

from evalyard._prefect.events import post_event

_EVERY = 20.0


@contextmanager
def beating(flow_run: FlowRun) -> Iterator[None]:
    """Prefect's own heartbeat comes every three minutes, and queues behind the task runs."""
    resource = Resource({"prefect.resource.id": f"prefect.flow-run.{flow_run.id}"})
    ended = threading.Event()

    def beat() -> None:
        while not ended.is_set():
            with suppress(Exception):
                post_event(Event(event="evalyard.run.heartbeat", resource=resource))
            ended.wait(_EVERY)

    thread = threading.Thread(target=copy_context().run, args=(beat,), daemon=True)
    if flow_run.deployment_id:
        thread.start()
    try:
        yield
    finally:
        ended.set()
        if thread.is_alive():  # A beat that came after the final state would wait for another.
            thread.join(5)
