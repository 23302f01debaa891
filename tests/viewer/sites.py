"""Starts the viewer, and names the shop's pages."""

import re
import signal
from contextlib import contextmanager

from tests.viewer.shop import NIGHTS, run_id

LAST, BEFORE = run_id(NIGHTS - 1), run_id(NIGHTS - 2)
RUN = f"runs/{LAST}/support~large/"
COMPARISON = f"compare/{BEFORE}/support~large/{LAST}/support~large/"
SCREENS = {
    "overview": "index.html",
    "experiment": "experiments/support~small/index.html",
    "run": f"{RUN}index.html",
    "attempt": f"{RUN}orders~late/0.html",
    "coding": f"runs/{LAST}/coding~fixer/cart~total/0.html",
    "eval": "evals/orders~late/index.html",
    "ranking": f"runs/{LAST}/index.html",
    "slices": f"slices/{LAST}/support~large/tag/index.html",
    "choice": "compare/index.html",
    "compare": f"{COMPARISON}index.html",
    "pair": f"{COMPARISON}orders~late/index.html",
}


@contextmanager
def viewing(project):
    """Gives the address of the project's viewer, which must stop cleanly on Ctrl+C."""
    with project.start("view", "--port", 0) as process:
        try:
            address = re.search(r"http://\S+", process.stdout.readline())
            assert address, process.stderr.read()
            yield address[0]
        finally:
            process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=60)[1]
        assert (errors, process.returncode) == ("", 0), errors
