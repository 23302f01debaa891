"""Evalyard's own small scripts inside a machine."""

from evalyard.model.errors import SandboxError
from evalyard.runtime.secrets import clip
from evalyard.sandboxes.output import Capped
from evalyard.sandboxes.protocol import Command, Machine, Sink

TRANSFER_LIMIT = 2**30

# System folders come first, so that no program which the agent wrote stands in for a tool.
# The variables stop GNU tar from unescaping names, and macOS's from adding `._` files.
_PRELUDE = "export PATH=/usr/bin:/bin:$PATH LC_ALL=C TAR_OPTIONS=--no-unquote COPYFILE_DISABLE=1\n"


class ToolError(SandboxError):
    """The machine works, but a script of Evalyard's exited with an error."""

    def __init__(self, exit_code: int, stderr: str) -> None:
        super().__init__(clip(stderr.strip(), 500) or f"exit code {exit_code}")
        self.exit_code = exit_code


async def stream_tool(
    machine: Machine, sink: Sink, script: str, *args: str, stdin: bytes = b"", root: bool = False
) -> None:
    """Runs a POSIX script. `root` applies where the machine has it."""
    command = Command(
        argv=["/bin/sh", "-c", _PRELUDE + script, "sh", *args],
        stdin=stdin,
        root=root and machine.layout.has_root,
        exact=True,
    )
    errors = Capped(4096)
    if exit_code := await machine.exec(command, sink, errors.feed):
        raise ToolError(exit_code, errors.text())


async def run_tool(
    machine: Machine, script: str, *args: str, stdin: bytes = b"", root: bool = False
) -> bytes:
    """Like `stream_tool`, and gives the output."""
    output = bytearray()

    def collect(data: bytes) -> None:
        if len(output) <= TRANSFER_LIMIT:
            output.extend(data)

    await stream_tool(machine, collect, script, *args, stdin=stdin, root=root)
    if len(output) > TRANSFER_LIMIT:
        raise SandboxError("More than 1 GiB cannot be read from a sandbox at once.")
    return bytes(output)
