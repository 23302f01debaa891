"""The runner behind `evalyard serve`."""

import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Self

from prefect.client.schemas.objects import FlowRun
from prefect.runner import Runner

Poll = Callable[[Awaitable[list[FlowRun]]], Awaitable[list[FlowRun]]]


class PatientRunner(Runner):
    """Lets `poll` make each call for scheduled runs. Prefect's own gives up after three failures.

    It has a temporary folder of its own. Prefect has one for all users of a machine, which only
    the first of them can write to.
    """

    def __init__(self, poll_seconds: float, poll: Poll) -> None:
        super().__init__(name="evalyard", query_seconds=poll_seconds, pause_on_shutdown=False)
        self._tmp_dir = Path(tempfile.mkdtemp(prefix="evalyard-serve-"))
        self._poll = poll

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        poller = self._scheduled_run_poller
        ask = poller._get_scheduled_flow_runs
        poller._get_scheduled_flow_runs = lambda: self._poll(ask())  # type: ignore
        return self
