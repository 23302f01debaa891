"""Flow runs that are given live objects, and that other processes can add task runs to."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prefect import Flow, State, Task, get_client
from prefect.context import FlowRunContext, TagsContext, hydrated_context, serialize_context
from prefect.flow_engine import run_flow_async
from prefect.states import Pending


async def run_flow(
    flow: Flow[..., Any], arguments: dict[str, Any], *, shown: dict[str, str], **fields: Any
) -> State[Any]:
    """Runs the flow on this event loop, as a subflow if a flow is running.

    Calling a flow would send its arguments to the server. Here they stay in this process, and
    the server gets `shown` as the parameters. `fields` are those of the new flow run.
    """
    if parent := FlowRunContext.get():
        stand_in = Task(name=flow.name, fn=flow.fn, version=flow.version)
        tracking = await stand_in.create_run(flow_run_context=parent, parameters=shown)
        fields["parent_task_run_id"] = tracking.id
    flow_run = await get_client().create_flow_run(
        flow, parameters=shown, state=Pending(), tags=TagsContext.get().current_tags, **fields
    )
    state = await run_flow_async(flow, flow_run, arguments, return_type="state")
    assert isinstance(state, State)
    return state


def export_flow_run() -> bytes:
    """The current flow run without its arguments, for `join_flow_run` in another process."""
    import cloudpickle

    context = FlowRunContext.get()
    assert context is not None
    with context.model_copy(update={"parameters": {}}):
        return bytes(cloudpickle.dumps(serialize_context() | {"task_run_context": {}}))


@contextmanager
def join_flow_run(exported: bytes) -> Iterator[None]:
    """Task runs that start inside the block belong to the exported flow run."""
    import cloudpickle

    with hydrated_context(cloudpickle.loads(exported)):
        yield
