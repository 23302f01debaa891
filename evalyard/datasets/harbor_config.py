"""A Harbor task's `task.toml`. As in Harbor, keys that are not known are ignored."""

import re
from collections.abc import Iterator
from ipaddress import ip_network
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from evalyard.model.base import StoredModel
from evalyard.sandboxes.backends.compose_file import MAIN
from evalyard.sandboxes.network.hosts import ANY_HOST, checked_host

NetworkMode = Literal["public", "no-network", "allowlist"]
Hosts = tuple[str, ...] | None
"""The hosts that can be reached. `None` stands for all of them."""
User = Annotated[
    str | None, BeforeValidator(lambda user: "root" if user in (0, "0") else str(user))
]
_OWN_ADDRESSES = ("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "::/64", "fe80::/10")
_MEGABYTES = {"G": 1024, "M": 1, "K": 1 / 1024}


def _megabytes(size: Any) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)([GMK])", str(size).strip().upper())
    if not found:
        raise ValueError('Give a size such as "2G" or "512M"')
    return int(float(found[1]) * _MEGABYTES[found[2]])


def _for_the_proxy(entries: tuple[str, ...]) -> tuple[str, ...]:
    """The proxy runs on this host, whose own addresses are not the task's to open."""
    hosts = []
    for entry in (entry.strip().lower().rstrip(".") for entry in entries):
        try:
            network = ip_network(entry)
        except ValueError:
            if ":" in entry:
                raise ValueError("Give hosts with no scheme or port, as in 'example.org'") from None
            if entry.rpartition(".")[2] != "localhost":
                hosts.append(checked_host(entry))
        else:
            if network.prefixlen == 0:
                hosts.append(ANY_HOST)
            elif not any(network.overlaps(ip_network(own)) for own in _OWN_ADDRESSES):
                hosts.append(entry)
    return tuple(hosts)


def _a_folders_name(name: str) -> str:
    if name in ("", ".", "..") or re.search(r"[/\\\0]", name):
        raise ValueError("Give the name of a folder in steps/")
    return name


class Package(StoredModel):
    description: str = ""
    keywords: tuple[str, ...] = ()


class NetworkTable(StoredModel):
    network_mode: NetworkMode | None = None
    allowed_hosts: Annotated[tuple[str, ...], AfterValidator(_for_the_proxy)] = ()

    def hosts(self, otherwise: Hosts) -> Hosts:
        if self.network_mode is None:
            return otherwise
        if self.network_mode == "public":
            return None
        return self.allowed_hosts if self.network_mode == "allowlist" else ()


class AgentTable(NetworkTable):
    timeout_sec: PositiveFloat = 3600
    """Harbor's default is no limit, but every attempt here has one."""
    user: User = None


class SolutionTable(StoredModel):
    env: dict[str, str] = Field(default_factory=dict)


class Healthcheck(StoredModel):
    command: str
    interval_sec: NonNegativeFloat = 5
    timeout_sec: PositiveFloat = 30
    start_period_sec: NonNegativeFloat = 0
    start_interval_sec: NonNegativeFloat = 5
    retries: PositiveInt = 3

    @property
    def longest(self) -> float:
        return self.start_period_sec + (self.retries + 1) * (self.timeout_sec + self.interval_sec)


class McpServerTable(StoredModel):
    name: str
    transport: Literal["stdio", "sse", "streamable-http", "http"] = "sse"
    url: str | None = None
    command: str | None = None
    args: tuple[str, ...] = ()
    headers: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_an_address(self) -> Self:
        needed = "command" if self.transport == "stdio" else "url"
        if not getattr(self, needed):
            raise ValueError(f"Give a {needed} for the transport {self.transport}")
        return self


class EnvironmentTable(NetworkTable):
    build_timeout_sec: PositiveFloat = 600
    docker_image: str | None = None
    os: str = "linux"
    cpus: PositiveFloat | None = None
    memory_mb: PositiveInt | None = None
    memory: Annotated[int | None, BeforeValidator(_megabytes)] = None
    workdir: str | None = None
    env: dict[str, str] = Field(default_factory=dict)
    healthcheck: Healthcheck | None = None
    allow_internet: bool = True
    gpus: Any = None
    tpu: Any = None
    mcp_servers: tuple[McpServerTable, ...] = ()
    skills_dir: str | None = None

    @property
    def baseline(self) -> Hosts:
        return self.hosts(otherwise=None if self.allow_internet else ())

    def unsupported(self) -> Iterator[str]:
        if self.gpus:
            yield "GPUs (environment.gpus)"
        if self.tpu:
            yield "a TPU (environment.tpu)"
        if self.os.lower() != "linux":
            yield f"{self.os} (environment.os)"


class CollectHook(StoredModel):
    command: str
    service: str = MAIN
    timeout_sec: PositiveFloat = 60
    user: User = None


class VerifierTable(NetworkTable):
    timeout_sec: PositiveFloat = 600
    env: dict[str, str] = Field(default_factory=dict)
    user: User = None
    environment_mode: Literal["shared", "separate"] | None = None
    environment: EnvironmentTable | None = None
    collect: tuple[CollectHook, ...] = ()

    @property
    def mode(self) -> str | None:
        if self.environment:
            return self.environment_mode or "separate"
        return self.environment_mode


class ArtifactTable(StoredModel):
    source: str
    destination: str | None = None
    exclude: tuple[str, ...] = ()
    service: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_a_path(cls, given: Any) -> Any:
        return {"source": given} if isinstance(given, str) else given


class StepTable(StoredModel):
    name: Annotated[str, AfterValidator(_a_folders_name)]
    agent: AgentTable = Field(default_factory=AgentTable)
    verifier: VerifierTable = Field(default_factory=VerifierTable)
    min_reward: float | dict[str, float] | None = None
    healthcheck: Healthcheck | None = None
    artifacts: tuple[ArtifactTable, ...] = ()


class TaskConfig(StoredModel):
    task: Package = Field(default_factory=Package)
    metadata: dict[str, Any] = Field(default_factory=dict)
    agent: AgentTable = Field(default_factory=AgentTable)
    verifier: VerifierTable = Field(default_factory=VerifierTable)
    environment: EnvironmentTable = Field(default_factory=EnvironmentTable)
    solution: SolutionTable = Field(default_factory=SolutionTable)
    steps: tuple[StepTable, ...] = ()
    multi_step_reward_strategy: Literal["mean", "final"] = "mean"
    artifacts: tuple[ArtifactTable, ...] = ()
