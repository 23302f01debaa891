"""Which runs `evalyard prune` must keep, and why."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import Literal

from evalyard.model.run import RunRecord
from evalyard.results.analysis import accepted_file
from evalyard.results.analysis.accept import acceptances
from evalyard.results.analysis.confirm import runs_that_bear
from evalyard.results.store import lineage
from evalyard.results.store.reader import Results
from evalyard.results.store.writer import Store

Reason = Literal["recent", "live", "labelled", "accepted", "history", "unclaimed", "referred_to"]


def runs_to_keep(
    results: Results, root: Path, *, since: datetime | None, newest: int | None, history: bool
) -> dict[str, Reason]:
    """By run id, the first reason to keep it.

    A run is recent if it ended after `since`, or is among the `newest` of one of its experiments.
    With neither, all are. `history` keeps what the next `--confirm` would read.
    """
    runs = results.runs()
    by_experiment = defaultdict(list)
    for run in runs:
        by_experiment[run.experiment].append(run)
    kept: dict[str, Reason] = {}

    def keep(reason: Reason, run_ids: Collection[str]) -> None:
        kept.update({run_id: reason for run_id in run_ids if run_id not in kept})

    keep("live", [run.run_id for run in runs if run.status == "running"])
    if since is None and newest is None:
        keep("recent", results.run_ids())
    if since is not None:
        keep("recent", [run.run_id for run in runs if (run.ended_at or run.started_at) >= since])
    if newest:
        keep("recent", [run.run_id for own in by_experiment.values() for run in own[-newest:]])
    current = set(kept)
    keep("labelled", list(filter(results.has_labels, results.run_ids())))
    file = accepted_file.read(root)
    for name, own in by_experiment.items():
        history_from = file.suite(name).history_from
        accepted = {history_from, *(a.run_id for a in acceptances(results, root, name).values())}
        keep("accepted", [run.run_id for run in own if run.run_id in accepted])
        if history:
            keep("history", set(_history(results, own, current, history_from)))
    # In a shared store, a run of the first release that only seems to be this project's stays.
    if scope := results.store.scope:
        with Results(Store(results.store.location, replace(scope, old_runs="proven"))) as proven:
            keep("unclaimed", set(results.run_ids()) - set(proven.run_ids()))
    keep("referred_to", _referred_to(results, runs, kept.keys()))
    return kept


def _history(
    results: Results, runs: Sequence[RunRecord], current: Collection[str], history_from: str
) -> Iterator[str]:
    """For the base branches, and for each other branch that has a `current` run."""
    runs = [run for run in runs if run.is_history]
    bases = {run.git_base for run in runs} | {None}
    by_branch = sorted(runs, key=lambda run: (run.git_branch or "", run.run_id))
    for branch, group in groupby(by_branch, key=lambda run: run.git_branch):
        *_, tip = group
        if branch not in bases and branch != tip.git_base and tip.run_id not in current:
            continue
        earlier = [run for run in runs if lineage.precedes(run, tip)]
        if previous := lineage.previous(tip, reversed(earlier)):
            yield previous.run_id
        # An eval that the last unfiltered run lacks, and every run since, has been deleted.
        last = max((run.run_id for run in earlier if not run.filtered), default="")
        evals = {name for run in earlier if run.run_id >= last for name in run.eval_ids}
        evals.update(tip.eval_ids)
        earlier = [run for run in earlier if run.run_id >= history_from]
        yield from runs_that_bear(results, earlier, evals, history_from)


def _referred_to(results: Results, runs: Sequence[RunRecord], kept: Collection[str]) -> set[str]:
    """The runs that the kept ones were held against, and those whose attempts any of these copied.

    A base's own base is not kept, because each night may be held against the one before.
    """
    found = {run.base.run_id for run in runs if run.run_id in kept and run.base} | set(kept)
    found |= {run.rescored_from for run in runs if run.run_id in found}
    copying = results.only(*(run.run_id for run in runs if run.reused and run.run_id in found))
    origins = copying.execute("select distinct cached_from from attempts").fetchall()
    found |= {origin for (origin,) in origins}
    return {run.run_id for run in runs if run.run_id in found}
