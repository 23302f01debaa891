"""What earlier runs say of each eval."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from evalyard.model.run import Findings, RunRecord
from evalyard.model.summary import Verdict
from evalyard.results.analysis.tallies import tally_runs
from evalyard.results.store import lineage
from evalyard.results.store.engine import literal
from evalyard.results.store.reader import Results
from evalyard.runtime.git import Checkout
from evalyard.scoring.verdict import fold


class Newest(NamedTuple):
    """An eval in the newest run that finished an attempt of it. An excused failure is `failed`."""

    verdict: Verdict
    run_id: str
    fingerprint: str
    eval_hash: str
    inputs: dict[str, str]
    attempts: int
    """How many planned attempts finished."""
    early_exit: bool


def runs_here(runs: Sequence[RunRecord], experiment: str, here: Checkout) -> list[RunRecord]:
    """An experiment's history on the checked-out branch and its base, or else on any branch."""
    own = [run for run in runs if run.experiment == experiment and run.is_history]
    return [run for run in own if lineage.precedes(run, here)] or own


def newest_verdicts(
    results: Results, experiment: str, among: Sequence[RunRecord] | None = None
) -> dict[str, Newest]:
    """By eval id, out of these runs or else all of the experiment's that are history."""
    among = results.runs(experiment) if among is None else among
    runs = {run.run_id: run for run in among if run.is_history}
    finished = f"experiment = {literal(experiment)} and purpose = 'planned' and outcome is not null"
    query = f"select eval_id, max(run_id) from attempts where {finished} group by all"
    # Unless a run was cut short, the last to list an eval is the answer, and few files are opened.
    listed = {name: run_id for run_id, run in runs.items() for name in run.eval_ids}
    newest_run = dict(results.only(*set(listed.values())).execute(query).fetchall())
    if newest_run != listed:
        newest_run = dict(results.only(*runs).execute(query).fetchall())
    tallies = tally_runs(results, [runs[run_id] for run_id in set(newest_run.values())])
    regressed = {run_id: set((runs[run_id].findings or Findings()).regressed) for run_id in tallies}
    query = f"""
        select run_id, eval_id, max(fingerprint), list(distinct inputs::varchar), count(*)
        from attempts where {finished} group by all
    """
    found = {}
    for run_id, name, fingerprint, read, count in results.only(*tallies).execute(query).fetchall():
        if newest_run[name] == run_id:
            one, settings = tallies[run_id][name], runs[run_id].settings
            verdict = "failed" if name in regressed[run_id] else fold(one, settings)
            inputs = {k: v for text in read if text for k, v in json.loads(text).items()}
            found[name] = Newest(
                verdict, run_id, fingerprint, one.eval_hash, inputs, count, settings.early_exit
            )
    return found
