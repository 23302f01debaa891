"""What Prefect shows of a flow run besides its task runs, and its Cancel button."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.events import emit_event
from prefect.runtime import flow_run as this_run

from evalyard.flows.calls import best_effort
from evalyard.model.summary import RunSummary
from evalyard.reporters.markdown import render

_EVERY = 2.0
_MOST_A_SECOND = 2
_MOST_IDS = 200


@asynccontextmanager
async def monitoring(
    flow_run_id: UUID, progress: Callable[[], float], on_cancel: Callable[[], None], flows: int
) -> AsyncIterator[None]:
    """Keeps a progress artifact up to date, and notices when the flow run is cancelled.

    `flows` is how many the run has. Many of them each call less often.
    """
    every = max(_EVERY, flows / _MOST_A_SECOND)
    client = get_client()
    ended = asyncio.Event()

    async def follow() -> None:
        artifact, shown, last = None, None, False
        while not last:
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), every)
            last, percent = ended.is_set(), round(100 * progress(), 1)
            if artifact is None:
                artifact = await _create(flow_run_id, "progress", percent, description="Attempts")
            elif percent != shown or last:
                await best_effort(client.update_artifact(artifact.id, ArtifactUpdate(data=percent)))
            shown = percent
            run = None if last else await best_effort(client.read_flow_run(flow_run_id))
            if run and run.state and (run.state.is_cancelling() or run.state.is_final()):
                on_cancel()

    following = asyncio.create_task(follow())
    try:
        yield
    finally:
        ended.set()
        await following


async def publish_summary(flow_run_id: UUID, summary: RunSummary) -> None:
    """The key keeps an experiment's summaries together, run after run."""
    key = re.sub("[^a-z0-9]+", "-", f"evalyard-{summary.experiments[0].experiment}".lower())
    await _create(flow_run_id, "markdown", render(summary), key=key.strip("-")[:200])


async def _create(flow_run_id: UUID, type: str, data: Any, **fields: Any) -> Any:
    artifact = ArtifactCreate(type=type, data=data, flow_run_id=flow_run_id, **fields)
    return await best_effort(get_client().create_artifact(artifact))


def emit_ending(summary: RunSummary) -> None:
    """The events that automations listen for."""
    (part,) = summary.experiments
    resource = _resource(part.experiment, ok=part.ok)
    payload = {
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


def emit_error(experiment: str, message: str, *, exit_code: int) -> None:
    """The ending of a deployment run that has no summary."""
    payload = {
        "experiment": experiment,
        "status": "error",
        "exit_code": exit_code,
        "summary": message,
        "url": this_run.ui_url,
    }
    emit_event("evalyard.run.finished", _resource(experiment, ok=False), payload=payload)


def _resource(experiment: str, *, ok: bool) -> dict[str, str]:
    return {
        "prefect.resource.id": f"evalyard.experiment.{experiment}",
        "prefect.resource.name": experiment,
        "evalyard.result": "passed" if ok else "failed",
    }
