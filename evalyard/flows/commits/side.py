"""A commit as one side of a comparison: its checkout, and the process that runs it."""

import shutil
from collections.abc import Sequence

from evalyard.flows.children import Child, ChildDied
from evalyard.flows.commits.repository import Repository
from evalyard.flows.commits.watch import Exposure
from evalyard.flows.commits.worker import CommitOrder
from evalyard.flows.commits.workspace import Workspace, environment, prepare
from evalyard.flows.reruns import Reruns
from evalyard.model.attempt import AttemptResult, Purpose
from evalyard.model.errors import UsageError
from evalyard.runtime.threads import in_thread


class CommitSide:
    """It starts when it is first asked for attempts, and again after `close`."""

    def __init__(
        self, reruns: Reruns, repository: Repository, commit: str, purpose: Purpose
    ) -> None:
        self.exposure = Exposure()
        self.problem: str | None = None
        """Why the commit cannot be run."""
        self._reruns = reruns
        self._repository = repository
        self._commit = commit
        self._purpose = purpose
        self._child: Child | None = None
        self._workspace: Workspace | None = None

    async def attempt(self, wanted: Sequence[tuple[str, int]]) -> list[AttemptResult]:
        """Makes these attempts, given by eval id and number, and stores them."""
        scheduler = self._reruns.scheduler
        results: list[AttemptResult] = []

        async def keep(result: AttemptResult) -> None:
            await self._reruns.recorder.store(result)
            scheduler.budget.record(result)
            scheduler.budget.spent += sum(retry.cost_usd or 0 for retry in result.tries)
            results.append(result)

        if self.problem:
            return results
        try:
            child = self._child or await self._start()
            request = (list(wanted), self._purpose, scheduler.budget.spent)
            stop, self.exposure = await child.ask(request, keep)
        except (UsageError, ChildDied) as error:
            self.problem = str(error)
            await self.close()
        else:
            if stop:
                scheduler.halt(stop)
        return results

    async def close(self) -> None:
        """Ends the process, which destroys its sandboxes, and removes the checkout."""
        child, workspace, self._child, self._workspace = self._child, self._workspace, None, None
        if child:
            await child.close()
        if workspace:
            await in_thread(shutil.rmtree, workspace.checkout.parent, True)

    async def _start(self) -> Child:
        services, experiment = self._reruns.services, self._reruns.recorder.experiment
        plan, settings = services.plan, experiment.settings
        workspace = self._workspace = await in_thread(
            prepare, self._repository, self._commit, plan.project, experiment
        )
        variables, search_path = await in_thread(environment, workspace, plan.project)
        order = CommitOrder(
            plan.run_id,
            experiment.id,
            {each.id: each.case.file for each in experiment.evals},
            plan.request,
            settings.budget,
            settings.max_concurrency,
            plan.project.store,
            workspace,
            workspace.translate(plan.project.root),
            search_path,
        )
        folder = workspace.counterpart_of_cwd() or order.root
        self._child = Child(
            CommitOrder.__module__, services, self._reruns.interrupts, variables, folder
        )
        await self._child.begin(order)
        return self._child
