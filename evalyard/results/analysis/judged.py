"""A run's judged assertions, each with its label if it has one."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from evalyard.model.errors import UsageError, did_you_mean
from evalyard.model.evidence import AssertionResult, Judgement
from evalyard.model.labels import Label
from evalyard.results.store.reader import Results
from evalyard.results.store.references import runs_of
from evalyard.scoring.display import as_text


class Judged(NamedTuple):
    """A query's row, and no model, since a run can have 100,000."""

    label_id: str
    run_id: str
    experiment: str
    eval_id: str
    attempt: int
    position: int
    judge: str
    name: str
    """The assertion's, to which `judge` adds a number if an unnamed one has namesakes."""
    occurrence: int
    """Its place among the namesakes in its attempt, from 1."""
    passed: bool
    label: bool | None
    random: bool

    def labelled(self, passed: bool, *, random: bool) -> Label:
        answer = {"passed": passed, "random": random or self.random}
        return Label.model_validate(self._asdict() | answer | {"labelled_at": datetime.now(UTC)})


# An attempt's start is in its id, so that a label does not pass to one that `--resume` made anew.
_QUERY = """
    with numbered as (
        select run_id, experiment, eval_id, attempt, position, name, named,
            (judgement->>'passed')::boolean as grade,
            row_number() over (
                partition by experiment, eval_id, attempt, name order by position
            ) as occurrence,
            'L' || left(md5(json_array(
                run_id, experiment, eval_id, attempt, position, epoch_us(started_at)
            )), 14) as label_id
        from assertions join (
            select run_id, experiment, eval_id, attempt, started_at from attempts
            where purpose = 'planned' and outcome is not null
                and experiment = coalesce(?, experiment)
        ) using (run_id, experiment, eval_id, attempt)
    )
    select label_id, run_id, experiment, eval_id, attempt, position,
        if(named or occurrence = 1, name, name || ' #' || occurrence), name, occurrence,
        grade, passed, coalesce(random, false)
    from numbered left join (select label_id, passed, random from labels) using (label_id)
    where grade is not null order by label_id
"""


def judged_in(results: Results, run_id: str, experiment: str | None = None) -> list[Judged]:
    """Those of planned attempts, by `label_id`, which is a hash and so a random order."""
    rows = results.only(run_id).execute(_QUERY, [experiment]).fetchall()
    return list(map(Judged._make, rows))


def has_judged(results: Results, run_id: str, experiment: str) -> bool:
    query = "select 1 from assertions where experiment = ? and judgement is not null limit 1"
    found = results.of(experiment).only(run_id).execute(query, [experiment])
    return found.fetchone() is not None


def assertions_of(results: Results, wanted: Sequence[Judged]) -> list[AssertionResult]:
    """The whole assertion of each, in the same order. They are all of one run."""
    found = {}
    for experiment in {one.experiment for one in wanted}:
        eval_ids = {one.eval_id for one in wanted if one.experiment == experiment}
        for result in results.attempts(
            wanted[0].run_id, experiment, eval_ids, tables=["assertions"]
        ):
            found[experiment, result.eval_id, result.attempt] = result.assertions
    return [found[one.experiment, one.eval_id, one.attempt][one.position] for one in wanted]


def judgements_of(results: Results, wanted: Sequence[Judged]) -> list[Judgement]:
    return [one.judgement for one in assertions_of(results, wanted) if one.judgement]


def question_of(judgement: Judgement) -> str:
    """What a person answers with yes or no, to label it."""
    given = judgement.arguments
    match judgement.scorer:
        case "closed_qa":
            return str(given["criteria"])
        case "rubric":
            return f"Does it meet this rubric? {given['criteria']}"
        case "factuality" | "Factuality":
            return f"Does it agree with this answer? {given.get('expected', '')}"
        case "summarizes":
            return f"Is it a faithful summary of this source? {given['source']}"
    return f"Should it pass {judgement.scorer}, given {as_text(given)}?"


def choose_judged(
    results: Results, run_id: str, experiment: str | None, judge: str | None
) -> list[Judged]:
    """Like `judged_in`, for what a user asked for: finding none is an error."""
    runs_of(results, run_id, experiment)
    judged = judged_in(results, run_id, experiment)
    if not judged:
        raise UsageError(
            f"Run {run_id} has no judge's grade with its material. Add a judge to an eval and "
            "run again, or have today's judges grade this run with `evalyard rescore`."
        )
    if chosen := [one for one in judged if judge in (None, one.judge)]:
        return chosen
    names = sorted({one.judge for one in judged})
    hint = did_you_mean(str(judge), names) or f" It has {', '.join(names)}."
    raise UsageError(f"Run {run_id} has no judge {judge!r}.{hint}")
