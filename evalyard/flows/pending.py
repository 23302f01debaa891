"""What is left to do: a plan's attempts, less those that are cached or already made."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from evalyard.model.against import Bisection
from evalyard.model.errors import UsageError
from evalyard.model.run import RunRecord
from evalyard.project.digests import changed_input
from evalyard.project.plan import ExperimentPlan, Plan, PlannedEval, Wanted
from evalyard.reporters.returned import DryEval, DryExperiment
from evalyard.runtime.git import checkout_of

if TYPE_CHECKING:
    from evalyard.results.analysis.history import Newest


@dataclass(frozen=True)
class PendingAttempts:
    """The attempts that one experiment has yet to make in a run."""

    experiment: ExperimentPlan
    wanted: list[Wanted]
    """Attempt 0 of every eval comes before any attempt 1."""
    reused: dict[str, str] = field(default_factory=dict)
    """The run whose pass stands in, by eval id."""
    reasons: dict[str, str] = field(default_factory=dict)
    """Why each eval runs or is reused."""
    earlier: RunRecord | None = None
    """The run that is being resumed."""
    spent: float = 0.0
    numbers_used: int = 0
    """Confirming attempts are numbered after the planned ones and after these."""
    bisection: Bisection | None = None
    """The search that the run is to make, in place of any planned attempt."""

    @property
    def eliminated(self) -> bool:
        """It is out of the race that is being resumed, and stays out."""
        return self.earlier is not None and self.earlier.status == "eliminated"

    @property
    def has_work(self) -> bool:
        """A run that stopped while it was confirming has work, though no planned attempt."""
        stopped = self.earlier is not None and self.earlier.status != "completed"
        follows_up = self.experiment.settings.confirm or self.experiment.settings.against
        return bool(self.wanted or self.bisection or (stopped and follows_up))

    def describe(self) -> DryExperiment:
        running = {each.id for each, _ in self.wanted}
        evals = tuple(
            DryEval(eval_id=id, action="run" if id in running else "reuse", reason=reason)
            for id, reason in self.reasons.items()
        )
        return DryExperiment(experiment=self.experiment.id, attempts=len(self.wanted), evals=evals)

    def reused_by_run(self) -> dict[str, list[str]]:
        by_run = defaultdict(list)
        for eval_id, run_id in self.reused.items():
            by_run[run_id].append(eval_id)
        return by_run


def pending_attempts(plan: Plan, *, force: bool) -> list[PendingAttempts]:
    return [_pending_of(plan, experiment, force) for experiment in plan.experiments]


def only_failed(plan: Plan) -> Plan:
    """Keeps the evals whose newest verdict is not a pass. It may keep no experiment."""
    from evalyard.results.analysis.history import runs_here
    from evalyard.results.store.reader import Results

    here = checkout_of(plan.project.root)
    with Results(plan.project) as results:
        runs = [run for run in results.runs() if run.is_history]
    if not {run.experiment for run in runs} & {each.id for each in plan.experiments}:
        raise UsageError(f"--failed found no earlier run in {plan.project.store}. Leave it out.")
    kept = []
    for experiment in plan.experiments:
        own = runs_here(runs, experiment.id, here)
        # An eval that its newest run never got to is `incomplete` there, whatever came before.
        ran = {id: run.run_id for run in own for id in run.eval_ids}
        newest = _newest(plan, experiment, own).items()
        passed = {id for id, last in newest if last.verdict == "passed" and last.run_id == ran[id]}
        kept.append(experiment.only(ran.keys() - passed))
    return replace(plan, experiments=tuple(each for each in kept if each.evals))


def _pending_of(plan: Plan, experiment: ExperimentPlan, force: bool) -> PendingAttempts:
    reused = {}
    if why := _why_never_reused(plan, experiment, force):
        reasons = dict.fromkeys((each.id for each in experiment.evals), why)
    else:
        newest, reasons = _newest(plan, experiment), {}
        for each in experiment.evals:
            reason = _why_run(experiment, each, newest.get(each.id))
            if reason is None:
                reused[each.id] = newest[each.id].run_id
            reasons[each.id] = reason or f"unchanged since it passed in {reused[each.id]}"
    numbers = range(experiment.settings.runs)
    wanted = [(each, n) for n in numbers for each in experiment.evals if each.id not in reused]
    return PendingAttempts(experiment, wanted, reused, reasons)


def _why_never_reused(plan: Plan, experiment: ExperimentPlan, force: bool) -> str | None:
    if force:
        return "--force"
    if plan.request.record or plan.request.replay:
        return "--record and --replay need fresh attempts"
    if experiment.from_memory:
        return "some of its code was in memory before the run, so no file vouches for it"
    if experiment.settings.against:
        return "--against needs fresh attempts"
    if experiment.settings.sweep and len(plan.experiments) > 1:
        return "a ranking needs fresh attempts"
    if experiment.settings.confirm:
        return "--confirm needs fresh attempts"
    if experiment.settings.at_least or experiment.settings.at_most:
        return "its bounds need fresh attempts"
    if experiment.settings.revision is not None:
        return None
    if experiment.definition.agent.revision_needs_model:
        return "passes are reused only when the agent's version= and the model are both given"
    return "the agent states no revision"


def _why_run(experiment: ExperimentPlan, each: PlannedEval, last: "Newest | None") -> str | None:
    settings = experiment.settings
    if last is None:
        return "it has no verdict yet"
    if last.verdict != "passed":
        return f"its newest verdict is {last.verdict}"
    if last.fingerprint != each.fingerprint:
        return "its code, data or settings changed"
    if name := changed_input(last.inputs, doubtful=True):
        return f"{name} changed"
    if last.early_exit and not settings.early_exit:
        return "it passed in a run with early exit"
    if not settings.early_exit and last.attempts < settings.runs:
        return f"it has too few attempts for runs={settings.runs}"
    if last.early_exit and last.attempts > settings.runs:
        return f"its pass may have taken more attempts than runs={settings.runs}"
    return None


def _newest(
    plan: Plan, experiment: ExperimentPlan, among: list[RunRecord] | None = None
) -> "dict[str, Newest]":
    from evalyard.results.analysis.history import newest_verdicts
    from evalyard.results.store.reader import Results

    with Results(plan.project, experiment=experiment.id) as results:
        return newest_verdicts(results, experiment.id, among)
