"""The container of a Harbor task, or of its verifier, as a sandbox backend."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from evalyard.datasets.files import BadData, load_text
from evalyard.datasets.harbor_config import EnvironmentTable, Hosts
from evalyard.model.checking import build
from evalyard.runtime.secrets import read_secret
from evalyard.sandboxes.backends.compose_file import MAIN_IMAGE, ComposeFile
from evalyard.sandboxes.backends.docker import DockerBackend
from evalyard.sandboxes.backends.hosted import Hosted
from evalyard.sandboxes.backends.hosted_machine import Declared
from evalyard.sandboxes.backends.options import Options
from evalyard.sandboxes.network.hosts import ANY_HOST
from evalyard.sandboxes.protocol import Backend

if TYPE_CHECKING:
    from evalyard.sandboxes.sandbox import Sandbox

_COMPOSE_FILE = "docker-compose.yaml"
_DEFAULT_MEMORY_MB = 4096
_HOST_VARIABLE = re.compile(r"\$\{([^}:]+)(?::-([^}]*))?\}")
_WHOLE_VARIABLE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_LOG_FOLDERS = {"VERIFIER_LOGS": "verifier", "AGENT_LOGS": "agent", "ARTIFACTS": "artifacts"}


@dataclass(frozen=True, kw_only=True)
class Permissions:
    """What the user lets tasks have, and how their images are got."""

    allow_env: tuple[str, ...] = ()
    allow_compose: tuple[str, ...] = ()
    network: bool | str = True
    build_network: str | None = None
    platform: str | None = None

    def resolve(self, env: Mapping[str, str]) -> dict[str, str]:
        """A value that is all `${NAME}` or `${NAME:-default}` reads the host's environment."""
        found = {name: _WHOLE_VARIABLE.fullmatch(value) for name, value in env.items()}
        return {name: self._value(it) if it else env[name] for name, it in found.items()}

    def expand(self, text: str) -> str:
        return _HOST_VARIABLE.sub(self._value, text)

    def _value(self, found: re.Match[str]) -> str:
        name, default = found.groups()
        value = (read_secret(name) if name in self.allow_env else None) or default
        if value is not None:
            return value
        if name in self.allow_env:
            raise BadData(f"it needs the variable {name}, which is not set.")
        raise BadData(f"it asks for the host's {name}. To hand it over, pass allow_env=[{name!r}].")


class TaskBackend(DockerBackend):
    """Docker, unless the experiment rents its sandboxes and this needs only a prebuilt image."""

    digest: str
    """Of the task's folder, which holds all that Compose or a build would read."""
    declared: Annotated[Declared, Field(repr=False)]

    def describe(self) -> str:
        return Options.describe(self)

    def describe_saved(self) -> str:
        return DockerBackend.describe_saved(self.model_copy(update={"digest": ""}))

    def adapted_to(self, experiments: Backend | None) -> Backend:
        if not isinstance(experiments, Hosted) or self.compose or not self.image:
            return self
        return experiments.for_docker_image(
            self.image,
            self.declared,
            cpus=self.cpus,
            memory_mb=self.memory // 2**20,
            network=bool(self.network),
            env=self.env,
        )


def is_defined_in(folder: Path) -> bool:
    return (folder / "Dockerfile").is_file() or (folder / _COMPOSE_FILE).is_file()


class Environment:
    """`folder` holds its Dockerfile or Compose file. `phases` are what each part may reach."""

    def __init__(
        self,
        table: EnvironmentTable,
        folder: Path,
        *,
        task: Path,
        digest: str,
        user: str | None,
        phases: Sequence[Hosts],
        permissions: Permissions,
    ) -> None:
        if asked := list(table.unsupported()):
            raise BadData(f"Evalyard cannot give it {' or '.join(asked)}.")
        if not table.docker_image and not is_defined_in(folder):
            raise BadData("it has neither environment/Dockerfile nor a docker_image.")
        self.table = table
        self.files = None
        """What is uploaded to the workdir, where no build has put it in the image."""
        if folder == task / "environment" and folder.is_dir() and not is_defined_in(folder):
            self.files = folder
        policies = {table.baseline, *phases}
        self._has_proxy = bool(permissions.network) and policies not in ({None}, {()})
        env = permissions.resolve(table.env)
        memory = f"{table.memory_mb or table.memory or _DEFAULT_MEMORY_MB}M"
        compose = None
        if (folder / _COMPOSE_FILE).is_file():
            sizes = {"MEMORY": memory, "CPUS": f"{table.cpus or os.cpu_count() or 1:g}"}
            compose = _compose_file(folder, task, env | sizes, permissions)
        dockerfile = folder / "Dockerfile"
        recipe = load_text(dockerfile) if dockerfile.is_file() else ""
        image_user = _last(recipe, "USER") or "root"
        workdir = table.workdir or _last(recipe, r"WORKDIR(?=\s+/)")
        fields = {
            "image": table.docker_image,
            "dockerfile": None if table.docker_image else dockerfile,
            "compose": compose,
            "network": policies == {None} and permissions.network,
            "cpus": table.cpus,
            "memory": memory,
            "user": user,
            "workdir": table.workdir,
            "env": env,
            "image_defaults": True,
            "platform": permissions.platform,
            "build_timeout": table.build_timeout_sec,
            "build_network": permissions.build_network,
            "digest": digest,
            "declared": Declared(user or image_user, image_user, workdir),
        }
        self.backend = build(TaskBackend, "load_harbor_tasks", fields)

    async def open_hosts(self, sandbox: "Sandbox", hosts: Hosts) -> None:
        """From now on the sandbox reaches these."""
        if self._has_proxy:
            await sandbox.allow_hosts([ANY_HOST] if hosts is None else hosts)


def _compose_file(
    folder: Path, task: Path, variables: Mapping[str, str], permissions: Permissions
) -> ComposeFile:
    """With the variables that Harbor gives a Compose file."""
    given = {"CONTEXT_DIR": str(folder), "MAIN_IMAGE_NAME": MAIN_IMAGE}
    given["PREBUILT_IMAGE_NAME"] = MAIN_IMAGE
    text, shared = load_text(folder / _COMPOSE_FILE), []
    for name, logs in _LOG_FOLDERS.items():
        # No such folder is there, so it becomes an empty volume that the services share.
        source, target = str(folder / ".evalyard-logs" / logs), f"/logs/{logs}"
        given |= {f"HOST_{name}_PATH": source, f"ENV_{name}_PATH": target}
        if f"HOST_{name}_PATH" in text:
            shared.append({"type": "bind", "source": source, "target": target})
    file = ComposeFile(
        path=folder / _COMPOSE_FILE,
        root=task,
        allow=permissions.allow_compose,
        allow_env=permissions.allow_env,
        variables={**variables, **given},
        main={"volumes": shared},
    )
    file.screen()
    return file


def _last(dockerfile: str, keyword: str) -> str | None:
    """What the last stage gives last as its USER or WORKDIR, for a provider that does not say."""
    stage = re.split(r"(?im)^\s*FROM\s", dockerfile)[-1]
    found: list[str] = re.findall(rf"(?im)^\s*{keyword}\s+([^\s$]+)\s*$", stage)
    return found[-1] if found else None
