"""Prefect's task engine, fitted to many short task runs on one event loop."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from prefect import State, Task
from prefect._internal.result_records import ResultRecord, ResultRecordMetadata
from prefect._internal.uuid7 import uuid7
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.objects import TaskRun
from prefect.context import FlowRunContext, TaskRunContext
from prefect.task_engine import AsyncTaskRunEngine

NO_RESULT = ResultRecord(metadata=ResultRecordMetadata(), result=None)
"""The data of a final state. With no record, Prefect would work out a file name for each."""
_patterns: dict[tuple[UUID, str], TaskRun] = {}


async def new_task_run(task: Task[..., Any], name: str) -> TaskRun:
    """A task run of the current flow run, copied from one that Prefect made.

    Given a task run, the engine announces no `Pending` state, which would last only microseconds
    and cost the server a third of its work.
    """
    context = FlowRunContext.get()
    assert context is not None and context.flow_run is not None
    key = context.flow_run.id, task.task_key
    if key not in _patterns:
        _patterns[key] = await task.create_local_run()
    id = uuid7()
    own = {"id": id, "name": name, "dynamic_key": id.hex, "expected_start_time": datetime.now(UTC)}
    return _patterns[key].model_copy(update=own)


@dataclass
class Engine(AsyncTaskRunEngine[..., State[Any]]):
    pause: Callable[[float], Awaitable[None]] = asyncio.sleep
    """Waits between tries, given the seconds that Prefect's retry policy asks for."""

    async def run(self) -> None:
        """Raises what the task's function raised, if anything."""
        async with self.start():
            while self.is_running():
                await self.wait_until_ready()
                async with self.run_context(), self.transaction_context() as transaction:
                    await self.call_task_fn(transaction)
        await self.result()

    async def wait_until_ready(self) -> None:
        details = self.state.state_details
        if details.scheduled_time is not None:
            now = datetime.now(UTC)
            await self.pause((details.scheduled_time - now).total_seconds())
            details.scheduled_time = now  # type: ignore[assignment]
            await super().wait_until_ready()

    @asynccontextmanager
    async def setup_run_context(self, client: PrefectClient | None = None) -> AsyncIterator[None]:
        """Once per task run, not again for each try: the task run is changed in place."""
        context = TaskRunContext.get()
        if context is not None and context.task_run is self.task_run:
            yield
        else:
            async with super().setup_run_context(client):
                yield
