"""From the names that users give to the runs that they mean."""

from evalyard.model.errors import UsageError, did_you_mean
from evalyard.model.run import RunRecord
from evalyard.results.store import lineage
from evalyard.results.store.reader import Results
from evalyard.runtime.git import commit_of
from evalyard.runtime.root import project_root


def runs_of(results: Results, run_id: str, experiment: str | None) -> list[RunRecord]:
    runs = results.runs(run_id=run_id)
    if not runs:
        raise UsageError(f"There is no run {run_id!r} in {results.store.location}.")
    if chosen := [run for run in runs if experiment in (None, run.experiment)]:
        return chosen
    if members := [run for run in runs if _in_group(run, str(experiment))]:
        return members
    known = [run.experiment for run in runs]
    hint = did_you_mean(str(experiment), known) or f" It has {', '.join(known)}."
    raise UsageError(f"Run {run_id} has no experiment {experiment!r}.{hint}")


def _in_group(run: RunRecord, group: str) -> bool:
    return run.experiment.startswith(f"{group.rstrip('/')}/")


def pair_runs(
    results: Results, a: str, b: str, experiment: str | None
) -> list[tuple[RunRecord, RunRecord]]:
    """What `compare A B` compares: each experiment with itself, or one a side with each other."""
    after = _side(results, b, experiment)
    before = _side(results, a, experiment, likely=after[0].experiment)
    if len(before) == len(after) == 1:
        return [(before[0], after[0])]
    if pairs := [(x, y) for x in before for y in after if x.experiment == y.experiment]:
        return pairs
    raise UsageError(
        f"{a} and {b} have no experiment in common. "
        "To compare two different experiments, give their ids."
    )


def _side(
    results: Results, ref: str, experiment: str | None, likely: str | None = None
) -> list[RunRecord]:
    """`experiment` chooses only for a side that does not name its own."""
    run_id, named = locate(results, ref, prefer=experiment or likely)
    return runs_of(results, run_id, named or experiment)


def locate(
    results: Results, ref: str, experiment: str | None = None, prefer: str | None = None
) -> tuple[str, str | None]:
    """A run's id, and the experiment or group in it if only that is meant.

    An experiment's id or a group stands for its part in its latest run. It goes before a branch,
    which goes before the start of a run's id, which goes before any other git ref. Of the runs at
    a git ref, one that has the experiment `prefer` is taken if there is one.
    """
    if ref in ("latest", "previous", *results.run_ids()):
        return results.resolve(ref), experiment
    runs = list(results.outlines(None))
    named = [run for run in runs if run.experiment == ref]
    if named := named or [run for run in runs if _in_group(run, ref)]:
        return named[0].run_id, experiment or ref
    on_branch = [run for run in runs if run.git_branch == ref]
    if not on_branch and any(run.run_id.startswith(ref) for run in runs):
        return results.resolve(ref), experiment
    commit = commit_of(project_root(), ref)
    at_commit = [run for run in runs if commit and run.git_commit == commit]
    on_remote = [run for run in runs if run.git_branch == ref.removeprefix("origin/")]
    candidates = [run for run in on_branch or at_commit or on_remote if run.is_history]
    if candidates:
        fitting = [run for run in candidates if run.experiment == (experiment or prefer)]
        return lineage.best_at(commit, fitting or candidates).run_id, experiment
    if commit and runs:
        raise UsageError(
            f"The store has no run at {ref} ({commit[:8]}). "
            f"Check it out and run there, or use `evalyard run --against {ref}`."
        )
    try:
        return results.resolve(ref), experiment
    except UsageError as error:
        known = {name for run in runs for name in (run.experiment, run.git_branch) if name}
        raise UsageError(f"{error}{did_you_mean(ref, known)}") from None
