"""One deployment per experiment, served from this process."""

import asyncio
import logging
import os
import re
import signal
from collections.abc import Awaitable, Callable
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.deployments.runner import RunnerDeployment
from prefect.types.entrypoint import EntrypointType

from evalyard._prefect.runner import PatientRunner
from evalyard.flows.calls import best_effort, open_client
from evalyard.flows.deployed import experiment_flow
from evalyard.flows.deployments.names import find, name_for
from evalyard.flows.origin import project_tag
from evalyard.flows.orphans import FLOW_NAME
from evalyard.flows.server import control
from evalyard.model.errors import UsageError
from evalyard.project.plan import ExperimentPlan, Plan, Project
from evalyard.runtime.threads import in_thread

_POLL_SECONDS = 2


def serve(plan: Plan, server: control.Server | None, say: Callable[[str], None]) -> bool:
    """Serves until it is interrupted, and leaves the schedules paused.

    `server` is Evalyard's own, if that is in use. It returns `False` early if that has had to
    move to another port.
    """
    deployments = deployments_of(plan)
    os.chdir(plan.project.root)
    return asyncio.run(_Service(plan.project, deployments, server, say).run())


def deployments_of(plan: Plan) -> list[RunnerDeployment]:
    """One for each experiment, and one more for a matrix that has a schedule."""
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
    return [
        _deployment(project, name, id, experiments[id], scheduled=id in scheduled)
        for name, id in names.items()
    ]


def _deployment(
    project: Project, name: str, id: str, experiment: ExperimentPlan, *, scheduled: bool
) -> RunnerDeployment:
    schedule = experiment.definition.schedule if scheduled else None
    telemetry = project.config.telemetry
    try:
        return RunnerDeployment.from_flow(
            experiment_flow,
            name,
            cron=schedule if isinstance(schedule, str) else None,
            schedule=None if isinstance(schedule, str) else schedule,
            parameters={"experiment": id, "project": str(project.root)},
            # Two runs cannot listen on one port.
            concurrency_limit=1 if telemetry and telemetry.port else None,
            tags=[project_tag(project.identity)],
            description=experiment.definition.description or f"The experiment {id}.",
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"{experiment.source}: schedule={schedule!r} is neither a cron string, such as "
            '"0 2 * * *", nor a Prefect schedule.'
        ) from error


class _Service:
    """Runs the deployments' runs, and sees that there is a server that knows the deployments."""

    def __init__(
        self,
        project: Project,
        deployments: list[RunnerDeployment],
        server: control.Server | None,
        say: Callable[[str], None],
    ) -> None:
        self._project = project
        self._deployments = deployments
        self._server = server
        self._say = say
        self._ids: dict[str, UUID] = {}
        self._answers = True
        self._moved = False

    async def run(self) -> bool:
        async with open_client():
            for deployment in self._deployments:
                deployment.name = name_for(deployment.name, self._project)
                _refuse_if_taken(deployment)
            # Its websockets log a traceback at each outage, of which `_poll` says all there is.
            logging.getLogger("prefect.events.clients").setLevel(logging.CRITICAL)
            self._runner = runner = PatientRunner(_POLL_SECONDS, self._poll)
            await self._deploy_missing()
            # Left to asyncio, SIGINT would abandon the runs in progress, still Running.
            signal.signal(signal.SIGINT, runner.handle_sigterm)
            keeping = self._server and asyncio.create_task(self._keep(self._server))
            try:
                await runner.start()
            finally:
                if keeping:
                    keeping.cancel()
            await best_effort(
                asyncio.gather(*map(get_client().pause_deployment, self._ids.values()))
            )
        return not self._moved

    async def _deploy_missing(self) -> None:
        for deployment in self._deployments:
            if deployment.name not in self._ids or not await in_thread(find, deployment.name):
                self._ids[deployment.name] = await self._runner.aadd_deployment(deployment)
                when = "on its schedule" if deployment.schedules else "with no schedule"
                self._say(f"Serving {FLOW_NAME}/{deployment.name} {when}")

    async def _poll(self, asking: Awaitable[list[FlowRun]]) -> list[FlowRun]:
        runs = await best_effort(asking)
        if self._answers != (runs is not None):
            self._answers = runs is not None
            self._say("Prefect answers again." if self._answers else "Prefect does not answer.")
        return runs or []

    async def _keep(self, server: control.Server) -> None:
        """Starts Evalyard's own server again whenever it has died or frozen."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                now = await in_thread(control.ready, server)
                if now.port != server.port:
                    self._moved = True
                    self._runner.handle_sigterm()
                    return
                if now != server:
                    self._say(f"Prefect's server was started again (process {now.pid}).")
                    await self._deploy_missing()
                    server = now
            except Exception as error:
                self._say(f"{error} Trying again in a minute.")
                await asyncio.sleep(60)


def _refuse_if_taken(deployment: RunnerDeployment) -> None:
    name, other = f"{FLOW_NAME}/{deployment.name}", find(deployment.name)
    if other is None:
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
