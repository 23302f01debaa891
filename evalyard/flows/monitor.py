"""What Prefect shows of a flow run besides its task runs, and its Cancel button."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any
from uuid import UUID

from prefect import State, get_client
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.events import emit_event
from prefect.runtime import flow_run as this_run

from evalyard.flows.calls import best_effort
from evalyard.flows.origin import Origin
from evalyard.model.errors import StoreError
from evalyard.model.summary import RunSummary
from evalyard.reporters.markdown import report
from evalyard.runtime.threads import in_thread

_FIRST_AFTER = 2.0
_EVERY = 5.0
_PROGRESS_EVERY = 9.0
_MOST_IDS = 200

_followed: list[UUID] = []
"""This process's flow runs. The first asks for all, since cancelling any interrupts the run."""


async def label(flow_run: FlowRun, origin: Origin, name: str | None = None) -> None:
    """Only on the server. In this process, the tags would be copied into each task run's events."""
    tags = sorted({*flow_run.tags, *origin.tags})
    await best_effort(get_client().update_flow_run(flow_run.id, name=name, tags=tags))


@asynccontextmanager
async def monitoring(
    flow_run_id: UUID, progress: Callable[[], float], on_cancel: Callable[[], None], flows: int
) -> AsyncIterator[None]:
    """Keeps a progress artifact up to date, and notices when the flow run is cancelled.

    `flows` is how many the run has. Many of them each call less often.
    """
    ended = asyncio.Event()

    async def follow() -> None:
        artifact, shown, last = None, None, False
        pause, next_update = max(_FIRST_AFTER, flows / 2), 0.0
        while not last:
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), pause)
            pause, last, percent = _EVERY, ended.is_set(), round(100 * progress(), 1)
            if last or (percent != shown and time.monotonic() > next_update):
                if artifact is None:
                    artifact = await _create(
                        flow_run_id, "progress", percent, description="Attempts"
                    )
                else:
                    update = ArtifactUpdate(data=percent)
                    await best_effort(get_client().update_artifact(artifact.id, update))
                shown, next_update = percent, time.monotonic() + _PROGRESS_EVERY * flows
            if not last and _followed[:1] == [flow_run_id] and await _any_is_cancelled():
                on_cancel()

    _followed.append(flow_run_id)
    following = asyncio.create_task(follow())
    try:
        yield
    finally:
        _followed.remove(flow_run_id)
        ended.set()
        await following


async def _any_is_cancelled() -> bool:
    stopped = {"type": {"not_any_": ["RUNNING"]}}
    wanted = FlowRunFilter.model_validate({"id": {"any_": _followed}, "state": stopped})
    runs = await best_effort(get_client().read_flow_runs(flow_run_filter=wanted)) or ()
    states = (run.state for run in runs if run.state and run.id in _followed)
    return any(state.is_cancelling() or has_been_ended(state) for state in states)


def has_been_ended(state: State[Any]) -> bool:
    """`Crashed` does not count: an outage of the server can make a live run pass for dead."""
    return state.is_final() and not state.is_crashed()


async def publish_summary(
    flow_run_id: UUID, origin: Origin, summary: RunSummary, store: str
) -> None:
    """The key keeps an experiment's summaries together, run after run."""
    key = f"evalyard-{origin.project.id}-{summary.experiments[0].experiment}".lower()
    key = re.sub("[^a-z0-9]+", "-", key).strip("-")[:200]
    with suppress(StoreError):
        await _create(flow_run_id, "markdown", await in_thread(report, summary, store), key=key)


async def _create(flow_run_id: UUID, type: str, data: Any, **fields: Any) -> Any:
    artifact = ArtifactCreate(type=type, data=data, flow_run_id=flow_run_id, **fields)
    return await best_effort(get_client().create_artifact(artifact))


def emit_ending(summary: RunSummary, origin: Origin) -> None:
    """The events that automations listen for."""
    (part,) = summary.experiments
    resource = _resource(part.experiment, origin, ok=part.ok)
    payload = {
        **_whose(origin),
        "run_id": summary.run_id,
        "experiment": part.experiment,
        "status": part.run.status,
        "exit_code": summary.exit_code,
        "pass_rate": part.pass_rate,
        "verdicts": part.verdict_counts,
        "known_failures": part.known_failures,
        "regressed": list(part.regressed[:_MOST_IDS]),
        "summary": " ".join(part.sentences),
        "url": part.run.flow_run_url,
    }
    emit_event("evalyard.run.finished", resource, payload=payload)
    findings = part.run.findings
    if findings and (findings.regressed or findings.suite_dropped):
        emit_event("evalyard.regression", resource, payload=payload)


def emit_error(experiment: str, origin: Origin, message: str, *, exit_code: int) -> None:
    """The ending of a deployment run that has no summary."""
    payload = {
        **_whose(origin),
        "experiment": experiment,
        "status": "error",
        "exit_code": exit_code,
        "summary": message,
        "url": this_run.ui_url,
    }
    emit_event("evalyard.run.finished", _resource(experiment, origin, ok=False), payload=payload)


def _whose(origin: Origin) -> dict[str, str]:
    project = origin.project
    return {"project": project.id, "project_name": project.name, "started_by": origin.started_by}


def _resource(experiment: str, origin: Origin, *, ok: bool) -> dict[str, str]:
    return {
        "prefect.resource.id": f"evalyard.experiment.{experiment}",
        "prefect.resource.name": experiment,
        "evalyard.project": origin.project.id,
        "evalyard.started-by": origin.started_by,
        "evalyard.result": "passed" if ok else "failed",
    }
