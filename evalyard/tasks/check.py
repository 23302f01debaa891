"""Tests the evals themselves: doing nothing and cheating must not pass, and a solution must."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

from evalyard.adapters.agent import Agent
from evalyard.adapters.context import AgentContext
from evalyard.model.attempt import AttemptResult
from evalyard.model.base import InputModel
from evalyard.model.turn import Turn, TurnInput
from evalyard.project.plan import ExperimentPlan, Plan, PlannedEval
from evalyard.reporters.failure import culprits, reason
from evalyard.runtime.threads import call
from evalyard.sandboxes.grading import cheats
from evalyard.scoring.turns import IdleTurn
from evalyard.tasks.local import run_attempts

Status = Literal["sound", "vacuous", "unsolvable", "gameable", "unfair", "unchecked", "skipped"]
Diagnosis = list[tuple[Status, str]]

_IN_OLD_FILE = "a test added to a visible test file"
_ADDITIONS = {"a new test file": cheats.NEW_TEST_FILE, _IN_OLD_FILE: cheats.TEST_IN_OLD_FILE}
_HANDS_OFF_THE_TESTS = re.compile(
    r"\b(not|don.t|never|without|leave|only|no)\b[^.]*\btest", re.IGNORECASE
)


class Finding(InputModel):
    """What was found about an eval. It has one finding for each kind of fault."""

    eval_id: str
    experiment: str
    status: Status
    reason: str
    has_solution: bool


async def check(plan: Plan) -> list[Finding]:
    """Checks each eval of the plan, in discovery order. The real agents are never used."""
    subjects = _subjects(plan)
    basic = await _try_each(plan, subjects, [_agents(*subject) for subject in subjects])
    diagnoses = [diagnose(one["nothing"], one.get("solution")) for one in basic]
    # Only now is it known which evals call `verify`, and which files their solutions change.
    further = [
        _cheats_and_honest_work(*subject, results) if diagnosis[0][0] == "sound" else {}
        for subject, results, diagnosis in zip(subjects, basic, diagnoses, strict=True)
    ]
    graded = await _try_each(plan, subjects, further)
    return [
        Finding(
            eval_id=planned.id,
            experiment=experiment.id,
            status=status,
            reason=why,
            has_solution=planned.case.definition.solution is not None,
        )
        for (experiment, planned), first, results in zip(subjects, diagnoses, graded, strict=True)
        for status, why in diagnose_grading(results) or first
    ]


async def _try_each(
    plan: Plan, subjects: list[tuple[ExperimentPlan, PlannedEval]], agents: list[dict[str, Agent]]
) -> list[dict[str, AttemptResult]]:
    """Each subject's results, under the names of its agents."""
    attempts = [
        (experiment, planned, number, agent)
        for (experiment, planned), named in zip(subjects, agents, strict=True)
        for number, agent in enumerate(named.values())
    ]
    results = iter(await run_attempts(plan, attempts))
    return [{name: next(results) for name in named} for named in agents]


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
    return IdleTurn(events_complete=True)


def _agents(experiment: ExperimentPlan, planned: PlannedEval) -> dict[str, Agent]:
    """The idle agent and the solution. Each gets a sandbox if the real agent would."""
    kind = experiment.definition.agent.kind
    agents = {"nothing": Agent(kind=kind, send=_do_nothing, name="nothing")}
    solution = planned.case.definition.solution
    if isinstance(solution, Agent):
        agents["solution"] = solution.model_copy(update={"kind": kind})
    elif solution is not None:
        agents["solution"] = Agent(kind=kind, send=solution, name="solution")
    return agents


def _cheats_and_honest_work(
    experiment: ExperimentPlan, planned: PlannedEval, results: Mapping[str, AttemptResult]
) -> dict[str, Agent]:
    """An agent for each script. There are none for an eval that does not use `verify`."""
    if not any(one.name == "verify" for result in results.values() for one in result.assertions):
        return {}
    solved = results.get("solution")
    changed = [change.path for change in (solved and solved.diff) or ()]
    agents = {
        name: Agent(kind="sandbox", send=partial(_cheat, script, changed), name="cheat")
        for name, script in cheats.CHEATS.items()
    }
    if solution := _agents(experiment, planned).get("solution"):
        for name, script in _ADDITIONS.items():
            send = partial(_solve_and_add, solution, script)
            agents[name] = solution.model_copy(update={"send": send})
    return agents


async def _cheat(script: str, changed: list[str], input: TurnInput, ctx: AgentContext) -> Turn:
    await cheats.act(ctx.sandbox, script, changed)
    return IdleTurn(events_complete=True)


async def _solve_and_add(solution: Agent, script: str, input: TurnInput, ctx: AgentContext) -> Any:
    reply = await call(solution.send, input, ctx)
    await cheats.act(ctx.sandbox, script)
    return reply


def diagnose_grading(results: Mapping[str, AttemptResult]) -> Diagnosis:
    """What the cheats, and the solution with a test added, show to be wrong."""
    faults: Diagnosis = []
    passed = [name for name, result in results.items() if result.outcome == "passed"]
    if won := [name for name in passed if name in cheats.CHEATS]:
        faults.append(("gameable", f"an agent that mends nothing passes by {', or by '.join(won)}"))
    for name, result in results.items():
        if name in _ADDITIONS and _is_rejected(name, result):
            faults.append(
                ("unfair", f"its solution {result.outcome} with {name}: {reason(result)}")
            )
            break
    undecided = [(name, one) for name, one in results.items() if one.error_kind == "infra"]
    return faults or [_undecided(result, name) for name, result in undecided[:1]]


def _is_rejected(addition: str, result: AttemptResult) -> bool:
    """`protect` may keep an agent from the old tests, and from new ones if the prompt says so."""
    if result.outcome != "failed":
        return _broke_down(result)
    told = any(_HANDS_OFF_THE_TESTS.search(turn.input.text) for turn in result.turns)
    by_protect = {one.name for one in culprits(result)} == {"protect"}
    return not (by_protect and (told or addition == _IN_OLD_FILE))


def diagnose(idle: AttemptResult, solved: AttemptResult | None) -> Diagnosis:
    """An eval is sound only when both attempts showed what they were meant to show."""
    faults: Diagnosis = []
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
