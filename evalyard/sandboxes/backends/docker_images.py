"""Where a container's image comes from: the engine, a registry, or a build."""

import asyncio
import hashlib
import io
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, Any, cast

from evalyard.model.errors import SandboxError, UsageError
from evalyard.runtime.digest import digest
from evalyard.runtime.root import project_root
from evalyard.sandboxes.backends import docker_engine
from evalyard.sandboxes.protocol import Notice

_DEFAULT_BASE = "node:22-trixie-slim"
_DEFAULT = """FROM {base}
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl git procps \\
    python-is-python3 python3-pip python3-pytest python3-venv && rm -rf /var/lib/apt/lists/*
ENV LANG=C.UTF-8 PIP_BREAK_SYSTEM_PACKAGES=1
"""


class Recipe:
    """A Dockerfile with its folder as the context or, given none, the default image."""

    def __init__(self, dockerfile: Path | None) -> None:
        self._dockerfile = dockerfile
        self._default = _DEFAULT.format(base=os.environ.get("EVALYARD_DOCKER_BASE", _DEFAULT_BASE))
        if dockerfile and not dockerfile.is_file():
            raise UsageError(f"docker_sandbox: there is no Dockerfile at {dockerfile}.")

    @cached_property
    def tag(self) -> str:
        """It changes with anything that the build could copy."""
        if not self._dockerfile:
            return f"evalyard-default:{digest(self._default)}"
        from docker.utils import exclude_paths

        folder, name = self._dockerfile.parent, self._dockerfile.name
        paths = sorted(exclude_paths(str(folder), _left_out(folder), name))
        return f"evalyard-built:{digest(name, *(repr((it, _state(folder / it))) for it in paths))}"

    async def build(self, network: str, timeout: float, notice: Notice) -> None:
        what = self._dockerfile or "the default image"
        notice(f"Building {what}. This happens once.")
        deadline = time.monotonic() + timeout

        def build(api: Any) -> None:
            options = {"tag": self.tag, "network_mode": network, "timeout": timeout + 1}
            with self._context() as context:
                if self._dockerfile:
                    options |= {"custom_context": True, "dockerfile": self._dockerfile.name}
                events = api.build(fileobj=context, rm=True, forcerm=True, decode=True, **options)
                _follow(events, notice, lambda: time.monotonic() < deadline)

        try:
            await asyncio.wait_for(docker_engine.call(build), timeout)
        except TimeoutError:
            raise UsageError(f"Building {what} took over {timeout:g} s (build_timeout=).") from None
        except SandboxError as error:
            mend = "" if self._dockerfile else "\nOr name an image with docker_sandbox(image=...)."
            raise UsageError(f"Building {what} failed.\n{error}{mend}") from None

    def _context(self) -> IO[bytes]:
        if not self._dockerfile:
            return io.BytesIO(self._default.encode())
        from docker.utils import tar

        folder, name = self._dockerfile.parent, self._dockerfile.name
        return cast(IO[bytes], tar(folder, exclude=_left_out(folder), dockerfile=(name, None)))


async def pull(image: str, notice: Notice) -> None:
    notice(f"Pulling the Docker image {image}.")
    try:
        await docker_engine.call(
            lambda api: _follow(api.pull(image, stream=True, decode=True), notice)
        )
    except SandboxError as error:
        raise UsageError(
            f"The Docker image {image} is not on this engine and could not be pulled. "
            f"Check its name, or build it first.\n{error}"
        ) from None


def _follow(
    events: Iterator[dict[str, Any]], notice: Notice, wanted: Callable[[], bool] = lambda: True
) -> None:
    output = ""
    for event in events:
        text = event.get("stream", "")
        output = (output + text)[-2000:]
        if "error" in event or not wanted():
            raise SandboxError(output + event.get("error", ""))
        if text.startswith("Step "):
            notice(f"  {text.strip()[:100]}")


def _left_out(folder: Path) -> list[str]:
    """What `.dockerignore` lists, and what is the project's alone."""
    listing = folder / ".dockerignore"
    lines = listing.read_text("utf-8-sig").splitlines() if listing.exists() else []
    patterns = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
    private = [Path(sys.prefix), *(project_root() / name for name in (".env", ".evalyard", ".git"))]
    patterns += [str(path.relative_to(folder)) for path in private if folder in path.parents]
    return [*patterns, "**/__pycache__"]


def _state(path: Path) -> object:
    if path.is_symlink():
        return os.readlink(path)
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return path.stat().st_mode, hashlib.file_digest(file, "sha256").hexdigest()
