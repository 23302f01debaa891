"""`evalyard server`."""

import json
import shlex
from typing import Literal

from evalyard.cli.options import JsonOption, ProjectOption


def command(
    action: Literal["start", "stop", "status", "env"],
    /,
    *,
    as_json: JsonOption = False,
    project: ProjectOption = None,
) -> int:
    """Manage Evalyard's own Prefect server, which all of this user's projects share.

    Parameters
    ----------
    action
        `env` starts it if need be, and prints the lines that point `prefect` at it.
    """
    from evalyard.flows.server import control

    if action == "stop":
        stopped = control.stop()
        text = "Stopped." if stopped else "The server was not running."
        print(json.dumps({"stopped": stopped}) if as_json else text)
        return 0
    if action != "status":
        with control.using(by_run=False) as started:
            control.ready(started)
    server = control.running()
    if server is None:
        print(json.dumps({"running": False}) if as_json else "The server is not running.")
    elif action == "status" and server.condition() == "frozen":
        text = f"The server (process {server.pid}) is frozen. The next run replaces it."
        print(
            json.dumps({"running": False, "frozen": True, "pid": server.pid}) if as_json else text
        )
    elif action == "env":
        variables = server.variables | {"DO_NOT_TRACK": "1"}
        exports = (f"export {name}={shlex.quote(value)}" for name, value in variables.items())
        print(json.dumps(variables) if as_json else "\n".join(exports))
    else:
        password = str(control.password_file())
        behind = sum(not control.is_held(path) for path in control.spool_files())
        facts = {"url": server.url, "pid": server.pid, "password_file": password}
        text = f"Running at {server.url} (process {server.pid}). The password is in {password}."
        text += "\nIt is still recording the task runs of a finished run." if behind else ""
        print(json.dumps({"running": True, **facts, "caught_up": not behind}) if as_json else text)
    return 0
