"""Flow runs and task runs whose process died do not stay Running."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from prefect import State, get_client
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter, TaskRunFilter
from prefect.states import Crashed

from evalyard.runtime.owners import liveness

FLOW_NAME = "evalyard-experiment"
SHARD_FLOW_NAME = "evalyard-shard"
_OURS = FlowFilter.model_validate({"name": {"any_": [FLOW_NAME, SHARD_FLOW_NAME]}})
_UNFINISHED = {"type": {"any_": ["PENDING", "SCHEDULED", "RUNNING", "CANCELLING"]}}


async def close_flow_runs() -> None:
    """Marks the flow runs of this machine's dead runs as crashed, if Prefect can be reached."""
    wanted = {"state": _UNFINISHED, "deployment_id": {"is_null_": True}}
    crashed: State[Any] = Crashed(message="Its process died. `run --resume` runs the rest.")
    with suppress(Exception):
        async with get_client() as client:
            for run in await client.read_flow_runs(
                flow_filter=_OURS, flow_run_filter=FlowRunFilter.model_validate(wanted)
            ):
                if liveness(str(run.context.get("evalyard_owner"))) == "dead":
                    await client.set_flow_run_state(run.id, crashed.fresh_copy(), force=True)


async def close_task_runs(ended_ago: float) -> None:
    """Marks as crashed what is unfinished in flow runs whose events have had time to arrive."""
    ended = {"end_time": {"before_": datetime.now(UTC) - timedelta(seconds=ended_ago)}}
    with suppress(Exception):
        async with get_client() as client:
            for run in await client.read_task_runs(
                flow_filter=_OURS,
                flow_run_filter=FlowRunFilter.model_validate(ended),
                task_run_filter=TaskRunFilter.model_validate({"state": _UNFINISHED}),
            ):
                await client.set_task_run_state(run.id, Crashed(message="Its process died."), True)
