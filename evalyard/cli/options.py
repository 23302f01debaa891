"""Options that several commands share."""

import os
import sys
from pathlib import Path
from typing import Annotated, TextIO

from cyclopts import Parameter

ProjectOption = Annotated[
    Path | None,
    Parameter(name="--project", help="The project's root. Default: the nearest one upward."),
]
RunArgument = Annotated[
    str, Parameter(help="A run id or its start, latest, previous, an experiment or a git ref.")
]
ByOption = Annotated[
    str | None, Parameter(help="Split the evals by this column of their rows, or by `tag`.")
]
JsonOption = Annotated[bool, Parameter(name="--json", help="Print only JSON on standard output.")]


def reserve_stdout() -> TextIO:
    """Gives standard output. From now on, what users' code or its children print goes to stderr."""
    sys.stdout.flush()
    reserved = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    return reserved
