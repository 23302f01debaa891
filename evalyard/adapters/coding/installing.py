"""Scripts that install an agent's program once per image."""

import shlex
from importlib.resources import files

from evalyard.model.settings import Installation


def script(name: str) -> str:
    """The text of a file that is run inside sandboxes."""
    return (files(__package__) / "scripts" / name).read_text(encoding="utf-8")


def install_program(program: str, wanted: str | None, default: str, steps: str) -> Installation:
    """Installs `program` unless it is on the sandbox's PATH, in the `wanted` version if any.

    `steps` is bash that defines `install`, which puts `$VERSION` under `$PREFIX`. It may call and
    replace the functions of `install.sh`.
    """
    variables = {"PROGRAM": program, "WANTED": wanted or "", "VERSION": wanted or default}
    settings = "".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items())
    return Installation(
        name=f"{program} {wanted or default}",
        script=f"{settings}{script('install.sh')}{steps}is_installed || install\n",
    )
