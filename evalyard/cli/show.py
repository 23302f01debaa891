"""`evalyard show`: a run, or an eval's attempts in full."""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain

from pydantic_core import to_json

from evalyard.cli.options import JsonOption, ProjectOption
from evalyard.model.attempt import AttemptResult
from evalyard.model.errors import UsageError, did_you_mean
from evalyard.project.selection import select
from evalyard.reporters import overview, transcript
from evalyard.results.analysis.summary import summarise
from evalyard.results.store.reader import Results, open_results
from evalyard.results.store.references import locate, runs_of

MAX_EVALS = 200
_NEWEST_RUNS = """
    select eval_id, coalesce(max(run_id) filter (experiment = ?), max(run_id))
    from attempts group by eval_id
"""


def command(
    run: str | None = None,
    eval: str | None = None,
    /,
    *,
    experiment: str | None = None,
    attempt: int | None = None,
    json: JsonOption = False,
    project: ProjectOption = None,
) -> int:
    """Print a run, or an eval's assertions, transcript and diff.

    Parameters
    ----------
    run
        A run id or its start, `latest` (the default), `previous`, or an experiment's id.
    eval
        An eval's id or its start.
    experiment
        Only this experiment.
    attempt
        Only the eval's attempt with this number.
    """
    with open_results(project) as results:
        run_id, experiment, eval = _locate(results, run or "latest", experiment, eval)
        if eval is not None:
            _show_attempts(_attempts(results, run_id, experiment, eval, attempt), json)
        elif attempt is not None:
            raise UsageError("--attempt needs an eval, as in `evalyard show latest orders/late`.")
        else:
            _show_run(results, run_id, experiment, json)
    return 0


def _locate(
    results: Results, run: str, experiment: str | None, eval: str | None
) -> tuple[str, str | None, str | None]:
    """The run, experiment and eval that are meant.

    A first argument that stands alone may be an eval, and then means the newest run that has it.
    """
    try:
        return *locate(results, run, experiment), eval
    except UsageError:
        if eval is not None or run in ("latest", "previous"):
            raise
        evals = dict(results.execute(_NEWEST_RUNS, [experiment]).fetchall())
        if run in evals:
            return evals[run], experiment, run
        if begun := [run_id for id, run_id in evals.items() if id.startswith(run)]:
            return max(begun), experiment, run
        ending = sorted(id for id in evals if id.endswith(f"/{run}"))
        hint = did_you_mean(run, list(evals)[:5000])
        if ending:
            hint = f" Did you mean {ending[0]!r}?"
        if hint:
            raise UsageError(f"There is no run, experiment or eval {run!r}.{hint}") from None
        raise


def _show_run(results: Results, run_id: str, experiment: str | None, json: bool) -> None:
    summary = summarise(results, run_id, experiment)
    if json:
        print(_as_json(summary))
        return
    started = min(one.run.started_at for one in summary.experiments)
    print(f"Run {run_id}, started {started:%Y-%m-%d %H:%M:%S} UTC")
    for one in summary.experiments:
        text = overview.render(one, one.verdicts, len(one.verdicts))
        print("\n" + overview.fit(text, sys.stdout))


def _attempts(
    results: Results, run_id: str, experiment: str | None, eval: str, number: int | None
) -> Iterator[AttemptResult]:
    runs = runs_of(results, run_id, experiment)
    known = [eval_id for run in runs for eval_id in run.eval_ids]
    known += [run.bisection.eval_id for run in runs if run.bisection]
    ids = select(dict.fromkeys(known), [eval])
    if len(ids) > MAX_EVALS:
        raise UsageError(f"{len(ids)} evals start with {eval!r}. Name one, such as {ids[0]}.")
    numbers = None if number is None else dict.fromkeys(ids, number)
    found = chain.from_iterable(
        results.each_attempt(run_id, run.experiment, sorted(ids), numbers) for run in runs
    )
    if first := next(found, None):
        return chain([first], found)
    which = "finished attempt" if number is None else f"attempt {number}"
    raise UsageError(f"Run {run_id} has no {which} of {eval}. Attempts count from 0.")


def _show_attempts(attempts: Iterable[AttemptResult], json: bool) -> None:
    """One at a time. There is at least one."""
    before, between, after = ("[\n", ",\n", "\n]") if json else ("", "\n\n\n", "")
    for result in attempts:
        print(before, _as_json(result) if json else transcript.render(result), sep="", end="")
        before = between
    print(after)


def _as_json(value: object) -> str:
    return to_json(value, indent=2, ensure_ascii=True).decode()
