"""`evalyard sandbox`."""

import json
import sys
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from evalyard.cli.options import JsonOption, ProjectOption, reserve_stdout
from evalyard.model.errors import SandboxError, UsageError
from evalyard.runtime.terminal import printable

if TYPE_CHECKING:
    from evalyard.project.plan import Project


def command(
    action: Literal["list", "prune"],
    /,
    *,
    kept: Annotated[bool, Parameter(help="Prune those that --keep-sandbox kept, too.")] = False,
    as_json: JsonOption = False,
    project: ProjectOption = None,
) -> int:
    """List this project's sandboxes, or destroy those of its dead runs on this host."""
    import asyncio

    from evalyard.project.loading import load_project
    from evalyard.sandboxes.lifecycle import cleanup

    out = reserve_stdout() if as_json else sys.stdout
    rows: list[dict[str, str]] = []
    code = 0
    for name, backend in _backends(load_project(project)).items():
        if action == "list":
            work = cleanup.survey(backend)
        else:
            work = cleanup.sweep(backend, ("dead", "kept") if kept else ("dead",))
        try:
            rows += [{"backend": name, **one._asdict()} for one in asyncio.run(work)]
        except (SandboxError, UsageError) as error:
            print(printable(f"error: {name} could not be asked. {error}"), file=sys.stderr)
            code = 1
    if as_json:
        print(json.dumps(rows), file=out, flush=True)
        return code
    for row in rows:
        print(printable("{id}  {backend}  {state}  run {run_id}".format_map(row)))
    print(f"Sandboxes {'found' if action == 'list' else 'destroyed'}: {len(rows)}")
    return code


def _backends(project: "Project") -> dict[str, Any]:
    """The local one, and one of each other kind that the project names."""
    from evalyard.project.discovery import discover_evals, experiment_files, load_experiment
    from evalyard.sandboxes.backends.local import local_sandbox
    from evalyard.sandboxes.protocol import Listing

    named = [
        local_sandbox(),
        project.config.sandbox,
        *(load_experiment(path).sandbox for path in experiment_files(project).values()),
        *(case.definition.sandbox for case in discover_evals(project)),
    ]
    by_name: dict[str, Any] = {backend.name: backend for backend in named if backend}
    return {name: backend for name, backend in by_name.items() if isinstance(backend, Listing)}
