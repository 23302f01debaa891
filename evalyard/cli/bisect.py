"""`evalyard bisect`."""

import sys
from contextlib import redirect_stdout

from evalyard.cli.options import JsonOption, ProjectOption, reserve_stdout


def command(
    experiment: str,
    eval: str,
    /,
    *,
    good: str,
    bad: str = "HEAD",
    budget: float | None = None,
    timeout: float | None = None,
    quiet: bool = False,
    as_json: JsonOption = False,
    project: ProjectOption = None,
) -> int:
    """Find the commit that broke an eval, even a flaky one.

    Parameters
    ----------
    experiment
        The experiment's id.
    eval
        The eval's id.
    good
        A git ref at which the eval worked.
    bad
        A later one at which it does worse.
    budget
        US dollars that the search may spend.
    timeout
        Seconds per attempt.
    quiet
        Show no progress.
    """
    from evalyard import api

    out = reserve_stdout() if as_json else sys.stdout
    with redirect_stdout(sys.stderr if as_json else out):
        found = api.bisect(
            experiment,
            eval,
            good=good,
            bad=bad,
            budget=budget,
            timeout=timeout,
            quiet=quiet,
            project=project,
        )
    if as_json:
        print(found.model_dump_json(), file=out, flush=True)
    return 0 if found.commit else 130 if found.reason == "interrupted" else 1
