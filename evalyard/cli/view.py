"""`evalyard view`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from evalyard.cli.options import ProjectOption
from evalyard.model.errors import UsageError
from evalyard.results.store.reader import Results, open_store
from evalyard.results.store.writer import Store
from evalyard.runtime.terminal import printable
from evalyard.viewer.catalog import Catalog
from evalyard.viewer.export import export
from evalyard.viewer.rendering import Renderer
from evalyard.viewer.server import serve

EXPORTED_RUNS = 30


def command(
    *,
    port: Annotated[int | None, Parameter(validator=validators.Number(gte=0, lte=65535))] = None,
    out: Path | None = None,
    last: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    project: ProjectOption = None,
) -> int:
    """Browse the store.

    Parameters
    ----------
    port
        The port on 127.0.0.1. Default: 4280, or a free one if that is taken.
    out
        Write the site to this folder for static hosting, instead of serving it.
    last
        With --out, how many of each experiment's newest runs to write. Default: 30.
    """
    if out is None and last is not None:
        raise UsageError("--last chooses the runs of an export, so it needs --out DIR.")
    if out is not None and port is not None:
        raise UsageError("--out writes files and serves nothing, so it takes no --port.")
    with open_store(project) as store:
        renderer = Renderer(_title(store))
        if out is None:
            with suppress(KeyboardInterrupt):
                serve(store, renderer, port, _announce)
            return 0
        catalog = Catalog(store, last or EXPORTED_RUNS)
        export(catalog, renderer, out)
    runs = len({run_id for run_id, _ in catalog.entries})
    print(f"Exported {runs} of {catalog.count_runs()} runs. Open {printable(str(out))}/index.html")
    return 0


def _title(store: Store) -> str | dict[str, str] | None:
    """The viewer shows one project, since two may have experiments of the same name."""
    if store.scope:
        project = store.scope.project
        return project if isinstance(project, str) else project.config.name
    with Results(store) as results:
        if len(projects := results.projects()) > 1:
            raise UsageError(f"Set EVALYARD_PROJECT to the one to view: {', '.join(projects)}.")
    return None


def _announce(url: str) -> None:
    print(f"The viewer is at {url} (Ctrl+C stops it)", flush=True)
