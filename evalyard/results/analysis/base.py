"""What `run --against` reads from the store: how the run stands, and what is known of the base."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from evalyard.model.run import RunRecord, RunSettings
from evalyard.model.scores import ScoreChange
from evalyard.results.analysis.accept import acceptances, in_force, new_failures
from evalyard.results.analysis.accepted_file import AcceptedEval
from evalyard.results.analysis.measures import measure_runs
from evalyard.results.analysis.score_changes import compare_scores
from evalyard.results.analysis.statistics import Score
from evalyard.results.analysis.tallies import Tally, tally, tally_runs
from evalyard.results.store.reader import Results
from evalyard.results.store.writer import Store
from evalyard.runtime.digest import digest
from evalyard.scoring.verdict import fold

SCORES_ALPHA = 0.04
"""Two-sided, so that unchanged scores are called worse in at most 2% of runs."""
SCORED_EVALS = 200
"""The base runs this many of the evals that have a score. They are drawn by their ids."""
EARLIER_RUNS = 5


class Standing(NamedTuple):
    """A run's planned attempts, sorted by what `--against` must do about each eval."""

    failed: dict[str, Score]
    errored: list[str]
    """Those of `failed` whose agent raised."""
    passed: list[str]
    accepted: tuple[str, ...]
    """They failed only as was accepted, so they are not looked into."""
    accepted_before: tuple[str, ...]
    """Those of `failed` that failed as the base had accepted. It may have mended them since."""
    new_failures: dict[str, tuple[str, ...]]
    unjudged: list[str]
    """They did not pass, and no attempt says anything about the agent."""
    scored: list[str]
    """The evals that the base must run, for each score to be compared."""


def read_standing(
    results: Results, run: RunRecord, root: Path, on_base: Mapping[str, AcceptedEval]
) -> Standing:
    """`on_base` has the acceptances in the base's own file."""
    tallies = tally(results, run)
    known = in_force(acceptances(results, root, run.experiment), tallies)
    unaccepted = new_failures(results, run, known)
    failed, passed, accepted, before, unjudged = {}, [], [], [], []
    for name in run.eval_ids:
        one = tallies.get(name) or Tally()
        verdict = fold(one, run.settings)
        if verdict == "passed" and one.evidence.passes:
            passed.append(name)
        elif verdict == "passed" or verdict == "skipped":
            continue
        elif name in known and name not in unaccepted and not one.errored:
            if on_base.get(name) == known[name] and one.evidence.attempts:
                failed[name] = one.evidence
                before.append(name)
            else:
                accepted.append(name)
        elif one.evidence.attempts:
            failed[name] = one.evidence
        else:
            unjudged.append(name)
    query = """
        select distinct eval_id from attempts
        where experiment = ? and purpose = 'planned' and error_kind = 'agent'
    """
    raised = results.only(run.run_id).execute(query, [run.experiment]).fetchall()
    series = measure_runs(results, [run])[run.run_id].series.values()
    scores = (one for one in series if one.kind != "resource")
    drawn = {name for one in scores for name in sorted(one.samples, key=digest)[:SCORED_EVALS]}
    return Standing(
        failed,
        [name for (name,) in raised],
        passed,
        tuple(accepted),
        tuple(before),
        unaccepted,
        unjudged,
        [name for name in run.eval_ids if name in drawn],
    )


def earlier_attempts(
    results: Results, run: RunRecord, base: RunRecord | str | RunSettings, eval_ids: Collection[str]
) -> dict[str, Score]:
    """The base's stored attempts of these evals, as they are today.

    `base` is a stored run, a commit, or the settings of another experiment.
    """
    if not eval_ids:
        return {}
    if base == run.git_commit and not run.git_dirty:
        return {}  # Those would be runs of this side.
    if isinstance(base, RunRecord):
        runs = [base]
    else:
        every = results.runs(run.experiment if isinstance(base, str) else None)
        runs = [one for one in every if one.run_id != run.run_id and _is_run_of(one, base)]
    today = tally(results, run)
    found: dict[str, Score] = {}
    for earlier in runs[-EARLIER_RUNS:]:
        tallies = tally_runs(results, [earlier])[earlier.run_id]
        # A run that passed nothing may have lacked a key, and would excuse every failure.
        if earlier is base or any(one.passed for one in tallies.values()):
            for name in eval_ids:
                if (one := tallies.get(name)) and one.eval_hash == today[name].eval_hash:
                    found[name] = found.get(name, Score(0, 0)).plus(one.evidence)
    return found


def _is_run_of(run: RunRecord, base: str | RunSettings) -> bool:
    if not run.is_history:
        return False
    if isinstance(base, str):
        return run.git_commit == base and run.git_dirty is False
    bearing = {"agent", "revision", "model", "reasoning_effort", "flags", "strict"}
    alike = run.settings.model_dump(include=bearing) == base.model_dump(include=bearing)
    return alike and base.revision is not None


def base_scores(
    store: Store, run: RunRecord, stored: RunRecord | None, eval_ids: Collection[str]
) -> dict[str, ScoreChange]:
    """From the base to this run. The base is a `stored` run, or the attempts made of it so far."""
    if not eval_ids:
        return {}
    is_own = stored is None or stored.experiment == run.experiment
    with Results(store, experiment=run.experiment if is_own else None) as results:
        after = measure_runs(results, [run])[run.run_id]
        if stored:
            before, eval_ids = measure_runs(results, [stored])[stored.run_id], run.eval_ids
        else:
            before = measure_runs(results, [run], ["base"])[run.run_id]
    return compare_scores(before, after, eval_ids, SCORES_ALPHA)
