"""`evalyard compare`."""

import json
from typing import Annotated

from cyclopts import Parameter

from evalyard.cli.options import JsonOption, ProjectOption
from evalyard.model.comparison import Comparison
from evalyard.results.comparison import compare
from evalyard.results.reader import open_results
from evalyard.runtime.terminal import printable


def command(
    a: Annotated[str, Parameter(help="Before: a run, latest, previous, or an experiment id.")],
    b: Annotated[str, Parameter(help="After, named in the same way.")],
    /,
    *,
    experiment: Annotated[str | None, Parameter(help="Only this experiment of the runs.")] = None,
    as_json: JsonOption = False,
    project: ProjectOption = None,
) -> int:
    """Say whether B is worse than A, or whether it is noise."""
    with open_results(project) as results:
        comparisons = compare(results, a, b, experiment)
    if as_json:
        gravest, *others = (one.model_dump(mode="json") for one in comparisons)
        print(json.dumps({**gravest, "others": others}))
    else:
        print(printable("\n\n".join(map(_text, comparisons))))
    return 0 if all(one.ok for one in comparisons) else 1


def _text(comparison: Comparison) -> str:
    sides = (("A", comparison.a), ("B", comparison.b))
    heading = [f"{label}: {side.experiment}, run {side.run_id}" for label, side in sides]
    return "\n".join([*heading, *(f"  {sentence}" for sentence in comparison.sentences)])
