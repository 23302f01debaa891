"""The entrypoint of a deployment: `evalyard.run`, with parameters that Prefect's UI can edit."""

import os
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect import State, flow
from prefect.states import Failed

from evalyard import api
from evalyard.flows.blocks import using_blocks
from evalyard.flows.calls import current_flow_run
from evalyard.flows.connection import connect
from evalyard.flows.deployments.heartbeat import beating
from evalyard.flows.experiment import final_state
from evalyard.flows.monitor import emit_error, label
from evalyard.flows.origin import Origin, project_in
from evalyard.flows.orphans import FLOW_NAME
from evalyard.model.errors import StoreError, UsageError
from evalyard.project.identity import Identity, identify
from evalyard.project.loading import open_project
from evalyard.runtime.loop import run_loop
from evalyard.runtime.process import own_process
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
    confirm: bool | None = None,
    against: str | None = None,
    resume: bool | str | None = None,
    max_concurrency: int | None = None,
) -> State[Any]:
    """Runs one experiment or matrix. It completes only when `evalyard run` would exit 0.

    Args:
        experiment: The experiment's id, or the name of a matrix.
        evals: Eval ids, or their beginnings.
        tags: Keep the evals that have one of these tags.
        runs: Attempts per eval.
        strict: Fail on a soft assertion that is below its threshold.
        budget: US dollars that the run may spend.
        project: The project's root, if it is not the working directory.
        confirm: Rerun failures, to tell regressions from flakiness.
        against: Fail only on what is worse than on this git ref, stored run or experiment.
        resume: Run the rest of the run with this id or, if true, of the experiment's latest.
        max_concurrency: How many attempts may run at once.
    """
    _take_the_process()
    options: dict[str, Any] = {"tag": tags, "runs": runs, "strict": strict, "budget": budget}
    options |= {"against": against or None, "max_concurrency": max_concurrency}
    # A deployment that confirms each night can then be given a base for one run.
    options["confirm"] = None if against else confirm
    with beating(current_flow_run()), using_blocks():
        try:
            if resume:
                run_id = _run_to_resume(experiment, resume, project)
                return final_state(api.run(None, evals, project=project, resume=run_id, **options))
            return final_state(api.run(experiment, evals, project=project, force=True, **options))
        except Exception as error:
            expected = isinstance(error, UsageError | StoreError)
            message = printable(str(error) if expected else repr(error))
            # Raised, it would reach Prefect and the worker's log with its credentials.
            told = f"error: {message}" if expected else printable(traceback.format_exc())
            print(told, file=sys.stderr)
            exit_code = 2 if isinstance(error, UsageError) else 1
            run_loop(_raise_the_alarm(experiment, _identity(project), message, exit_code))
            return Failed(message=message)


def _run_to_resume(experiment: str, resume: bool | str, project: str | None) -> str:
    from evalyard.results.store.reader import open_results

    with open_results(project) as results:
        run_id = None if resume in (True, "latest") else results.resolve(str(resume))
        for run in results.outlines(None):
            ours = experiment in (run.experiment, run.settings.matrix)
            if ours and run_id in (None, run.run_id):
                return run.run_id
    raise UsageError(f"{experiment} has no run {f'{run_id} ' if run_id else ''}to resume.")


def _identity(project: str | None) -> Identity:
    """Also of a project that does not load, whose deployment may still know it."""
    with suppress(Exception), open_project(project) as loaded:
        return loaded.identity
    if tagged := project_in(current_flow_run().tags):
        return Identity(tagged, tagged)
    return identify(Path(project or ".").resolve(), None)


def _take_the_process() -> None:
    run = current_flow_run()
    if not run.deployment_id:
        return
    own_process()
    # `serve` passes Ctrl-C on, which after the terminal's own would be the second signal.
    if not run.work_pool_name and os.getpgrp() != os.getpid():
        os.setpgrp()


async def _raise_the_alarm(
    experiment: str, project: Identity, message: str, exit_code: int
) -> None:
    """Nobody is watching, so a night without results must send its event too."""
    origin = Origin.of(project)
    async with connect():
        await label(current_flow_run(), origin)
        emit_error(experiment, origin, message, exit_code=exit_code)
