"""What a shard is told. It is small enough to be a flow run's parameter."""

import base64
import json
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from evalyard.model.base import InputModel
from evalyard.model.errors import UsageError
from evalyard.project.loading import load_project
from evalyard.project.plan import ExperimentPlan, Plan, Request, Wanted
from evalyard.project.planning import make_plan
from evalyard.runtime.digest import digest


class ShardOrder(InputModel):
    run_id: str
    name: str
    project: str | None
    """`None` for the shard's working directory."""
    store: str
    request: Request
    attempts: str
    """Each one's eval, by position, its number and its `replaced_usd`: JSON, compressed."""
    fingerprint: str
    concurrency: int
    budget: float | None
    sharers: int

    @classmethod
    def of(
        cls, plan: Plan, experiment: ExperimentPlan, wanted: Sequence[Wanted], **share: object
    ) -> Self:
        settings = experiment.settings.model_dump(include={"runs", "early_exit", "strict"})
        unfiltered = {"selector": experiment.id, "filters": (), "tags": ()}
        costs = experiment.replaced_usd
        listed = json.dumps([(e.case.position, n, costs.get((e.id, n), 0)) for e, n in wanted])
        return cls.model_validate(
            {
                "run_id": plan.run_id,
                "project": str(plan.project.root),
                "store": plan.project.store,
                "request": plan.request.model_copy(update=settings | unfiltered),
                "attempts": base64.b64encode(zlib.compress(listed.encode())).decode(),
                "fingerprint": _fingerprint(wanted),
                **share,
            }
        )

    def unpack(self) -> tuple[Plan, list[Wanted]]:
        """Loads the project here, and makes sure that it is the one that the run began with."""
        project = load_project(Path(self.project) if self.project else None)
        plan = make_plan(replace(project, store=self.store), self.request)
        experiment = plan.experiments[0]
        evals = {each.case.position: each for each in experiment.evals}
        listed = json.loads(zlib.decompress(base64.b64decode(self.attempts)))
        wanted = [(evals[position], number) for position, number, _ in listed if position in evals]
        if _fingerprint(wanted) != self.fingerprint:
            raise UsageError(
                f"{project.root} gave other evals than the run began with. Every "
                "process needs the same files, and evals and rows that are the same on each import."
            )
        costs = {(evals[position].id, number): cost for position, number, cost in listed if cost}
        experiment = replace(experiment, replaced_usd=costs)
        return replace(plan, run_id=self.run_id, experiments=(experiment,)), wanted


def _fingerprint(wanted: Iterable[Wanted]) -> str:
    return digest(*(each.fingerprint for each, _ in wanted))
