"""What the run of a deployment refuses before it pays for anything."""

import os
from pathlib import Path

from prefect import get_client
from prefect.context import FlowRunContext

from evalyard.flows.calls import current_flow_run
from evalyard.flows.orphans import FLOW_NAME
from evalyard.model.errors import UsageError
from evalyard.project.plan import Plan

_STEPS_THAT_COPY = ("git_clone", "pull_from", "pull_with_block")


def in_deployment() -> bool:
    """Whether this run was started by `evalyard.flows.deployed.experiment_flow`."""
    context = FlowRunContext.get()
    return context is not None and context.flow is not None and context.flow.name == FLOW_NAME


def check_deployment(plan: Plan) -> None:
    if not in_deployment():
        return
    if len({experiment.payer for experiment in plan.experiments}) > 1:
        names = ", ".join(experiment.id for experiment in plan.experiments)
        raise UsageError(
            f"A deployment runs one experiment or one matrix, but this is a group: {names}."
        )
    _refuse_vanishing_store(plan.project.store)


def _refuse_vanishing_store(store: str) -> None:
    run = current_flow_run()
    store = store.removeprefix("file://")
    if "://" in store or not run.deployment_id or not run.work_pool_name:
        return
    with get_client(sync_client=True) as client:
        pool = client.read_work_pool(run.work_pool_name)
        steps = [
            name
            for step in client.read_deployment(run.deployment_id).pull_steps or ()
            for name in step
        ]
    folder = Path(store).resolve()
    mount = next(path for path in (folder, *folder.parents) if os.path.ismount(path))
    copied = any(word in step for step in steps for word in _STEPS_THAT_COPY)
    if copied and folder.is_relative_to(Path.cwd()) and not mount.is_relative_to(Path.cwd()):
        fate = "this run's copy of the project"
    elif pool.type != "process" and mount == Path("/"):
        fate = "this run's container"
    else:
        return
    raise UsageError(
        f"The store, {store}, would vanish with {fate}. Set EVALYARD_STORE in the deployment's "
        "job variables to a lasting folder, a mounted volume or an s3:// URL."
    )
