"""Docker Compose and Buildx, which are programs of their own that the SDK cannot stand in for."""

import asyncio
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from evalyard.model.errors import SandboxError
from evalyard.sandboxes.backends.docker_engine import call

_SYSTEM_FOLDERS = ("/usr/local/lib", "/usr/local/libexec", "/usr/lib", "/usr/libexec")
_OUTPUT_SHOWN = 2000


def find_plugin(name: str) -> str | None:
    """Looks where the `docker` command would, and then on PATH."""
    config = os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker"
    folders = [f"{config}/cli-plugins", *(f"{it}/docker/cli-plugins" for it in _SYSTEM_FOLDERS)]
    return shutil.which(f"docker-{name}", path=os.pathsep.join([*folders, *os.get_exec_path()]))


async def engine_variables() -> dict[str, str]:
    """What points a plugin at the engine that the SDK uses."""
    env = {name: value for name, value in os.environ.items() if name.startswith("DOCKER_")}
    adapter = await call(lambda api: api.get_adapter(api.base_url))
    if socket := getattr(adapter, "socket_path", None):
        env["DOCKER_HOST"] = f"unix://{socket}"
        env.pop("DOCKER_CONTEXT", None)
    # An engine that is reached over SSH needs these.
    env |= {it: os.environ[it] for it in ("HOME", "PATH", "SSH_AUTH_SOCK") if it in os.environ}
    return env


async def run_plugin(argv: Sequence[str], stdin: IO[bytes], env: Mapping[str, str]) -> None:
    """Raises `SandboxError` with the end of its output if it fails. Cancelling ends it."""
    process = await asyncio.create_subprocess_exec(
        *argv,
        stdin=stdin,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        env=env,
        start_new_session=True,  # Ctrl-C must not cut it short while it creates something.
    )
    try:
        output, _ = await process.communicate()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    if process.returncode:
        raise SandboxError(output.decode(errors="replace")[-_OUTPUT_SHOWN:].strip())
