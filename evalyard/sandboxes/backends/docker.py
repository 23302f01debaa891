"""Sandboxes in Docker containers."""

import posixpath
import re
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import cached_property
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, PositiveFloat, StrictBool, StrictStr

from evalyard.model.checking import build
from evalyard.model.errors import SandboxError, UsageError
from evalyard.runtime.digest import digest
from evalyard.runtime.root import project_root
from evalyard.sandboxes.backends.docker_engine import call, look_up
from evalyard.sandboxes.backends.docker_images import Recipe, pull
from evalyard.sandboxes.backends.docker_machine import ROOT, DockerMachine
from evalyard.sandboxes.backends.options import Options
from evalyard.sandboxes.lifecycle.cleanup import new_labels
from evalyard.sandboxes.protocol import Layout, Machine, Notice, Order

PROCESS_LIMIT = 2048
_LEAST_MEMORY = 6 * 2**20
# As the first process it cannot be killed from inside, and while it waits it reaps orphans.
_IDLE = ["/bin/sh", "-c", "while :; do (read -r _) || sleep 1; done"]


def docker_sandbox(
    image: str | None = None,
    dockerfile: str | Path | None = None,
    network: bool | str = True,
    *,
    cpus: float | None = None,
    memory: str | int = "4g",
    user: str | None = None,
    env: Mapping[str, str] | None = None,
    prepare: str | Sequence[str] = (),
    workdir: str | None = None,
    image_defaults: bool = False,
    build_timeout: float = 1800,
) -> "DockerBackend":
    """A container for each attempt, from an image, a Dockerfile, or the default image.

    `prepare` lists bash scripts that root runs once, into a saved image. With `image_defaults`,
    the user, the working directory and the entrypoint are what `docker run` would use.
    """
    fields = {**locals(), "env": env or {}}
    if image and dockerfile:
        raise UsageError("docker_sandbox: give image= or dockerfile=, not both.")
    fields["network"] = False if network == "none" else network
    fields["prepare"] = [prepare] if isinstance(prepare, str) else prepare
    return build(DockerBackend, "docker_sandbox", fields)


def _in_bytes(memory: object) -> int:
    """As for Docker, every unit is a power of 1,024."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmg]?)i?b?", str(memory).lower())
    size = float(found[1]) * 1024 ** ["", "k", "m", "g"].index(found[2]) if found else 0
    if size < _LEAST_MEMORY:
        raise ValueError("Give a size of at least 6 MB with its unit, such as '512m' or '4g'")
    return round(size)


def _absolute(path: str) -> str:
    if not posixpath.isabs(path):
        raise ValueError("Give an absolute path")
    return posixpath.normpath(path)


class DockerBackend(Options):
    name: ClassVar[str] = "docker"
    default_limit: ClassVar[int] = 10
    image: StrictStr | None
    dockerfile: Path | None
    network: StrictBool | StrictStr
    cpus: PositiveFloat | None
    memory: Annotated[int, BeforeValidator(_in_bytes)]
    user: StrictStr | None
    prepare: tuple[StrictStr, ...]
    workdir: Annotated[StrictStr, AfterValidator(_absolute)] | None
    image_defaults: StrictBool
    build_timeout: PositiveFloat

    @cached_property
    def _recipe(self) -> Recipe:
        return Recipe(self.dockerfile and project_root() / self.dockerfile)

    @property
    def _base(self) -> str:
        return self.image or self._recipe.tag

    def describe(self) -> str:
        return f"{super().describe()} {self._base}"

    async def check(self, notice: Notice) -> None:
        try:
            await call(lambda api: api.ping())
        except SandboxError as error:
            raise UsageError(
                "The Docker engine cannot be reached. Start it, point DOCKER_HOST at it, "
                f"or use local_sandbox().\n{error}"
            ) from None
        if self.network and (await self._network())[0] == "none":
            if self.network is not True:
                raise UsageError(f"docker_sandbox: Docker has no network named {self.network!r}.")
            notice(
                "This Docker engine has no default bridge, so sandboxes have no network. "
                'To share this host\'s, use docker_sandbox(network="host").'
            )
        if await look_up(lambda api: api.inspect_image(self._base)):
            return
        if self.image:
            await pull(self.image, notice)
        else:
            network, _ = await self._network(downloading=True)
            await self._recipe.build(network, self.build_timeout, notice)

    @asynccontextmanager
    async def open(self, order: Order) -> AsyncIterator[DockerMachine]:
        declared = (await call(lambda api: api.inspect_image(self._base)))["Config"] or {}
        network, otlp_host = await self._network(downloading=bool(order.saving))
        user, workdir = self._user_and_workdir(declared)
        layout = Layout(
            workdir=workdir,
            home="/home/sandbox",
            own_processes=True,
            starts_idle=not self.image_defaults,
            otlp_host=otlp_host,
            nearby=True,
        )
        # It is named in advance, so that it can be removed even if the reply to `create` is lost.
        name = f"evalyard-{order.labels['evalyard.id']}"
        machine = DockerMachine(name, user, layout, root_owns_log=not self.image_defaults)
        try:
            await call(lambda api: self._start(api, machine, user, network, order))
            await machine.set_up(claim_workdir=not self.image_defaults)
            yield machine
        finally:
            machine.close()
            if not machine.kept:
                await self.destroy(machine.id)

    async def find(self, labels: Mapping[str, str]) -> dict[str, dict[str, str]]:
        filters = {"label": [f"{name}={value}" for name, value in labels.items()]}
        found = await call(lambda api: api.containers(all=True, filters=filters))
        return {one["Names"][0].lstrip("/"): one["Labels"] for one in found if one["Names"]}

    async def destroy(self, id: str) -> None:
        try:
            await look_up(lambda api: api.remove_container(id, force=True, v=True))
        except SandboxError as error:
            if "already in progress" not in str(error):
                raise

    async def find_image(self, key: str) -> str | None:
        tag = await self._prepared_tag(key)
        return tag if await look_up(lambda api: api.inspect_image(tag)) else None

    async def save_image(self, machine: Machine, key: str) -> str:
        tag = await self._prepared_tag(key)
        # Or a container that the user starts from it would pass for a dead run's.
        config = {"Labels": dict.fromkeys(new_labels(""), "")}
        await call(lambda api: api.commit(machine.id, *tag.split(":"), conf=config))
        return tag

    async def _prepared_tag(self, key: str) -> str:
        base = await call(lambda api: api.inspect_image(self._base))
        return f"evalyard-prepared:{digest(key, base['Id'])}"

    def _user_and_workdir(self, declared: Mapping[str, Any]) -> tuple[str, str]:
        user, workdir = (ROOT, "/") if self.image_defaults else ("1000:1000", "/workspace")
        user = self.user or declared.get("User") or user
        workdir = self.workdir or (declared.get("WorkingDir") or "").rstrip("/") or workdir
        return ROOT if user in ("root", "0") else user, workdir

    async def _network(self, downloading: bool = False) -> tuple[str, str | None]:
        """The network to join, and the address of this host on it."""
        name = self.network if isinstance(self.network, str) else "bridge"
        wanted = self.network or downloading
        found = await look_up(lambda api: api.inspect_network(name)) if wanted else None
        if not found:
            return "host" if downloading else "none", None
        if name == "host":
            return name, "127.0.0.1"
        if sys.platform != "linux":
            return name, "host.docker.internal"
        # Until an engine has been restarted once, its default bridge names no gateway.
        gateways = (
            subnet.get("Gateway") or str(ip_network(subnet["Subnet"], strict=False)[1])
            for subnet in found["IPAM"]["Config"] or ()
        )
        return name, next(gateways, None)

    def _start(self, api: Any, machine: Machine, user: str, network: str, order: Order) -> None:
        limits = api.create_host_config(
            network_mode=network,
            mem_limit=self.memory,
            memswap_limit=self.memory,
            pids_limit=PROCESS_LIMIT,
            cpu_period=100_000,
            cpu_quota=round(100_000 * (self.cpus or 0)),
            security_opt=[] if self.image_defaults else ["no-new-privileges"],
        )
        api.create_container(
            order.image or self._base,
            _IDLE,
            entrypoint=None if self.image_defaults else [""],
            name=machine.id,
            # With no-new-privileges, root's commands get only the rights that this process has.
            user=user if self.image_defaults else ROOT,
            working_dir=machine.layout.workdir,
            environment=self.env_for(order),
            labels=dict(order.labels),
            detach=True,
            stdin_open=True,
            use_config_proxy=False,
            host_config=limits,
        )
        api.start(machine.id)
