"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

ProjectOption = Annotated[
    Path | None,
    Parameter(name="--project", help="The project's root. Default: the nearest one upward."),
]
JsonOption = Annotated[bool, Parameter(name="--json", help="Print only JSON on standard output.")]
