"""What Prefect shows on the task run of an attempt that did not pass."""

import asyncio
import logging
import shlex
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Self
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.actions import LogCreate

from evalyard.flows.calls import best_effort, current_flow_run
from evalyard.model.attempt import AttemptResult
from evalyard.reporters import failure
from evalyard.runtime.secrets import clip
from evalyard.runtime.terminal import printable

_EVERY = 10.0
_BATCH = 150
_LONGEST_TEXT = 8000


class TaskLogs:
    """Sends the logs in batches, so that no attempt waits. What the server refuses is dropped."""

    def __init__(self) -> None:
        self._waiting: list[LogCreate] = []
        self._due = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._closing = False
        self._sender = asyncio.create_task(self._send())
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._closing = True
        self._due.set()
        await self._sender

    def add(self, result: AttemptResult) -> None:
        if result.outcome not in ("failed", "errored") or result.task_run_id is None:
            return
        now = datetime.now(UTC)
        self._waiting += (
            LogCreate(
                name="evalyard",
                level=level,
                message=printable(clip(text, _LONGEST_TEXT)),
                timestamp=now + timedelta(microseconds=position),  # type: ignore[arg-type]
                flow_run_id=current_flow_run().id,
                task_run_id=UUID(result.task_run_id),
            )
            for position, (level, text) in enumerate(_entries(result))
        )
        if len(self._waiting) >= _BATCH:
            self._due.set()

    async def _send(self) -> None:
        while self._waiting or not self._closing:
            if not self._closing:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._due.wait(), _EVERY)
                self._due.clear()
            while self._waiting:
                batch, self._waiting = self._waiting[:_BATCH], self._waiting[_BATCH:]
                if not await best_effort(_create(batch)):
                    self._waiting = []
                if len(self._waiting) < _BATCH:
                    break


async def _create(logs: list[LogCreate]) -> bool:
    await get_client().create_logs(logs)
    return True


def _entries(result: AttemptResult) -> list[tuple[int, str]]:
    phases = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in result.phases.items())
    tries = (
        f"\nTry {number} failed: {failure.one_line(one.reason)}"
        for number, one in enumerate(result.tries, 1)
    )
    return [
        (logging.INFO, f"Phases: {phases}{''.join(tries)}"),
        (logging.ERROR, "\n".join([failure.heading(result), *failure.explain(result)])),
        (logging.INFO, f"Transcript: {_show_command(result)}"),
    ]


def _show_command(result: AttemptResult) -> str:
    options = [f"--experiment={result.experiment}", f"--attempt={result.attempt}"]
    ends_options = ["--"] if result.eval_id.startswith("-") else []
    return shlex.join(["evalyard", "show", result.run_id, *options, *ends_options, result.eval_id])
