"""One deployment per experiment, served from this process."""

import asyncio
import os
import re
import signal
from collections.abc import Callable

from prefect import get_client
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.types.entrypoint import EntrypointType

from evalyard._prefect.runner import new_runner
from evalyard.flows.calls import open_client
from evalyard.flows.deployed import experiment_flow
from evalyard.flows.orphans import FLOW_NAME
from evalyard.model.errors import UsageError
from evalyard.project.plan import ExperimentPlan, Plan, Project

_POLL_SECONDS = 2


def serve(plan: Plan, say: Callable[[str], None]) -> None:
    """Returns when it is interrupted, and leaves the schedules paused."""
    project, experiments = plan.project, {each.id: each for each in plan.experiments}
    # Cells share a budget only within one run, so a schedule goes to their group as a whole.
    scheduled = {each.id for each in plan.experiments if each.definition.schedule}
    for cell in plan.experiments:
        if (matrix := cell.settings.matrix) and cell.id in scheduled and len(plan.experiments) > 1:
            experiments.setdefault(matrix, cell)
            scheduled = scheduled - {cell.id} | {matrix}
    names: dict[str, str] = {}
    for id in experiments:
        name = re.sub("[/%&<>]", "-", f"{project.config.deployment_prefix}{id}")
        if names.setdefault(name, id) != id:
            raise UsageError(
                f"{names[name]} and {id} would both be deployed as {name}. Rename one."
            )
    deployments = [
        _deployment(project, name, id, experiments[id], scheduled=id in scheduled)
        for name, id in names.items()
    ]
    os.chdir(project.root)
    asyncio.run(_serve(project, deployments, say))


def _deployment(
    project: Project, name: str, id: str, experiment: ExperimentPlan, *, scheduled: bool
) -> RunnerDeployment:
    schedule = experiment.definition.schedule if scheduled else None
    try:
        return RunnerDeployment.from_flow(
            experiment_flow,
            name,
            cron=schedule if isinstance(schedule, str) else None,
            schedule=None if isinstance(schedule, str) else schedule,
            parameters={"experiment": id, "project": str(project.root)},
            description=experiment.definition.description or f"The experiment {id}.",
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"{experiment.source}: schedule={schedule!r} is neither a cron string, such as "
            '"0 2 * * *", nor a Prefect schedule.'
        ) from error


async def _serve(
    project: Project, deployments: list[RunnerDeployment], say: Callable[[str], None]
) -> None:
    async with open_client():
        for deployment in deployments:
            await _refuse_if_taken(deployment)
    runner = new_runner(_POLL_SECONDS)
    for deployment in deployments:
        await runner.aadd_deployment(deployment)
        when = "on its schedule" if deployment.schedules else "with no schedule"
        say(f"Serving {FLOW_NAME}/{deployment.name} {when}")
    # Left to asyncio, SIGINT would abandon the runs in progress, still Running.
    signal.signal(signal.SIGINT, runner.handle_sigterm)
    await runner.start()


async def _refuse_if_taken(deployment: RunnerDeployment) -> None:
    name = f"{FLOW_NAME}/{deployment.name}"
    async with get_client() as client:
        try:
            other = await client.read_deployment_by_name(name)
        except ObjectNotFound:
            return
    theirs = {key: other.parameters.get(key) for key in deployment.parameters}
    if other.work_pool_name or (theirs != deployment.parameters and not other.paused):
        holder = (
            f"the work pool {other.work_pool_name}" if other.work_pool_name else theirs["project"]
        )
        raise UsageError(
            f"{name} is served already, for {holder}. Set deployment_prefix in this project's "
            f"config or, if that one is over, run `prefect deployment delete {name}`."
        )
