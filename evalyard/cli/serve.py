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

    from evalyard.flows.connection import how_to_log_in, use_server
    from evalyard.project.loading import load_project
    from evalyard.project.plan import Request
    from evalyard.project.planning import make_plan
    from evalyard.runtime.secrets import BLOCK_PREFIX

    inherited = dict(os.environ)
    plan = make_plan(load_project(project), Request(selector=selector))
    ended = False
    while not ended:
        with use_server(by_run=False) as server:
            from evalyard.flows.deployments.serving import serve

            # Each run reads `.env` for itself, so that an edit to it needs no restart.
            for name in set(os.environ) - set(inherited) - {"DO_NOT_TRACK", "no_proxy"}:
                del os.environ[name]
            os.environ.update({k: v for k, v in inherited.items() if v.startswith(BLOCK_PREFIX)})
            if server:
                print(f"Prefect is at {server.url}, and {how_to_log_in()}.")
                print('To point the `prefect` command at it: eval "$(evalyard server env)"')
            ended = serve(plan, server, lambda text: print(printable(text), flush=True))
    return 0
