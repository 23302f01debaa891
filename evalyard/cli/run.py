"""`evalyard run`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from evalyard.cli.options import JsonOption, ProjectOption, reserve_stdout
from evalyard.model.errors import UsageError


def command(
    selector: str | None = None,
    /,
    *filters: str,
    runs: int | None = None,
    max_concurrency: int | None = None,
    timeout: float | None = None,
    budget: float | None = None,
    early_exit: Annotated[bool | None, Parameter(negative="--no-early-exit")] = None,
    tag: list[str] | None = None,
    strict: bool | None = None,
    force: bool = False,
    failed: bool = False,
    resume: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    dry: bool = False,
    confirm: bool | None = None,
    against: str | None = None,
    race: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    watch: bool = False,
    processes: int | None = None,
    work_pool: str | None = None,
    keep_sandbox: bool = False,
    classify: bool = False,
    record: bool = False,
    replay: bool = False,
    junit: Path | None = None,
    quiet: bool = False,
    as_json: JsonOption = False,
    project: ProjectOption = None,
) -> int:
    """Run all experiments, a group, or one.

    Parameters
    ----------
    selector
        An experiment's id, or a group: a folder of experiments or a matrix.
    filters
        Eval ids, or their beginnings.
    runs
        Attempts per eval.
    max_concurrency
        Attempts at once, for each experiment, matrix or race.
    timeout
        Seconds per attempt.
    budget
        US dollars that each experiment, matrix or race may spend.
    early_exit
        Stop an eval's other attempts once one passes.
    tag
        Keep the evals that have this tag.
    strict
        Fail on a soft assertion that is below its threshold.
    force
        Reuse no earlier pass.
    failed
        Run the evals whose newest verdict is not a pass.
    resume
        Run the rest of a run: the latest, or the one that is named.
    dry
        Say what would run, and why.
    confirm
        Rerun what did worse than its history, to tell a regression from flakiness.
    against
        Fail only on what is worse than on this git ref, stored run or other experiment.
    race
        Drop a group's experiments as they fall behind, on the pass rate or the metric named.
    watch
        Stay, and rerun what a saved file affects.
    processes
        Shards to spread the evals over. Default: this process alone.
    work_pool
        Run the shards as flow runs on this Prefect work pool.
    keep_sandbox
        Keep the sandboxes of attempts that did not pass.
    classify
        Have the judge say why each sandbox attempt failed.
    record
        Write each attempt's model calls under recordings/.
    replay
        Answer model calls from recordings/, with no key and no provider.
    junit
        Write a JUnit file here.
    quiet
        Show no progress.
    """
    options = dict(locals())
    from evalyard import api

    for name in ("selector", "filters"):
        del options[name]
    options["json"] = options.pop("as_json")
    for name, noun, values in (("resume", "run", resume), ("race", "metric", race)):
        if values is not None:
            if len(values) > 1:
                raise UsageError(f"--{name} takes one {noun} at most.")
            options[name] = values[0] if values else True
    with redirect_stdout(reserve_stdout() if as_json else sys.stdout):
        return int(api.run(selector, filters or None, **options).exit_code)
