"""An attempt that is to be made, through all its tries."""

from collections.abc import Callable
from typing import Any

from evalyard.adapters.agent import Agent
from evalyard.model.attempt import AttemptKey, AttemptResult, Purpose, Retry, StopReason
from evalyard.project.plan import ExperimentPlan, PlannedEval


class Attempt:
    def __init__(
        self,
        run_id: str,
        experiment: ExperimentPlan,
        eval: PlannedEval,
        number: int,
        *,
        purpose: Purpose = "planned",
        agent: Agent | None = None,
    ) -> None:
        self.key = AttemptKey(run_id, experiment.id, eval.id, number)
        self.experiment = experiment
        self.eval = eval
        self.purpose = purpose
        self.agent = agent or experiment.definition.agent
        self.tries: list[Retry] = []
        self.task_run_id: str | None = None
        self.more_to_come = False
        """Another attempt will want a sandbox after this one."""
        self.judge_problem: str | None = None
        """Why the judge that it needed cannot work."""
        self.stop_reason: StopReason | None = None
        self.on_stop: Callable[[], object] = lambda: None
        """Ends whatever the job is waiting on at present."""

    def stop(self, reason: StopReason) -> None:
        if self.stop_reason is None:
            self.stop_reason = reason
            self.on_stop()

    def result(self, **fields: Any) -> AttemptResult:
        """A result with this job's identity and these fields."""
        case = self.eval.case
        cost = self.experiment.replaced_usd.get((case.id, self.key.attempt))
        replaced = [Retry(reason="`--resume` made it again.", cost_usd=cost)] if cost else []
        return AttemptResult(
            **self.key._asdict(),
            purpose=self.purpose,
            agent=self.agent.name,
            model=self.experiment.settings.model,
            tries=(*replaced, *self.tries),
            task_run_id=self.task_run_id,
            fingerprint=self.eval.fingerprint,
            eval_hash=case.eval_hash,
            row_hash=case.row_hash,
            eval_file=case.file,
            description=case.definition.description,
            tags=case.definition.tags,
            metadata=case.definition.metadata,
            **fields,
        )
