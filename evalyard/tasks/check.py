"""Tests the evals themselves: doing nothing must not pass, and an eval's solution must."""

from collections.abc import Iterator
from typing import Literal

from evalyard.adapters.agent import Agent
from evalyard.adapters.context import AgentContext
from evalyard.model.attempt import AttemptResult
from evalyard.model.base import InputModel
from evalyard.model.turn import Turn, TurnInput
from evalyard.project.plan import ExperimentPlan, Plan, PlannedEval
from evalyard.reporters.failure import reason
from evalyard.tasks.local import run_attempts

Status = Literal["sound", "vacuous", "unsolvable", "unchecked", "skipped"]


class Finding(InputModel):
    """What was found about an eval. Only one that is both vacuous and unsolvable has two."""

    eval_id: str
    experiment: str
    status: Status
    reason: str
    has_solution: bool


async def check(plan: Plan) -> list[Finding]:
    """Checks each eval of the plan, in discovery order. The real agents are never used."""
    subjects = _subjects(plan)
    jobs = [
        (experiment, planned, number, agent)
        for experiment, planned in subjects
        for number, agent in enumerate(_agents(experiment, planned))
    ]
    results = iter(await run_attempts(plan, jobs))
    findings = []
    for experiment, planned in subjects:
        idle = next(results)
        solved = next(results) if planned.case.definition.solution else None
        findings += [
            Finding(
                eval_id=planned.id,
                experiment=experiment.id,
                status=status,
                reason=why,
                has_solution=solved is not None,
            )
            for status, why in diagnose(idle, solved)
        ]
    return findings


def _subjects(plan: Plan) -> list[tuple[ExperimentPlan, PlannedEval]]:
    """Each eval once for every setting that it can tell apart. Of the agent, that is its kind."""
    subjects: dict[tuple[str, str, str], tuple[ExperimentPlan, PlannedEval]] = {}
    for experiment in plan.experiments:
        setting = experiment.settings.model_dump_json(include={"flags", "sandbox"})
        kind = experiment.definition.agent.kind
        for planned in experiment.evals:
            subjects.setdefault((planned.id, setting, kind), (experiment, planned))
    return list(subjects.values())


async def _do_nothing(input: TurnInput, ctx: AgentContext) -> Turn:
    return Turn(events_complete=True)


def _agents(experiment: ExperimentPlan, planned: PlannedEval) -> Iterator[Agent]:
    """The idle agent, then the solution. Each gets a sandbox if the real agent would."""
    kind = experiment.definition.agent.kind
    yield Agent(kind=kind, send=_do_nothing, name="nothing")
    solution = planned.case.definition.solution
    if isinstance(solution, Agent):
        yield solution.model_copy(update={"kind": kind})
    elif solution is not None:
        yield Agent(kind=kind, send=solution, name="solution")


def diagnose(idle: AttemptResult, solved: AttemptResult | None) -> list[tuple[Status, str]]:
    """An eval is sound only when both attempts showed what they were meant to show."""
    faults: list[tuple[Status, str]] = []
    if idle.outcome == "passed":
        gateless = ": it has no gate and no threshold" if idle.scored_only else ""
        faults.append(("vacuous", f"an agent that does nothing passes{gateless}"))
    if solved is not None and (solved.outcome == "failed" or _broke_down(solved)):
        faults.append(("unsolvable", f"its solution {solved.outcome}: {reason(solved)}"))
    return faults or [_without_fault(idle, solved)]


def _without_fault(idle: AttemptResult, solved: AttemptResult | None) -> tuple[Status, str]:
    if solved is not None and solved.outcome != "passed":
        return _undecided(solved, "its solution")
    # A test may well raise on an empty answer, but so does a test with a bug. A solution that
    # passes, or a gate that had failed by then, shows that the bug is not all that stops it.
    gate_failed = any(a.severity == "gate" and a.status == "failed" for a in idle.assertions)
    if idle.outcome == "failed" or (_broke_down(idle) and (solved or gate_failed)):
        also = ", and its solution does" if solved else ""
        return "sound", f"an agent that does nothing does not pass{also}"
    return _undecided(idle, "an agent that does nothing")


def _undecided(result: AttemptResult, who: str) -> tuple[Status, str]:
    status: Status = "skipped" if result.outcome == "skipped" else "unchecked"
    return status, f"with {who}: {reason(result)}"


def _broke_down(result: AttemptResult) -> bool:
    """It errored once the agent had been asked, and not through the infrastructure."""
    return result.outcome == "errored" and result.error_kind != "infra" and bool(result.turns)
