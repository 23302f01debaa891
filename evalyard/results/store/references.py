"""From the names that users give to the runs that they mean."""

from evalyard.model.errors import UsageError, did_you_mean
from evalyard.model.run import RunRecord
from evalyard.results.store.reader import Results


def runs_of(results: Results, run_id: str, experiment: str | None) -> list[RunRecord]:
    runs = results.runs(run_id=run_id)
    if not runs:
        raise UsageError(f"There is no run {run_id!r} in {results.store.location}.")
    if chosen := [run for run in runs if experiment in (None, run.experiment)]:
        return chosen
    known = [run.experiment for run in runs]
    hint = did_you_mean(str(experiment), known) or f" It has {', '.join(known)}."
    raise UsageError(f"Run {run_id} has no experiment {experiment!r}.{hint}")


def pair_runs(
    results: Results, a: str, b: str, experiment: str | None
) -> list[tuple[RunRecord, RunRecord]]:
    """What `compare A B` compares: each experiment with itself, or one a side with each other."""
    before, after = _side(results, a, experiment), _side(results, b, experiment)
    if len(before) == len(after) == 1:
        return [(before[0], after[0])]
    if pairs := [(x, y) for x in before for y in after if x.experiment == y.experiment]:
        return pairs
    raise UsageError(
        f"{a} and {b} have no experiment in common. "
        "To compare two different experiments, give their ids."
    )


def _side(results: Results, ref: str, experiment: str | None) -> list[RunRecord]:
    """`experiment` chooses only for a side that does not name its own."""
    run_id, named = locate(results, ref)
    return runs_of(results, run_id, named or experiment)


def locate(results: Results, ref: str, experiment: str | None = None) -> tuple[str, str | None]:
    """A run's id, and the experiment in it if only one is meant.

    An experiment's id stands for its part in its latest run, and goes before a run id's prefix.
    """
    latest: dict[str, str] = {}
    if ref not in ("latest", "previous", *results.run_ids()):
        rows = results.rows("select experiment, max(run_id) as run_id from runs group by all")
        latest = {row["experiment"]: row["run_id"] for row in rows}
    if ref in latest:
        return latest[ref], experiment or ref
    try:
        return results.resolve(ref), experiment
    except UsageError as error:
        raise UsageError(f"{error}{did_you_mean(ref, latest)}") from None
