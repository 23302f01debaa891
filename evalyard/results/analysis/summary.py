"""What a run came to, from the store alone: live, killed, resumed and finished runs alike."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, get_args

from evalyard.model.labels import JudgeSummary
from evalyard.model.run import Findings, RunRecord
from evalyard.model.scores import PASS_RATE
from evalyard.model.summary import (
    Counts,
    EvalSummary,
    ExperimentSummary,
    GroupSummary,
    Rates,
    RunSummary,
    SoftScore,
    Tokens,
    Unavailable,
    Verdict,
)
from evalyard.results.analysis.agreement import summarise_judges
from evalyard.results.analysis.bounds import check_bounds
from evalyard.results.analysis.comparison import compare_tallies
from evalyard.results.analysis.groups import group_evals
from evalyard.results.analysis.judged import judged_in
from evalyard.results.analysis.leaderboard import Summarised, rank
from evalyard.results.analysis.measures import measure_pair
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


def summarise(
    results: Results,
    run_id: str,
    experiment: str | None = None,
    by: str | None = None,
    *,
    trends: bool = True,
) -> RunSummary:
    """A run's summary, as `evalyard report --json` prints it.

    Args:
        results: What `open_results` returned.
        run_id: The run's whole id, as `results.resolve` gives it.
        experiment: Summarises only this experiment.
        by: `"tag"` or a column of the rows, for which each experiment then has `groups`.
        trends: False leaves each score's `trend` empty, which saves reading several earlier runs.
    """
    parts = [
        summarise_experiment(results.of(run.experiment), run, by, trends=trends)
        for run in runs_of(results, run_id, experiment)
    ]
    return summarise_run(run_id, parts)


def summarise_run(run_id: str, parts: Sequence[Summarised]) -> RunSummary:
    """Puts the summaries of a run's experiments together, and ranks them."""
    summaries = tuple(part.summary for part in sorted(parts, key=attrgetter("id")))
    board, code = rank(parts), exit_code_of(summaries)
    if code != 130 and board and board.race and not board.race.winner:
        graded = any(one.attempts.passed for one in summaries)
        code = 2 if graded and board.rows[0].value is None else 1
    return RunSummary(
        run_id=run_id,
        exit_code=code,
        regressed=tuple(dict.fromkeys(name for one in summaries for name in one.regressed)),
        ranking=tuple(row.experiment for row in board.rows) if board else (),
        leaderboard=board,
        experiments=summaries,
    )


def summarise_experiment(
    results: Results, run: RunRecord, by: str | None = None, *, trends: bool
) -> Summarised:
    """One experiment's part in a run. The arguments are those of `summarise`."""
    partial = run.reused or run.bisection or run.replayed or run.status == "eliminated"
    previous = None if partial else results.previous(run)
    counted = tally_runs(results, [previous, run] if previous else [run])
    tallies = counted[run.run_id]
    earlier, measured = measure_pair(results, previous, run, trends=trends)
    change = None
    if previous:
        before = counted[previous.run_id]
        change = compare_tallies(previous, before, run, tallies, measured=(earlier, measured))
    verdicts = eval_verdicts(run, tallies)
    verdict_counts = Counter(one.verdict for one in verdicts if not one.excused)
    found = run.findings or Findings()
    shown_flaky = set(found.excused) - set(found.accepted)
    shown_flaky.update(name for name, one in tallies.items() if one.evidence.mixed)
    rates = _rates(run, tallies, run.eval_ids)
    groups = {
        label: GroupSummary(
            **dict(_rates(run, tallies, ids)), scores=measured.only(ids).summaries()
        )
        for label, ids in (group_evals(results, [run], by) if by is not None else {}).items()
    }
    summary = ExperimentSummary(
        **dict(rates),
        **_spending(results.only(run.run_id), run),
        experiment=run.experiment,
        ok=False,
        verdict_counts={verdict: verdict_counts[verdict] for verdict in get_args(Verdict)},
        known_failures=len(verdicts) - verdict_counts.total(),
        attempts=Counts(
            **{name: sum(map(attrgetter(name), verdicts)) for name in Counts.model_fields}
        ),
        flaky=tuple(name for name in run.eval_ids if name in shown_flaky),
        regressed=found.regressed,
        duration_s=(run.ended_at - run.started_at).total_seconds() if run.ended_at else None,
        soft_scores={
            name: SoftScore(mean=one.value, count=sum(n for _, n, _ in one.samples.values()))
            for name, one in measured.series.items()
            if one.kind == "score"
        },
        scores=measured.summaries(),
        unavailable=_unavailable(results.only(run.run_id), run),
        judges=_labelled_judges(results, run),
        bounds=check_bounds(run, rates.pass_rate, tallies, measured),
        by=by,
        groups=groups,
        change=change,
        run=run,
        verdicts=verdicts,
    )
    ok, sentences = exit_code_of([summary]) == 0, tuple(summary_sentences(summary))
    summary = summary.model_copy(update={"ok": ok, "sentences": sentences})
    return Summarised(summary, tallies, measured)


def _rates(run: RunRecord, tallies: Tallies, eval_ids: Collection[str]) -> Rates:
    alike = Counter(tallies[name][: len(COUNTED)] for name in eval_ids if name in tallies)
    return run_rates(alike, run.settings, evals=len(eval_ids), reused=run.reused)


def exit_code_of(parts: Sequence[ExperimentSummary]) -> int:
    """The exit code of a run of these experiments."""
    parts = [part for part in parts if part.run.status != "eliminated"]
    # A race is there to choose, and its losers' failures are the point of it.
    if all(part.run.settings.race and part.run.status == "completed" for part in parts):
        return 0
    runs = [part.run for part in parts]
    missed = {bound.status for part in parts for bound in part.bounds} - {"met", "unchecked"}
    # A name may go unrecorded because attempts broke down, and then the bound is not to blame.
    sound = not any(part.attempts.errored or part.attempts.unfinished for part in parts)
    if "unrecorded" in missed and sound:
        return 2
    return exit_code(
        (verdict for part in parts for verdict in _deciding(part)),
        interrupted=any(run.status == "interrupted" for run in runs),
        suite_failed=bool(missed) or any(map(_found_wanting, runs)),
    )


def _found_wanting(run: RunRecord) -> bool:
    """Whether what followed the planned attempts fails the run, whatever their verdicts."""
    if run.bisection:
        return run.bisection.commit is None
    if run.settings.against and not run.rescored_from:
        return run.base is None or not run.base.ok
    return bool(run.findings and run.findings.suite_dropped)


def _deciding(part: ExperimentSummary) -> set[Verdict]:
    """The verdicts that decide the exit code. A bound on the pass rate answers for failures."""
    verdicts = {one.verdict for one in part.verdicts}
    if part.run.bisection:
        return {"passed"}
    if PASS_RATE in part.run.settings.at_least and not (part.regressed or part.attempts.unfinished):
        return {"passed"}
    return verdicts


def eval_verdicts(run: RunRecord, tallies: Tallies) -> tuple[EvalSummary, ...]:
    """The final verdict of each of the run's evals, with its findings taken into account."""
    found = run.findings or Findings()
    excused, regressed = set(found.excused) - set(found.new_failures), set(found.regressed)
    tallied = EvalSummary.model_fields.keys() & Tally._fields

    @cache  # However many evals there are, they end in few different ways.
    def describe(counts: tuple[Any, ...], is_excused: bool, is_regressed: bool) -> dict[str, Any]:
        one = Tally(*counts)
        verdict = fold(one, run.settings)
        if run.base and verdict in ("failed", "errored") and is_excused:
            # Unlike a history, a base can show that an error is nothing new.
            verdict = "incomplete" if unfinished(one, run.settings) else "passed"
        elif verdict == "failed" and is_excused:
            verdict = excuse(one, run.settings)
        elif verdict == "passed" and is_regressed:
            verdict = "failed"
        fields = {
            **{name: getattr(one, name) for name in tallied},
            "verdict": verdict,
            "unfinished": unfinished(one, run.settings),
            "excused": verdict == "passed" and is_excused,
        }
        # A model keeps the name of each field that it was given: 50 MB over 100,000 evals.
        return {name: value for name, value in fields.items() if value}

    end = 1 + max(map(Tally._fields.index, tallied))
    return tuple(
        EvalSummary(
            eval_id=name,
            **describe(tallies.get(name, ())[:end], name in excused, name in regressed),
        )
        for name in run.eval_ids
    )


def _unavailable(results: Results, run: RunRecord) -> dict[str, Unavailable]:
    """Optional assertions error no attempt, so nothing else would tell that they gave no score."""
    if not results.execute("select 1 from assertions where optional limit 1").fetchone():
        return {}
    query = """
        select name, count(score) as scored, count(*) - scored as unavailable,
            mode(detail) filter (score is null) as reason
        from assertions semi join (from attempts where purpose = 'planned')
            using (experiment, eval_id, attempt)
        where experiment = ? and optional group by name having unavailable > 0 order by name
    """
    return {row["name"]: Unavailable(**row) for row in results.rows(query, [run.experiment])}


def _labelled_judges(results: Results, run: RunRecord) -> tuple[JudgeSummary, ...]:
    if not results.has_labels(run.run_id):
        return ()
    judges = summarise_judges(judged_in(results, run.run_id, run.experiment))
    return tuple(judge for judge in judges if judge.labels)


def _spending(results: Results, run: RunRecord) -> dict[str, Any]:
    """What this run itself used: reruns and cancelled attempts count, and reused ones do not."""
    tokens = ", ".join(f"sum(recorded_{name}) as {name}" for name in Tokens.model_fields)
    query = f"""
        select sum(recorded_spent_usd) as cost_usd, {tokens},
            count(spent_usd) > 0 and bool_or({COST_MISSING}) as cost_partial,
            avg(duration_s) filter (outcome is not null and purpose <> 'base') as mean_attempt_s,
            count(outcome) filter (purpose = 'confirm') as confirm_attempts
        from attempts where experiment = {literal(run.experiment)} and cached_from is null
    """
    row = next(results.rows(query))
    return {"tokens": Tokens(**{name: row.pop(name, None) for name in Tokens.model_fields}), **row}
