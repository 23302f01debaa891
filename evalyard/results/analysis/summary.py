"""What a run came to, from the store alone: live, killed, resumed and finished runs alike."""

from collections import Counter
from collections.abc import Iterable
from operator import attrgetter
from typing import Any, get_args

from evalyard.model.run import Findings, RunRecord
from evalyard.model.summary import (
    Counts,
    EvalSummary,
    ExperimentSummary,
    RunSummary,
    SoftScore,
    Tokens,
    Verdict,
)
from evalyard.results.analysis.comparison import compare_tallies
from evalyard.results.analysis.tallies import (
    COST_MISSING,
    COUNTED,
    Tallies,
    Tally,
    run_rates,
    tally_runs,
)
from evalyard.results.analysis.wording import summary_sentences
from evalyard.results.store.engine import literal
from evalyard.results.store.reader import Results
from evalyard.results.store.references import runs_of
from evalyard.scoring.verdict import excuse, exit_code, fold, unfinished


def summarise(results: Results, run_id: str, experiment: str | None = None) -> RunSummary:
    """The summary of a run's experiments, or of one of them."""
    runs = runs_of(results, run_id, experiment)
    parts = tuple(_summarise(results, run) for run in runs)
    return RunSummary(
        run_id=run_id,
        exit_code=_exit_code(runs, (one.verdict for part in parts for one in part.verdicts)),
        regressed=tuple(dict.fromkeys(name for part in parts for name in part.regressed)),
        experiments=parts,
    )


def _summarise(results: Results, run: RunRecord) -> ExperimentSummary:
    previous = None if run.reused else results.previous(run)
    counted = tally_runs(results, [previous, run] if previous else [run])
    tallies = counted[run.run_id]
    change = compare_tallies(previous, counted[previous.run_id], run, tallies) if previous else None
    verdicts = _verdicts(run, tallies)
    verdict_counts = Counter(one.verdict for one in verdicts)
    found = run.findings or Findings()
    shown_flaky = set(found.excused) - set(found.accepted)
    shown_flaky.update(name for name, one in tallies.items() if one.evidence.mixed)
    alone = results.only(run.run_id)
    alike = Counter(one[: len(COUNTED)] for one in tallies.values())
    summary = ExperimentSummary(
        **dict(run_rates(alike, run.settings, evals=len(run.eval_ids), reused=run.reused)),
        **_spending(alone, run),
        experiment=run.experiment,
        ok=_exit_code([run], verdict_counts) == 0,
        verdict_counts={verdict: verdict_counts[verdict] for verdict in get_args(Verdict)},
        attempts=Counts(
            **{name: sum(map(attrgetter(name), verdicts)) for name in Counts.model_fields}
        ),
        flaky=tuple(name for name in run.eval_ids if name in shown_flaky),
        regressed=found.regressed,
        duration_s=(run.ended_at - run.started_at).total_seconds() if run.ended_at else None,
        soft_scores=_soft_scores(alone, run),
        change=change,
        run=run,
        verdicts=verdicts,
    )
    return summary.model_copy(update={"sentences": tuple(summary_sentences(summary))})


def _exit_code(runs: list[RunRecord], verdicts: Iterable[Verdict]) -> int:
    return exit_code(
        verdicts,
        interrupted=any(run.status == "interrupted" for run in runs),
        suite_dropped=any(run.findings and run.findings.suite_dropped for run in runs),
    )


def _verdicts(run: RunRecord, tallies: Tallies) -> tuple[EvalSummary, ...]:
    found = run.findings or Findings()
    excused, regressed = set(found.excused), set(found.regressed)
    tallied = EvalSummary.model_fields.keys() & Tally._fields

    def describe(eval_id: str, one: Tally) -> EvalSummary:
        verdict = fold(one, run.settings)
        if verdict == "failed" and eval_id in excused:
            verdict = excuse(one, run.settings)
        elif verdict == "passed" and eval_id in regressed:
            verdict = "failed"
        counts: dict[str, Any] = {
            **{name: getattr(one, name) for name in tallied},
            "unfinished": unfinished(one, run.settings),
            "excused": verdict == "passed" and eval_id in excused,
        }
        # A model keeps the name of each field that it was given: 50 MB over 100,000 evals.
        given = {name: count for name, count in counts.items() if count}
        return EvalSummary(eval_id=eval_id, verdict=verdict, **given)

    return tuple(describe(name, tallies.get(name) or Tally()) for name in run.eval_ids)


def _spending(results: Results, run: RunRecord) -> dict[str, Any]:
    """What this run itself used: reruns and cancelled attempts count, and reused ones do not."""
    tokens = ", ".join(f"sum({name}) as {name}" for name in Tokens.model_fields)
    query = f"""
        select sum(spent_usd) as cost_usd, {tokens},
            count(spent_usd) > 0 and bool_or({COST_MISSING}) as cost_partial,
            avg(duration_s) filter (outcome is not null) as mean_attempt_s,
            count(outcome) filter (purpose = 'confirm') as confirm_attempts
        from attempts where experiment = {literal(run.experiment)} and cached_from is null
    """
    row = next(results.rows(query))
    return {"tokens": Tokens(**{name: row.pop(name, None) for name in Tokens.model_fields}), **row}


def _soft_scores(results: Results, run: RunRecord) -> dict[str, SoftScore]:
    query = f"""
        select name, avg(mean), sum(scores) from (
            select name, avg(score) as mean, count(*) as scores
            from assertions semi join (
                from attempts where purpose = 'planned' and outcome is not null
            ) using (experiment, eval_id, attempt)
            where experiment = {literal(run.experiment)} and severity = 'soft' and score is not null
            group by name, eval_id
        ) group by name order by name
    """
    rows = results.execute(query).fetchall()
    return {name: SoftScore(mean=mean, count=count) for name, mean, count in rows}
