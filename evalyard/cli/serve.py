"""`evalyard serve`."""

from evalyard.cli.options import ProjectOption
from evalyard.runtime.terminal import printable


def command(selector: str | None = None, /, *, project: ProjectOption = None) -> int:
    """Serve one Prefect deployment per experiment, on its schedule, until interrupted.

    Parameters
    ----------
    selector
        An experiment's id, or a group.
    """
    import os

    from evalyard.flows.connection import use_server
    from evalyard.project.loading import load_project
    from evalyard.project.plan import Request
    from evalyard.project.planning import make_plan

    inherited = set(os.environ)
    plan = make_plan(load_project(project), Request(selector=selector))
    with use_server(by_run=False) as server:
        from evalyard.flows.deployments.serving import serve

        # Each run reads `.env` for itself, so that an edit to it needs no restart.
        for name in set(os.environ) - inherited - {"DO_NOT_TRACK", "no_proxy"}:
            del os.environ[name]
        if server:
            print(f"Prefect is at {server.url}")
            print('To point the `prefect` command at it: eval "$(evalyard server env)"')
        serve(plan, lambda text: print(printable(text), flush=True))
    return 0
