"""`evalyard rescore`."""

import sys
from typing import Annotated

from cyclopts import Parameter

from evalyard.cli.options import JsonOption, ProjectOption, RunArgument, reserve_stdout
from evalyard.flows.rescoring import rescore_run
from evalyard.model.checking import build
from evalyard.project.loading import load_project
from evalyard.project.plan import Request
from evalyard.reporters.console import Console


def command(
    run: RunArgument = "latest",
    /,
    *evals: Annotated[str, Parameter(help="Eval ids or prefixes.")],
    experiment: Annotated[str | None, Parameter(help="Only this experiment of the run.")] = None,
    tag: Annotated[tuple[str, ...], Parameter(help="Keep evals with this tag.")] = (),
    strict: Annotated[
        bool | None,
        Parameter(negative="--no-strict", help="Let soft assertions fail. Default: as in the run."),
    ] = None,
    quiet: Annotated[bool, Parameter(help="Show no progress.")] = False,
    as_json: JsonOption = False,
    project: ProjectOption = None,
) -> int:
    """Grade a stored run with the current evals."""
    fields = {"selector": experiment, "filters": evals, "tags": tag, "strict": strict}
    request = build(Request, "rescore", fields)
    out = reserve_stdout() if as_json else sys.stdout
    summary = rescore_run(load_project(project), run, request, Console(quiet, sys.stdout))
    if as_json:
        print(summary.model_dump_json(), file=out, flush=True)
    return summary.exit_code
