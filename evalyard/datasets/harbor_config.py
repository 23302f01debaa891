"""A Harbor task's `task.toml`. As in Harbor, keys that are not known are ignored."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from evalyard.model.base import StoredModel

NetworkMode = Literal["public", "no-network", "allowlist"]
User = Annotated[
    str | None, BeforeValidator(lambda user: "root" if user in (0, "0") else str(user))
]
_MEGABYTES = {"G": 1024, "M": 1, "K": 1 / 1024}


def _megabytes(size: Any) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)([GMK])", str(size).strip().upper())
    if not found:
        raise ValueError('Give a size such as "2G" or "512M"')
    return int(float(found[1]) * _MEGABYTES[found[2]])


class Package(StoredModel):
    description: str = ""
    keywords: tuple[str, ...] = ()


class AgentTable(StoredModel):
    timeout_sec: PositiveFloat = 3600
    """Harbor's default is no limit, but every attempt here has one."""
    user: User = None
    network_mode: NetworkMode | None = None


class VerifierTable(StoredModel):
    timeout_sec: PositiveFloat = 600
    env: dict[str, str] = Field(default_factory=dict)
    user: User = None
    network_mode: NetworkMode | None = None
    environment_mode: Literal["shared", "separate"] = "shared"
    environment: Any = None
    collect: Any = None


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


class EnvironmentTable(StoredModel):
    build_timeout_sec: PositiveFloat = 600
    docker_image: str | None = None
    os: str = "linux"
    cpus: PositiveFloat | None = None
    memory_mb: PositiveInt | None = None
    memory: Annotated[int | None, BeforeValidator(_megabytes)] = None
    workdir: str | None = None
    env: dict[str, str] = Field(default_factory=dict)
    healthcheck: Healthcheck | None = None
    network_mode: NetworkMode | None = None
    allow_internet: bool = True
    gpus: Any = None
    tpu: Any = None
    mcp_servers: Any = None
    skills_dir: Any = None

    @property
    def network(self) -> NetworkMode:
        return self.network_mode or ("public" if self.allow_internet else "no-network")


class TaskConfig(StoredModel):
    task: Package = Field(default_factory=Package)
    metadata: dict[str, Any] = Field(default_factory=dict)
    agent: AgentTable = Field(default_factory=AgentTable)
    verifier: VerifierTable = Field(default_factory=VerifierTable)
    environment: EnvironmentTable = Field(default_factory=EnvironmentTable)
    solution: SolutionTable = Field(default_factory=SolutionTable)
    steps: Any = None

    def unsupported(self) -> Iterator[str]:
        """Names each setting that would change the result and that Evalyard cannot honour."""
        environment, verifier = self.environment, self.verifier
        modes = {environment.network, self.agent.network_mode, verifier.network_mode} - {None}
        asked = {
            "several steps ([[steps]])": self.steps,
            "GPUs (environment.gpus)": environment.gpus,
            "a TPU (environment.tpu)": environment.tpu,
            f"{environment.os} (environment.os)": environment.os.lower() != "linux",
            "MCP servers (environment.mcp_servers)": environment.mcp_servers,
            "skills (environment.skills_dir)": environment.skills_dir,
            "a network allowlist (network_mode)": "allowlist" in modes,
            "a network that changes between phases (network_mode)": len(modes) > 1,
            "a separate verifier (verifier.environment)": verifier.environment is not None
            or verifier.environment_mode == "separate",
            "collect hooks (verifier.collect)": verifier.collect,
        }
        return (name for name, value in asked.items() if value)
