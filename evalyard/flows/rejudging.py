"""`evalyard judges --retry`: today's judges, asked about the material that people labelled.

Today's question is found by running today's test against the recorded turns, as `rescore` does.
"""

import asyncio
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from evalyard.flows.rescoring import plan_of_today, stored_attempts
from evalyard.model.attempt import AttemptResult
from evalyard.model.errors import UsageError
from evalyard.model.evidence import Judgement
from evalyard.model.labels import JudgesSummary, JudgeSummary
from evalyard.model.run import RunRecord
from evalyard.model.settings import JudgeSettings
from evalyard.model.usage import sum_known
from evalyard.project.plan import ExperimentPlan, Plan, Project
from evalyard.results.analysis.agreement import agreement, by_judge, disagreements
from evalyard.results.analysis.judged import Judged
from evalyard.results.store.reader import Results
from evalyard.runtime.loop import run_loop
from evalyard.runtime.secrets import mask
from evalyard.runtime.terminal import printable
from evalyard.scoring.display import plural
from evalyard.scoring.grade import Grade, Question
from evalyard.scoring.judges import Judges
from evalyard.scoring.scorers import stored_scorer, weight_of
from evalyard.tasks.rescore import NOT_RESCORED, rescore
from evalyard.tasks.services import Services
from evalyard.tasks.tries import Attempt

_AT_ONCE = 16


class Changes(NamedTuple):
    """What the command line puts in place of today's."""

    model: str | None = None
    criteria: str | None = None


class _Retry(NamedTuple):
    judged: Judged
    settings: JudgeSettings
    question: Question
    threshold: float | None


class _QuestionCollector(Judges):
    """Passes everything without a request. A grade's rationale is the number of its question."""

    def __init__(self) -> None:
        self.questions: list[Question] = []

    async def ask(self, settings: JudgeSettings, question: Question, gateway: Any = None) -> Grade:
        self.questions.append(question)
        return Grade(1.0, rationale=str(len(self.questions) - 1))


def rejudge(
    project: Project, results: Results, judged: Sequence[Judged], changes: Changes
) -> JudgesSummary:
    """Each judge's agreement today, beside that of its stored grades on the same labels."""
    run_id = judged[0].run_id
    labelled = [one for one in judged if one.label is not None]
    if not labelled:
        raise UsageError(f"Run {run_id} has no labels to retry. Give some with `evalyard label`.")
    experiments = {one.experiment for one in labelled}
    records = [run for run in results.runs(run_id=run_id) if run.experiment in experiments]
    plan, notes = plan_of_today(project, records), Counter[str]()
    graded = run_loop(_retry_all(plan, results.only(run_id), records, labelled, changes, notes))
    today: dict[Judged, Judged] = {}
    for retry, grade in graded:
        if grade.score is None:
            notes[f"Left out, with no grade today: {mask(grade.detail)}"] += 1
            continue
        weight = replace(weight_of(retry.question.name), threshold=retry.threshold).as_gate()
        today[retry.judged] = retry.judged._replace(passed=weight.status(grade.score) == "passed")
    rationales = {retry.judged.label_id: mask(grade.rationale or "") for retry, grade in graded}
    judges = []
    for (experiment, name), group in by_judge(labelled).items():
        answered = [one for one in group if one in today]
        again = [today[one] for one in answered]
        judges.append(
            JudgeSummary(
                **dict(agreement(again)),
                name=name,
                experiment=experiment,
                judged=len(again),
                random_labels=sum(one.random for one in again),
                disagreements=disagreements(again, rationales),
                before=agreement(answered),
            )
        )
    return JudgesSummary(
        run_id=run_id,
        judges=tuple(judges),
        unavailable=len(graded) - len(today),
        notes=tuple(f"{note} ({plural(count, 'label')})" for note, count in notes.most_common(5)),
        cost_usd=sum_known(grade.cost_usd for _, grade in graded),
    )


async def _retry_all(
    plan: Plan,
    results: Results,
    records: Sequence[RunRecord],
    labelled: Sequence[Judged],
    changes: Changes,
    notes: Counter[str],
) -> list[tuple[_Retry, Grade]]:
    async with Services(plan, lambda text: print(printable(text), file=sys.stderr)) as services:
        judges, retries = services.judges, []
        for record, today in zip(records, plan.experiments, strict=True):
            own = defaultdict(list)
            for one in labelled:
                if one.experiment == record.experiment:
                    own[one.eval_id, one.attempt].append(one)
            ids = {eval_id for eval_id, _ in own}
            experiment = stored_attempts(results, record, today, ids, None).experiment
            for old in results.each_attempt(record.run_id, record.experiment, sorted(ids)):
                if wanted := own.get((old.eval_id, old.attempt)):
                    retries += await _retries(old, wanted, experiment, services, changes, notes)
        slots = asyncio.Semaphore(plan.project.config.max_concurrency or _AT_ONCE)

        async def ask(retry: _Retry) -> tuple[_Retry, Grade]:
            async with slots:
                return retry, await judges.ask(retry.settings, retry.question)

        # The first goes alone, to find the way in which the model answers.
        return [await ask(retries[0]), *await asyncio.gather(*map(ask, retries[1:]))]


async def _retries(
    old: AttemptResult,
    wanted: Sequence[Judged],
    experiment: ExperimentPlan,
    services: Services,
    changes: Changes,
    notes: Counter[str],
) -> list[_Retry]:
    """What to ask about one attempt: today's question where it can be had, else the stored one."""
    planned = next((each for each in experiment.evals if each.id == old.eval_id), None)
    services.judges = collector = _QuestionCollector()
    if planned:
        settings = planned.judge
        new = await rescore(old, Attempt(old.run_id, experiment, planned, old.attempt), services)
        assertions = new.assertions if collector.questions else ()
        error = new.error or ""
        why = "its eval has no such judge today."
        if error.startswith(NOT_RESCORED) or (error and not assertions):
            why = error.removeprefix(NOT_RESCORED)
    else:
        settings = services.plan.project.config.judge or JudgeSettings()
        assertions, why = (), "its eval is gone."
    retries = []
    for one in wanted:
        stored = old.assertions[one.position]
        assert stored.judgement is not None
        namesakes = [each for each in assertions if each.name == one.name]
        today = next(iter(namesakes[one.occurrence - 1 :]), None)
        if today and today.rationale is not None:
            question, threshold = collector.questions[int(today.rationale)], today.threshold
        else:
            question, threshold = _as_stored(stored.judgement, settings), stored.threshold
            if changes.criteria is None:
                notes[f"Asked with the stored criteria, which --criteria replaces: {why}"] += 1
        question = replace(_changed(question, changes), output=stored.judgement.material)
        retries.append(_Retry(one, settings, question, threshold))
    return retries


def _as_stored(judgement: Judgement, settings: JudgeSettings) -> Question:
    name, arguments = judgement.scorer, judgement.arguments
    model = None if settings.model else judgement.model
    return Question(name, stored_scorer(name, arguments), judgement.material, arguments, model)


def _changed(question: Question, changes: Changes) -> Question:
    if changes.criteria is not None:
        if "criteria" not in question.arguments:
            raise UsageError(f"--criteria: {question.name} takes no criteria.")
        question = replace(question, arguments={**question.arguments, "criteria": changes.criteria})
    return replace(question, model=changes.model or question.model)
