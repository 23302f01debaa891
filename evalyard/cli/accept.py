"""`evalyard accept`."""

from collections.abc import Iterator
from itertools import groupby
from typing import Annotated

from cyclopts import Parameter

from evalyard.cli.options import JsonOption, ProjectOption
from evalyard.model.errors import UsageError
from evalyard.project.loading import load_project
from evalyard.results.analysis.accept import Acceptance, accept
from evalyard.results.analysis.accepted_file import FILE
from evalyard.results.analysis.wording import NAMED, name_some
from evalyard.results.store.reader import Results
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
    """Record the assertions that an eval fails as known failures, in a file to commit."""
    if bool(evals) == everything:
        raise UsageError("Give either the evals to accept, or --all for the whole suite.")
    loaded = load_project(project)
    with Results(loaded) as results:
        decision = accept(results, loaded.root, None if everything else evals, experiment)
    if as_json:
        print(decision.model_dump_json(ensure_ascii=True))
    elif not decision.accepted:
        print("Nothing to accept: none of these evals failed in its newest run.")
    else:
        for name, group in groupby(decision.accepted, key=lambda one: one.experiment):
            print(printable("\n".join(_lines(name, list(group)))))
        print(f"Commit {FILE} to share this.")
    return 0


def _lines(experiment: str, accepted: list[Acceptance]) -> Iterator[str]:
    yield f"Accepted in {experiment}: {name_some([one.eval_id for one in accepted])}."
    for one in accepted[:NAMED]:
        yield from (f"  {one.eval_id}: {assertion}" for assertion in one.assertions)
