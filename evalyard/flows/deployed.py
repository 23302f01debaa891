"""The entrypoint of a deployment: `evalyard.run`, with parameters that Prefect's UI can edit."""

import os
import sys
from typing import Any

from prefect import State, flow
from prefect.states import Failed

from evalyard import api
from evalyard.flows.calls import current_flow_run
from evalyard.flows.connection import connect
from evalyard.flows.experiment import final_state
from evalyard.flows.monitor import emit_error
from evalyard.flows.orphans import FLOW_NAME
from evalyard.model.errors import StoreError, UsageError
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
    """
    _take_the_process()
    options = {"tag": tags, "runs": runs, "strict": strict, "budget": budget, "force": True}
    try:
        return final_state(api.run(experiment, evals, project=project, **options))
    except Exception as error:
        expected = isinstance(error, UsageError | StoreError)
        message = printable(str(error) if expected else repr(error))
        run_loop(_raise_the_alarm(experiment, message, 2 if isinstance(error, UsageError) else 1))
        if not expected:
            raise
        print(f"error: {message}", file=sys.stderr)
        return Failed(message=message)


def _take_the_process() -> None:
    run = current_flow_run()
    if not run.deployment_id:
        return
    own_process()
    # `serve` passes Ctrl-C on, which after the terminal's own would be the second signal.
    if not run.work_pool_name and os.getpgrp() != os.getpid():
        os.setpgrp()


async def _raise_the_alarm(experiment: str, message: str, exit_code: int) -> None:
    """Nobody is watching, so a night without results must send its event too."""
    async with connect():
        emit_error(experiment, message, exit_code=exit_code)
