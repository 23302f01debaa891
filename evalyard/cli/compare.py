"""`evalyard compare`."""

import json
import sys
from typing import Annotated

from cyclopts import Parameter

from evalyard.cli.options import JsonOption, ProjectOption
from evalyard.model.comparison import Comparison
from evalyard.model.errors import UsageError
from evalyard.reporters.overview import fit
from evalyard.results.analysis.comparison import compare
from evalyard.results.store.reader import open_results
from evalyard.runtime.terminal import printable


def command(
    a: Annotated[
        str | None, Parameter(help="Before: a run or an experiment. Default: previous.")
    ] = None,
    b: Annotated[
        str | None, Parameter(help="After, named in the same way. Default: latest.")
    ] = None,
    /,
    *,
    experiment: Annotated[str | None, Parameter(help="Only this experiment of the runs.")] = None,
    as_json: JsonOption = False,
    project: ProjectOption = None,
) -> int:
    """Say whether B is worse than A, or whether it is noise."""
    if a is None and b is None:
        a, b = "previous", "latest"
    if a is None or b is None:
        raise UsageError(
            "Name both A and B, or neither to compare the latest run with the previous."
        )
    with open_results(project) as results:
        comparisons = compare(results, a, b, experiment)
    if as_json:
        gravest, *others = (one.model_dump(mode="json") for one in comparisons)
        print(json.dumps({**gravest, "others": others}))
    else:
        print(fit(printable("\n\n".join(map(_text, comparisons))), sys.stdout))
    return 0 if all(one.ok for one in comparisons) else 1


def _text(comparison: Comparison) -> str:
    sides = (("A", comparison.a), ("B", comparison.b))
    heading = [f"{label}: {side.experiment}, run {side.run_id}" for label, side in sides]
    return "\n".join([*heading, *(f"  {sentence}" for sentence in comparison.sentences)])
