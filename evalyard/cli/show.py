"""`evalyard show`: a run, or an eval's attempts in full."""

from pydantic_core import to_json

from evalyard.cli.options import JsonOption, ProjectOption
from evalyard.model.attempt import AttemptResult
from evalyard.model.errors import UsageError
from evalyard.project.selection import select
from evalyard.reporters import overview, transcript
from evalyard.results.reader import Results, open_results
from evalyard.results.references import runs_of
from evalyard.results.summary import summarise

MAX_EVALS = 200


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
        A run id or its start, `latest` (the default) or `previous`. It may be left out.
    eval
        An eval's id or its start.
    experiment
        Only this experiment.
    attempt
        Only the eval's attempt with this number.
    """
    with open_results(project) as results:
        run_id, eval = _locate(results, run, eval)
        if eval is not None:
            found = _attempts(results, run_id, experiment, eval, attempt)
            print(_as_json(found) if json else "\n\n\n".join(map(transcript.render, found)))
        elif attempt is not None:
            raise UsageError("--attempt needs an eval, as in `evalyard show latest orders/late`.")
        else:
            _show_run(results, run_id, experiment, json)
    return 0


def _locate(results: Results, run: str | None, eval: str | None) -> tuple[str, str | None]:
    """A lone argument that is no run is an eval, in the newest run that has it."""
    try:
        return results.resolve(run or "latest"), eval
    except UsageError:
        query = "select max(run_id) as id from attempts where starts_with(eval_id, $1)"
        exact = f"{query} and eval_id = $1"
        if run not in (None, "latest", "previous") and eval is None:
            for row in (*results.rows(exact, [run]), *results.rows(query, [run])):
                if row:
                    return row["id"], run
        raise


def _show_run(results: Results, run_id: str, experiment: str | None, json: bool) -> None:
    summary = summarise(results, run_id, experiment)
    if json:
        print(_as_json(summary))
        return
    started = min(one.run.started_at for one in summary.experiments)
    print(f"Run {run_id}, started {started:%Y-%m-%d %H:%M:%S} UTC")
    for one in summary.experiments:
        print("\n" + overview.render(one, one.verdicts, len(one.verdicts)))


def _attempts(
    results: Results, run_id: str, experiment: str | None, eval: str, number: int | None
) -> list[AttemptResult]:
    runs = runs_of(results, run_id, experiment)
    ids = select(dict.fromkeys(eval_id for run in runs for eval_id in run.eval_ids), [eval])
    if len(ids) > MAX_EVALS:
        raise UsageError(f"{len(ids)} evals start with {eval!r}. Name one, such as {ids[0]}.")
    found = results.attempts(run_id, experiment, ids)
    if chosen := [result for result in found if number in (None, result.attempt)]:
        return chosen
    which = "finished attempt" if number is None else f"attempt {number}"
    raise UsageError(f"Run {run_id} has no {which} of {eval}. Attempts count from 0.")


def _as_json(value: object) -> str:
    return to_json(value, indent=2, ensure_ascii=True).decode()
