"""The flow as a deployment runs it: from ids and small values, in a process of its own."""

import os
import sys
from pathlib import Path
from typing import Any

from prefect import State, flow
from prefect.context import AsyncClientContext, FlowRunContext
from prefect.states import Failed

from evalyard.flows.connection import EventSink, connect
from evalyard.flows.experiment import ExperimentFlow
from evalyard.flows.monitor import emit_error
from evalyard.flows.orphans import FLOW_NAME
from evalyard.flows.pending import pending_attempts
from evalyard.flows.recorder import ExperimentRecorder
from evalyard.flows.run import RunContext, hold_session
from evalyard.flows.sharding.choice import stand_by
from evalyard.flows.storage import refuse_vanishing_store
from evalyard.model.checking import build
from evalyard.model.errors import StoreError, UsageError
from evalyard.project.loading import load_project
from evalyard.project.plan import Plan, Request
from evalyard.project.planning import make_plan
from evalyard.reporters.console import Console
from evalyard.runtime.loop import run_loop
from evalyard.runtime.secrets import mask
from evalyard.runtime.terminal import printable


@flow(name=FLOW_NAME, persist_result=False, log_prints=False, retries=0)
def experiment_flow(
    experiment: str,
    evals: list[str] | None = None,
    tags: list[str] | None = None,
    runs: int | None = None,
    strict: bool | None = None,
    budget: float | None = None,
    project: str | None = None,
) -> State[Any]:
    """Runs one experiment. It completes only when `evalyard run` would exit 0.

    Args:
        experiment: The experiment's id.
        evals: Eval ids, or their beginnings.
        tags: Keep the evals that have one of these tags.
        runs: Attempts per eval.
        strict: Fail on a soft assertion that is below its threshold.
        budget: US dollars that the run may spend.
        project: The project's root, if it is not the working directory.
    """
    _leave_the_terminal()
    asked: dict[str, Any] = {"selector": experiment, "filters": evals or (), "tags": tags or ()}
    asked |= {"runs": runs, "strict": strict, "budget": budget}
    with connect() as feed:
        try:
            return run_loop(_run(_plan(project, asked), feed))
        except Exception as error:
            expected = isinstance(error, UsageError | StoreError)
            message = printable(mask(str(error) if expected else repr(error)))
            # Nobody is watching, so a night without results must raise the alarm too.
            emit_error(experiment, message, exit_code=2 if isinstance(error, UsageError) else 1)
            run_loop(feed.flush())
            if not expected:
                raise
            print(f"error: {message}", file=sys.stderr)
            return Failed(message=message)


def _leave_the_terminal() -> None:
    """`serve` passes Ctrl-C on, which after the terminal's own would be the second signal."""
    context = FlowRunContext.get()
    run = context.flow_run if context else None
    if run and run.deployment_id and not run.work_pool_name and os.getpgrp() != os.getpid():
        os.setpgrp()


def _plan(project: str | None, asked: dict[str, Any]) -> Plan:
    request = build(Request, "The parameters", asked)
    plan = make_plan(load_project(Path(project) if project else None), request)
    if len(plan.experiments) > 1:
        raise UsageError(f"{request.selector!r} is a group. A deployment runs one experiment.")
    refuse_vanishing_store(plan.project.store)
    return plan


async def _run(plan: Plan, feed: EventSink) -> State[Any]:
    agendas = pending_attempts(plan, force=True)
    stand_by(plan)
    states: list[State[Any]] = []

    async def conduct(session: RunContext, recorders: list[ExperimentRecorder]) -> None:
        body = ExperimentFlow(session, recorders[0], feed)
        states.append(await body.run())
        await feed.flush()
        if body.error:
            raise body.error

    async with AsyncClientContext.get_or_create():
        await hold_session(plan, agendas, Console(False, sys.stdout), conduct)
    return states[0]
