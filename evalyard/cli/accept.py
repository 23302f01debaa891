"""`evalyard accept`."""

from itertools import groupby
from typing import Annotated

from cyclopts import Parameter

from evalyard.cli.options import JsonOption, ProjectOption
from evalyard.model.errors import UsageError
from evalyard.results.analysis.accept import accept
from evalyard.results.analysis.wording import name_some
from evalyard.results.store.reader import open_results
from evalyard.runtime.terminal import printable


def command(
    *evals: Annotated[str, Parameter(help="Eval ids or prefixes.")],
    everything: Annotated[
        bool, Parameter(name="--all", help="Start every eval's history afresh, passing or not.")
    ] = False,
    experiment: Annotated[
        str | None, Parameter(help="Only in this experiment or group. Default: in all.")
    ] = None,
    as_json: JsonOption = False,
    project: ProjectOption = None,
) -> int:
    """Take an eval's present behaviour as the new normal."""
    if bool(evals) == everything:
        raise UsageError("Give either the evals to accept, or --all for the whole suite.")
    with open_results(project) as results:
        decision = accept(results, None if everything else evals, experiment)
    if as_json:
        print(decision.model_dump_json(ensure_ascii=True))
    elif not decision.accepted:
        print("Nothing to accept: none of these evals failed in its newest run.")
    else:
        for name, group in groupby(decision.accepted, key=lambda one: one.experiment):
            print(printable(f"Accepted in {name}: {name_some([one.eval_id for one in group])}."))
    return 0
