"""Where a container's image comes from: the engine, a registry, or a build."""

import asyncio
import hashlib
import io
import os
import re
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Self

from evalyard.model.errors import SandboxError, UsageError
from evalyard.runtime.digest import digest
from evalyard.runtime.root import project_root
from evalyard.runtime.threads import in_thread
from evalyard.sandboxes.backends import docker_engine
from evalyard.sandboxes.backends.docker_plugins import engine_variables, find_plugin, run_plugin
from evalyard.sandboxes.protocol import Notice

OFFLINE_HINT = 'If it lacked a network, build_network="host" lends it this host\'s.'
_DEFAULT_BASE = "node:22-trixie-slim"
_DEFAULT = """FROM {base}
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl git procps \\
    python-is-python3 python3-pip python3-pytest python3-venv && rm -rf /var/lib/apt/lists/*
ENV LANG=C.UTF-8 PIP_BREAK_SYSTEM_PACKAGES=1
"""
_HEREDOC = re.compile(
    r"""(?ms)^[ \t]*(?i:RUN|COPY|ADD)\b(?:[^\n]|\\\n)*?\s\d?<<-?[ \t]*["']?(\w+)\b.*?^\t*\1$"""
)
_BUILDKIT_ONLY = re.compile(
    r"(?m)^[ \t]*(?i:RUN|COPY|ADD)[\s\\]+(?:--(?:from|chown)=\S+[\s\\]+)*(--(?!from|chown)[\w-]+)"
    r"|^[ \t]*(?i:ARG)\s+((?:TARGET|BUILD)(?:PLATFORM|OS|ARCH))[ \t]*$|\$\{?(BUILDPLATFORM)"
)
_SYNTAX = re.compile(r"(?im)^#\s*syntax\s*=")
_FIRST_ENGINE_WITH_HEREDOCS = 23
_BUILDKIT_NETWORKS = {"bridge": "default", "none": "none", "host": "host"}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A Dockerfile's text, the folder that it may copy from, and the build's settings."""

    title: str
    text: str
    name: str = ".evalyard.Dockerfile"
    """The Dockerfile's path in the context."""
    context: Path | None = None
    args: Mapping[str, str] = field(default_factory=dict)
    target: str | None = None
    platform: str | None = None

    @classmethod
    def default(cls, platform: str | None) -> Self:
        text = _DEFAULT.format(base=os.environ.get("EVALYARD_DOCKER_BASE", _DEFAULT_BASE))
        return cls(title="the default image", text=text, platform=platform)

    @classmethod
    def read(cls, dockerfile: Path, **settings: Any) -> Self:
        if not dockerfile.is_file():
            raise UsageError(f"docker_sandbox: there is no Dockerfile at {dockerfile}.")
        text = dockerfile.read_text("utf-8-sig", errors="replace")
        context = settings.setdefault("context", dockerfile.parent)
        if context in (inside := Path(os.path.normpath(dockerfile))).parents:
            settings["name"] = inside.relative_to(context).as_posix()
        return cls(title=str(dockerfile), text=text, **settings)

    @cached_property
    def tag(self) -> str:
        """It changes with anything that the build could copy."""
        settings = repr((self.text, sorted(self.args.items()), self.target, self.platform))
        if not self.context:
            return f"evalyard-default:{digest(settings)}"
        return f"evalyard-built:{digest(settings, *folder_state(self.context, self._files()))}"

    async def build(self, network: str, timeout: float, notice: Notice) -> None:
        """With BuildKit where Buildx is installed, and else with Docker's classic builder."""
        buildx = find_plugin("buildx") if network in _BUILDKIT_NETWORKS else None
        await self._require_builder(bool(buildx), network)
        notice(f"Building {self.title}. This happens once.")
        try:
            async with asyncio.timeout(timeout):
                with await in_thread(self._archive) as context:
                    if buildx:
                        await self._with_buildkit(buildx, context, network)
                    else:
                        await self._with_classic_builder(context, network, timeout, notice)
        except TimeoutError:
            problem = f"Building {self.title} took over {timeout:g} s (build_timeout=)."
            raise UsageError(problem) from None
        except (SandboxError, OSError) as error:
            lines = [f"Building {self.title} failed.", str(error)]
            if network == "none":
                lines.append(OFFLINE_HINT)
            if not self.context:
                lines.append("Or name an image with docker_sandbox(image=...).")
            raise UsageError("\n".join(lines)) from None

    async def _require_builder(self, has_buildx: bool, network: str) -> None:
        """The classic builder misreads these, and may then build the wrong image with no error."""
        heredoc = _HEREDOC.search(self.text)
        other = _BUILDKIT_ONLY.search(self.text)
        if not has_buildx and (heredoc or other):
            feature = "".join(other.groups("")) if other else "a heredoc"
            mend = "Install Docker Buildx."
            if network not in _BUILDKIT_NETWORKS:
                mend = f'It cannot join the network {network!r}: pass build_network="bridge".'
            raise UsageError(f"{self.title} uses {feature}, which needs BuildKit. {mend}")
        if heredoc and not _SYNTAX.search(self.text):
            version = (await docker_engine.call(lambda api: api.version()))["Version"]
            major = version.partition(".")[0]
            if major.isdigit() and int(major) < _FIRST_ENGINE_WITH_HEREDOCS:
                raise UsageError(
                    f"{self.title} uses a heredoc, which the BuildKit of Docker {version} cannot "
                    "read. Use Docker 23 or newer, or start it with `# syntax=docker/dockerfile:1`."
                )

    async def _with_buildkit(self, buildx: str, context: IO[bytes], network: str) -> None:
        argv = [buildx, "build", "--builder=default", "--load", "--progress=plain"]
        argv += [f"--tag={self.tag}", f"--file={self.name}"]
        argv += [f"--network={_BUILDKIT_NETWORKS[network]}"]
        argv += [f"--build-arg={name}={value}" for name, value in self.args.items()]
        if self.target:
            argv.append(f"--target={self.target}")
        if self.platform:
            argv.append(f"--platform={self.platform}")
        # Credential helpers and proxies need the host's variables. The build sees none of them.
        await run_plugin([*argv, "-"], context, {**os.environ, **await engine_variables()})

    async def _with_classic_builder(
        self, context: IO[bytes], network: str, timeout: float, notice: Notice
    ) -> None:
        deadline = time.monotonic() + timeout

        def build(api: Any) -> None:
            events = api.build(
                fileobj=context,
                custom_context=True,
                dockerfile=self.name,
                tag=self.tag,
                buildargs=dict(self.args),
                target=self.target,
                platform=self.platform,
                network_mode=network,
                timeout=timeout + 1,
                rm=True,
                forcerm=True,
                decode=True,
            )
            _follow(events, notice, lambda: time.monotonic() < deadline)

        await docker_engine.call(build)

    def _files(self) -> list[str]:
        if not self.context:
            return []
        listing = self.context / ".dockerignore"
        lines = listing.read_text("utf-8-sig").splitlines() if listing.exists() else []
        patterns = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
        return files_in(self.context, patterns)

    def _archive(self) -> IO[bytes]:
        # Buildx knows an archive by its first header, which must therefore be a plain one.
        return archive(self.context or Path(), self._files(), {self.name: self.text.encode()})


async def provide(
    source: str | Recipe, platform: str | None, network: str, timeout: float, notice: Notice
) -> None:
    """Pulls the image or builds the recipe, unless the engine has it."""
    found = await docker_engine.look_up(lambda api: api.inspect_image(image_name(source)))
    if isinstance(source, Recipe):
        if not found:
            await source.build(network, timeout, notice)
    elif not found or (platform and found["Architecture"] not in platform.split("/")):
        await _pull(source, platform, notice)


def image_name(source: str | Recipe) -> str:
    return source.tag if isinstance(source, Recipe) else source


async def _pull(image: str, platform: str | None, notice: Notice) -> None:
    notice(f"Pulling the Docker image {image}.")
    try:
        await docker_engine.call(
            lambda api: _follow(
                api.pull(image, platform=platform, stream=True, decode=True), notice
            )
        )
    except SandboxError as error:
        mend = "Check its name, or build it first."
        if re.search("no matching manifest|no match for platform", str(error)):
            mend = (
                'It is for another kind of processor. To emulate one, pass platform="linux/amd64".'
            )
        raise UsageError(
            f"The Docker image {image} is not on this engine and could not be pulled. "
            f"{mend}\n{error}"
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


def files_in(folder: Path, ignored: Sequence[str] = ()) -> list[str]:
    """What may go into a container: all but what is ignored and what is the project's alone."""
    from docker.utils import exclude_paths

    private = [Path(sys.prefix), *(project_root() / name for name in (".env", ".evalyard", ".git"))]
    inside = [str(path.relative_to(folder)) for path in private if folder in path.parents]
    return sorted(exclude_paths(str(folder), [*ignored, *inside, "**/__pycache__"]))


def archive(
    folder: Path, names: Sequence[str], first: Mapping[str, bytes], mode: int = 0o644
) -> IO[bytes]:
    """A temporary tar file of the files in `first`, and then of these paths in the folder."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    with tarfile.open(fileobj=file, mode="w") as tar:
        for name, content in first.items():
            info = tarfile.TarInfo(name)
            info.size, info.mode = len(content), mode
            tar.addfile(info, io.BytesIO(content))
        for name in names:
            if name not in first:
                tar.add(folder / name, name, recursive=False)
    file.seek(0)
    return file


def folder_state(folder: Path, names: Sequence[str]) -> list[str]:
    return [repr((name, _state(folder / name))) for name in names]


def _state(path: Path) -> object:
    if path.is_symlink():
        return os.readlink(path)
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return path.stat().st_mode, hashlib.file_digest(file, "sha256").hexdigest()
