"""`evalyard list`."""

import json
import sys
from collections.abc import Sequence

from evalyard.cli.options import JsonOption, ProjectOption, reserve_stdout
from evalyard.runtime.terminal import printable


def command(
    *filters: str,
    tag: list[str] | None = None,
    as_json: JsonOption = False,
    project: ProjectOption = None,
) -> int:
    """List evals and experiments.

    Parameters
    ----------
    filters
        Eval ids, or their beginnings.
    tag
        Keep the evals that have this tag.
    """
    from evalyard.project.discovery import discover_evals, experiment_files
    from evalyard.project.experiments import load_experiments
    from evalyard.project.loading import load_project
    from evalyard.project.planning import filter_cases

    out = reserve_stdout() if as_json else sys.stdout
    loaded = load_project(project)
    cases = filter_cases(discover_evals(loaded), filters, tag or ())
    defined = load_experiments(loaded, list(experiment_files(loaded)))
    experiments = {id: one.definition for id, one in defined.items()}
    if as_json:
        listing = {
            "evals": [
                {"id": c.id, "file": c.file}
                | {"description": c.definition.description, "tags": c.definition.tags}
                for c in cases
            ],
            "experiments": [
                {"id": id, "agent": e.agent.name, "model": e.model, "description": e.description}
                for id, e in experiments.items()
            ],
        }
        print(json.dumps(listing), file=out, flush=True)
        return 0
    evals = [
        (c.id, _first_line(c.definition.description), *(f"[{tag}]" for tag in c.definition.tags))
        for c in cases
    ]
    agents = [
        (id, f"agent {e.agent.name}", e.model or "", _first_line(e.description))
        for id, e in experiments.items()
    ]
    print(printable(f"{_section('Evals', evals)}\n\n{_section('Experiments', agents)}"))
    return 0


def _first_line(text: str | None) -> str:
    return (text or "").partition("\n")[0]


def _section(title: str, rows: Sequence[tuple[str, ...]]) -> str:
    width = min(max((len(row[0]) for row in rows), default=0), 48)
    lines = (f"  {id:<{width}}  {'  '.join(filter(None, rest))}".rstrip() for id, *rest in rows)
    return "\n".join([f"{title} ({len(rows)})", *lines])
