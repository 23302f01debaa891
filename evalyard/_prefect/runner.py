"""The runner behind `evalyard serve`."""

import tempfile
from pathlib import Path

from prefect.runner import Runner


def new_runner(poll_seconds: float) -> Runner:
    """A runner with a temporary folder of its own.

    Prefect has one folder for all users of a machine, which only the first of them can write to.
    """
    runner = Runner(name="evalyard", query_seconds=poll_seconds, pause_on_shutdown=True)
    runner._tmp_dir = Path(tempfile.mkdtemp(prefix="evalyard-serve-"))
    return runner
