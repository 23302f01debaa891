"""What the built-in coding agents can be given, and what must hold before they start."""

import re
import socket
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from urllib.parse import SplitResult, urlsplit

from pydantic import AfterValidator, Field, JsonValue, StrictBool, StrictStr, model_validator

from evalyard.adapters.coding.model_access import PLACEHOLDER_KEY
from evalyard.model.base import InputModel
from evalyard.model.checking import build
from evalyard.model.errors import UsageError
from evalyard.runtime import inputs
from evalyard.runtime.digest import digest
from evalyard.runtime.root import project_relative, project_root
from evalyard.runtime.secrets import read_secret, remember_variables
from evalyard.sandboxes.backends.options import Variables
from evalyard.scoring.arguments import key_variable

if TYPE_CHECKING:
    from evalyard.sandboxes.sandbox import Sandbox

McpServers = Mapping[str, Mapping[str, Any]]


def _a_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("Give a URL that starts with http:// or https://")
    return url


Url = Annotated[str, AfterValidator(_a_url)]


class McpServer(InputModel):
    """A program in the sandbox (`command`, `args`, `env`) or a service (`url`, `headers`)."""

    command: str | None = None
    args: list[str] = Field(default_factory=list)
    env: dict[str, str] = Field(default_factory=dict)
    url: Url | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    type: Literal["stdio", "http", "sse"] | None = None
    """Only "sse", the older way to speak to a service, is not implied by the rest."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("Give exactly one of command and url")
        remember_variables({**self.env, **self.headers, "url": self.url or ""})
        return self

    @property
    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True, exclude={"type"})

    @property
    def transport(self) -> str:
        if self.url is None:
            return "stdio"
        return "sse" if self.type == "sse" else "http"


def with_tasks_servers(own: Mapping[str, McpServer], sandbox: "Sandbox") -> dict[str, McpServer]:
    """The agent's own MCP servers, and those that the task gives it."""
    given = sandbox.mcp_servers.items()
    return {**own, **{name: build(McpServer, f"MCP server {name}", it) for name, it in given}}


def _an_exact_version(version: str) -> str:
    if not re.fullmatch(r"\d+\.\d+\.\d+[\w.+-]*", version):
        raise ValueError("Give an exact version, such as '1.2.3'")
    return version


def _a_skill(given: Path) -> Path:
    folder = project_root() / given
    if not (folder / "SKILL.md").is_file():
        raise ValueError("Give a folder that holds a SKILL.md, relative to the project root")
    inputs.register(folder)
    return folder


class ProgramSettings(InputModel):
    version: Annotated[str, AfterValidator(_an_exact_version)] | None = None
    api_key_env: str
    base_url: Url | None = None
    max_turns: Annotated[int, Field(strict=True, ge=1)] | None = None
    mcp_servers: dict[str, McpServer] = Field(default_factory=dict)
    skills: list[Annotated[Path, AfterValidator(_a_skill)]] = Field(default_factory=list)
    args: list[StrictStr] = Field(default_factory=list)
    env: Variables = Field(default_factory=dict)
    gateway: StrictBool = True

    @property
    def key(self) -> str:
        """What the program is given as its key."""
        return PLACEHOLDER_KEY if self.gateway else read_secret(self.api_key_env) or ""

    @property
    def options(self) -> dict[str, JsonValue]:
        """For the fingerprint. A URL or a server's settings may hold a credential."""
        return {
            "max_turns": self.max_turns,
            "skills": [project_relative(skill) for skill in self.skills],
            "endpoints": digest(self.model_dump_json(include={"base_url", "mcp_servers"})),
            "program": digest(self.model_dump_json(include={"args", "env", "gateway"})),
        }

    def check(self, factory: str, backend: Any) -> None:
        require_keys(factory, [self.api_key_env])
        if backend is None or self.gateway:
            return
        url = urlsplit(self.base_url or "")
        on_loopback = url.hostname in ("localhost", "127.0.0.1", "::1")
        if backend.name == "docker" and backend.network != "host" and on_loopback:
            mend = 'Its loopback is not this host\'s: give the sandbox network="host".'
        elif not backend.network and not getattr(backend, "allow_hosts", ()):
            mend = "It has no network: give the sandbox network=True."
        else:
            return
        # On a port that is closed here, it may be a model that the eval starts in the sandbox.
        if not on_loopback or _is_open(url):
            raise UsageError(
                f"{factory} has gateway=False, and cannot reach its model from the sandbox. {mend}"
            )


def _is_open(url: SplitResult) -> bool:
    try:
        socket.create_connection((url.hostname, url.port or 80), timeout=1).close()
    except OSError:
        return False
    return True


def require_keys(factory: str, variables: Iterable[str]) -> None:
    for variable in variables:
        key_variable(variable)
        if read_secret(variable) is None:
            raise UsageError(
                f"{factory} needs an API key in {variable}, which is not set. "
                "Export it, put it in the project's .env, or name another with api_key_env=."
            )
