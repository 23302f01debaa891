"""The `evalyard` command. A command's module is imported only when it is used."""

import gc
import io
import os
import sys
import threading

from cyclopts import App, CycloptsError, Parameter

from evalyard.model.errors import StoreError, UsageError
from evalyard.runtime.process import own_process

_EXIT_LIMIT = 4
COMMANDS = {
    "init": "Write a small project that runs at once.",
    "docs": "List the manual's pages, or print one.",
    "list": "List evals and experiments.",
    "run": "Run experiments.",
    "check": "Test the evals themselves: find vacuous, unsolvable, gameable and unfair ones.",
    "mine": "Turn a repository's history into evals.",
    "show": "Print a run, or an eval's attempts.",
    "report": "Print a run's pass rates, intervals and costs.",
    "compare": "Say whether B is worse than A, or whether it is noise.",
    "bisect": "Find the commit that broke an eval, even a flaky one.",
    "accept": "Record an eval's failures as known failures.",
    "rescore": "Grade a stored run with the current evals.",
    "label": "Draw judged assertions for a person to label, or read the labels back.",
    "judges": "Check each judge against the labels, and correct its pass rate.",
    "sql": "Query the store with DuckDB.",
    "export": "Write a run's transcripts as ATIF or JSON Lines.",
    "prune": "Remove old runs from the store.",
    "view": "Browse the store.",
    "serve": "Serve experiments as Prefect deployments, on their schedules.",
    "server": "Manage Evalyard's own Prefect server.",
    "sandbox": "List or remove leftover sandboxes.",
}

app = App(
    name="evalyard",
    help="Evaluate AI agents.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
for position, (name, summary) in enumerate(COMMANDS.items()):
    app.command(f"evalyard.cli.{name}:command", name=name, help=summary, sort_key=position)


def main() -> None:
    """Runs a command and exits with what it returns."""
    own_process()
    # Imports make many objects and no garbage.
    gc.set_threshold(50_000, 20, 100)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    code = _run()
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Its reader has gone. Python would flush again, and exit with 120.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    # Everything is stored by now. Users' exit handlers get their turn, but neither a stuck thread
    # nor Prefect's queues, when its server has gone, may hold up the exit.
    impatience = threading.Timer(_EXIT_LIMIT, os._exit, [code])
    impatience.daemon = True
    impatience.start()
    gc.freeze()
    sys.exit(code)


def _run() -> int:
    from evalyard.flows.blocks import using_blocks

    try:
        with using_blocks():
            return int(app(exit_on_error=False, print_error=False) or 0)
    except (UsageError, CycloptsError) as error:
        return _complain(error, 2)
    except StoreError as error:
        return _complain(error, 1)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    except (ImportError, AttributeError) as error:
        from evalyard.project.importing import name_clash

        if clash := name_clash(error):
            return _complain(clash, 2)
        raise


def _complain(error: Exception, code: int) -> int:
    from evalyard.runtime.terminal import printable

    print(f"error: {printable(str(error))}", file=sys.stderr)
    return code
