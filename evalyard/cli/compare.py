"""`evalyard compare`."""

import json
import sys
from typing import Annotated

from cyclopts import Parameter

from evalyard.cli.options import ByOption, JsonOption, ProjectOption
from evalyard.model.comparison import Comparison
from evalyard.model.errors import UsageError
from evalyard.reporters import score_tables
from evalyard.reporters.overview import fit
from evalyard.results.analysis.comparison import compare
from evalyard.results.store.reader import open_results
from evalyard.runtime.process import paused_collector
from evalyard.runtime.terminal import printable


def command(
    a: Annotated[
        str | None, Parameter(help="Before: a run, an experiment or a git ref. Default: previous.")
    ] = None,
    b: Annotated[
        str | None, Parameter(help="After, named in the same way. Default: latest.")
    ] = None,
    /,
    *,
    experiment: Annotated[str | None, Parameter(help="Only this experiment of the runs.")] = None,
    by: ByOption = None,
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
    with open_results(project) as results, paused_collector():
        comparisons = compare(results, a, b, experiment, by)
    if as_json:
        gravest, *others = (one.model_dump(mode="json") for one in comparisons)
        print(json.dumps({**gravest, "others": others}))
    else:
        print("\n\n".join(map(_text, comparisons)))
    return 0 if all(one.ok for one in comparisons) else 1


def _text(comparison: Comparison) -> str:
    lines = []
    for label, side in (("A", comparison.a), ("B", comparison.b)):
        branch = f" on {side.git_branch}" if side.git_branch else ""
        lines.append(f"{label}: {side.experiment}, run {side.run_id}{branch}")
    lines += [f"  {sentence}" for sentence in comparison.sentences]
    tables = score_tables.changes(comparison), score_tables.group_changes(comparison)
    return "\n".join([fit(printable("\n".join(lines)), sys.stdout), *score_tables.as_text(*tables)])
