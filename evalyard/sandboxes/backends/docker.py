"""Sandboxes in Docker containers."""

import asyncio
import os
import posixpath
import re
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cached_property
from ipaddress import ip_network
from operator import methodcaller
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    InstanceOf,
    PositiveFloat,
    StrictBool,
    StrictStr,
)

from evalyard.model.checking import build
from evalyard.model.errors import SandboxError, UsageError
from evalyard.runtime.digest import digest
from evalyard.runtime.root import project_root
from evalyard.runtime.threads import in_thread
from evalyard.sandboxes.backends import compose
from evalyard.sandboxes.backends.compose import ComposeProject
from evalyard.sandboxes.backends.compose_file import MAIN, MAIN_IMAGE, ComposeFile
from evalyard.sandboxes.backends.docker_engine import call, engine_info, look_up
from evalyard.sandboxes.backends.docker_images import Recipe, image_name, provide
from evalyard.sandboxes.backends.docker_machine import ROOT, DockerMachine, as_docker_user
from evalyard.sandboxes.backends.options import Options
from evalyard.sandboxes.lifecycle.cleanup import new_labels
from evalyard.sandboxes.protocol import Layout, Machine, Notice, Order

PROCESS_LIMIT = 2048
_PREFIX = "evalyard-"
_ID_LABEL = "evalyard.id"
_SERVICE_MEMORY = 4 * 2**30
_LEAST_MEMORY = 6 * 2**20
# As the first process it cannot be killed from inside, and while it waits it reaps orphans.
_IDLE = ["/bin/sh", "-c", "while :; do (read -r _) || sleep 1; done"]


def docker_sandbox(
    image: str | None = None,
    dockerfile: str | Path | None = None,
    network: bool | str | None = None,
    *,
    compose: str | Path | None = None,
    allow_compose: Sequence[str] = (),
    allow_env: Sequence[str] = (),
    allow_hosts: Sequence[str] = (),
    cpus: float | None = None,
    memory: str | int = "4g",
    user: str | None = None,
    env: Mapping[str, str] | None = None,
    prepare: str | Sequence[str] = (),
    workdir: str | None = None,
    image_defaults: bool = False,
    platform: str | None = None,
    build_timeout: float = 1800,
    build_network: str | None = None,
) -> "DockerBackend":
    """A container for each attempt, from an image, a Dockerfile, or the default image.

    Args:
        image: An image, which is pulled if the engine lacks it.
        dockerfile: A path from the project root. Its folder is the build context.
        network: `True` for the default bridge, `False` for none, or a network's name.
        compose: A Compose file, whose services are started beside each sandbox. Its service
            `main`, if it has one, is the sandbox.
        allow_compose: Settings of that file which may reach the host, such as `"privileged"`.
        allow_env: The host's variables that the file may read.
        allow_hosts: The only hosts that the sandbox may reach.
        cpus: How many processors it may keep busy.
        memory: Its limit, such as `"512m"`.
        user: Who runs commands, in place of the image's user.
        env: Variables for every command.
        prepare: Bash scripts that root runs once, into a saved image.
        workdir: The working directory, in place of the image's.
        image_defaults: Takes the user, workdir, entrypoint and privileges that `docker run` would.
        platform: The image's platform, such as `"linux/amd64"`.
        build_timeout: Seconds that a build may take.
        build_network: The network of builds and of `prepare`, such as `"host"`.
    """
    fields = {**locals(), "env": env or {}}
    if image and dockerfile:
        raise UsageError("docker_sandbox: give image= or dockerfile=, not both.")
    fields["network"] = False if network == "none" else network
    fields["prepare"] = [prepare] if isinstance(prepare, str) else prepare
    del fields["allow_compose"], fields["allow_env"]
    if isinstance(allow_compose, str) or isinstance(allow_env, str):
        raise UsageError("docker_sandbox: allow_compose= and allow_env= each take a list of names.")
    if isinstance(compose, str | Path):
        path = Path(os.path.normpath(project_root() / compose))
        root = project_root() if path.is_relative_to(project_root()) else path.parent
        fields["compose"] = ComposeFile(
            path=path, root=root, allow=tuple(allow_compose), allow_env=tuple(allow_env)
        )
    elif compose is not None or allow_compose or allow_env:
        raise UsageError("docker_sandbox: give compose= the path of one Compose file.")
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
    compose: Annotated[InstanceOf[ComposeFile] | None, Field(repr=False)] = None
    cpus: PositiveFloat | None
    memory: Annotated[int, BeforeValidator(_in_bytes)]
    user: StrictStr | None
    prepare: tuple[StrictStr, ...] = ()
    workdir: Annotated[StrictStr, AfterValidator(_absolute)] | None
    image_defaults: StrictBool
    platform: Annotated[StrictStr | None, Field(pattern=r"^linux/\w+(/\w+)?$")]
    build_timeout: PositiveFloat
    build_network: StrictStr | None

    @cached_property
    def _images(self) -> dict[str, str | Recipe]:
        """Where each container's image comes from, by its service. The sandbox is `main`."""
        services = self.compose.model["services"] if self.compose else {}
        built = compose.recipes(self.compose, self.platform) if self.compose else {}
        named = services.get(MAIN, {}).get("image", MAIN_IMAGE)
        main: str | Recipe
        if MAIN in built:
            main = self.image or built[MAIN]
        elif named != MAIN_IMAGE:
            main = named
        elif self.dockerfile:
            main = Recipe.read(project_root() / self.dockerfile, platform=self.platform)
        else:
            main = self.image or Recipe.default(self.platform)
        # A build is never given the name that the file chose, which might be one of the user's.
        by_name = {services[key].get("image"): it for key, it in built.items()} | {MAIN_IMAGE: main}
        others = {
            key: built.get(key) or by_name.get(service["image"], service["image"])
            for key, service in services.items()
        }
        return others | {MAIN: by_name.get(main, main) if isinstance(main, str) else main}

    @property
    def _base(self) -> str:
        return image_name(self._images[MAIN])

    def describe(self) -> str:
        parts = [super().describe(), *map(image_name, self._images.values())]
        if self.compose:
            parts.append(f"compose={compose.state(self.compose)}")
        return " ".join(parts)

    async def check(self, notice: Notice) -> None:
        try:
            await call(lambda api: api.ping())
        except SandboxError as error:
            raise UsageError(
                "The Docker engine cannot be reached. Start it, point DOCKER_HOST at it, "
                f"or use local_sandbox().\n{error}"
            ) from None
        for name in (self.network, self.build_network):
            if isinstance(name, str) and await _existing(name) != name:
                raise UsageError(f"docker_sandbox: Docker has no network named {name!r}.")
        if self.network is True and await self._network() == "none":
            notice(
                "This Docker engine has no default bridge, so sandboxes have no network. "
                'To share this host\'s, use docker_sandbox(network="host").'
            )
        network = await self._network(downloading=True)
        for key, source in (await in_thread(lambda: self._images)).items():
            await provide(source, self._platform_of(key), network, self.build_timeout, notice)

    @asynccontextmanager
    async def open(self, order: Order) -> AsyncIterator[DockerMachine]:
        declared = (await call(lambda api: api.inspect_image(self._base)))["Config"] or {}
        main = self.compose.model["services"][MAIN] if self.compose else {}
        user, workdir = (ROOT, "/") if self.image_defaults else ("1000:1000", "/workspace")
        image_user = as_docker_user(main.get("user") or declared.get("User") or user)
        image_workdir = main.get("working_dir") or declared.get("WorkingDir") or ""
        starts_idle = not (self.image_defaults or main.get("command") or main.get("entrypoint"))
        # With no-new-privileges, root's commands get only the rights that this process has.
        first_user = ROOT if starts_idle else image_user
        layout = Layout(
            workdir=self.workdir or image_workdir.rstrip("/") or workdir,
            home="/home/sandbox",
            own_processes=True,
            starts_idle=starts_idle,
            nearby=True,
        )
        machine = DockerMachine(
            # It is named in advance, so that it can be removed even if a reply is lost.
            _PREFIX + order.labels[_ID_LABEL],
            layout,
            user=as_docker_user(self.user or image_user),
            image_user=image_user,
            first_user=first_user,
        )
        network = await self._network(downloading=bool(order.saving))
        try:
            if self.compose and not order.saving:
                project = ComposeProject(self.compose, machine.id, order.labels)
                self._set_up_services(project, layout, first_user, order)
                network = project.connect(network)
                await project.start(order.withdrawn)
            else:
                await call(lambda api: self._start(api, machine, first_user, network, order))
            machine.layout = replace(layout, otlp_host=await _host_address(network))
            await machine.set_up(claim_workdir=not self.image_defaults)
            yield machine
        finally:
            machine.close()
            if not machine.kept:
                await (self.destroy if self.compose else _remove_container)(machine.id)

    async def find(self, labels: Mapping[str, str]) -> dict[str, dict[str, str]]:
        """A sandbox is there as long as any container, network or volume of its own is."""
        found = await call(lambda api: _labelled(api, labels))
        every = (one["Labels"] for kind in found for one in kind)
        return {_PREFIX + its[_ID_LABEL]: its for its in every if its.get(_ID_LABEL)}

    async def destroy(self, id: str) -> None:
        labels = {_ID_LABEL: id.removeprefix(_PREFIX)}
        containers, networks, volumes = await call(lambda api: _labelled(api, labels))
        await asyncio.gather(*(_remove_container(one["Id"]) for one in containers))
        for network in networks:
            await look_up(methodcaller("remove_network", network["Id"]))
        for volume in volumes:
            await look_up(methodcaller("remove_volume", volume["Name"]))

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

    def _platform_of(self, service: str) -> str | None:
        settings = self.compose.model["services"][service] if self.compose else {}
        platform: str | None = settings.get("platform", self.platform)
        return platform

    async def _network(self, downloading: bool = False) -> str:
        """The network to join. It is the host's only if the user named that."""
        if downloading and self.build_network:
            return self.build_network
        if isinstance(self.network, str):
            return self.network
        return await _existing("bridge") if self.network or downloading else "none"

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
            user=user,
            working_dir=machine.layout.workdir,
            environment=self.env_for(order),
            labels=dict(order.labels),
            detach=True,
            stdin_open=True,
            use_config_proxy=False,
            host_config=limits,
            platform=self._platform_of(MAIN),
        )
        api.start(machine.id)

    def _set_up_services(
        self, project: ComposeProject, layout: Layout, user: str, order: Order
    ) -> None:
        """Makes `main` what `_start` would, and gives the limits that the file does not."""
        for key, service in project.services.items():
            service["image"] = image_name(self._images[key])
            memory = self.memory if key == MAIN else _SERVICE_MEMORY
            service.setdefault("memswap_limit", service.setdefault("mem_limit", memory))
            service.setdefault("pids_limit", PROCESS_LIMIT)
            if self.platform:
                service.setdefault("platform", self.platform)
        main = project.services[MAIN]
        main |= {"user": user, "working_dir": layout.workdir, "stdin_open": True}
        main["image"] = order.image or self._base
        main["environment"] |= self.env_for(order)
        if not self.network:
            # Requests for a side service must not go to the proxy that `allow_hosts` brings.
            direct = [*project.host_names(), main["environment"].get("NO_PROXY")]
            main["environment"]["NO_PROXY"] = ",".join(filter(None, direct))
        if self.cpus and "cpu_quota" not in main:
            main.setdefault("cpus", min(self.cpus, os.cpu_count() or self.cpus))
        main["command"] = main.get("command") or _IDLE
        if not self.image_defaults:
            main["entrypoint"] = main.get("entrypoint") or []
            main.setdefault("security_opt", ["no-new-privileges"])


async def _existing(network: str) -> str:
    return network if await look_up(lambda api: api.inspect_network(network)) else "none"


async def _host_address(network: str) -> str | None:
    """Where a container on this network reaches this host, if it does."""
    if network == "none":
        return None
    engine = await call(engine_info)
    # Its gateway and its "host" network both belong to a namespace of the engine's own.
    if "name=rootless" in (engine.get("SecurityOptions") or ()):
        return None
    if network == "host":
        return "127.0.0.1"
    if sys.platform != "linux" or engine.get("OperatingSystem") == "Docker Desktop":
        return "host.docker.internal"
    found = await look_up(lambda api: api.inspect_network(network))
    # Until an engine has been restarted once, its default bridge names no gateway.
    gateways = (
        subnet.get("Gateway") or str(ip_network(subnet["Subnet"], strict=False)[1])
        for subnet in (found and found["IPAM"]["Config"]) or ()
    )
    return next(gateways, None)


def _labelled(api: Any, labels: Mapping[str, str]) -> tuple[Any, Any, Any]:
    """The containers, networks and volumes that have these labels."""
    filters = {"label": [f"{name}={value}" for name, value in labels.items()]}
    return (
        api.containers(all=True, filters=filters),
        api.networks(filters=filters),
        api.volumes(filters=filters)["Volumes"] or [],
    )


async def _remove_container(id: str) -> None:
    try:
        await look_up(lambda api: api.remove_container(id, force=True, v=True))
    except SandboxError as error:
        if "already in progress" not in str(error):
            raise
        await look_up(lambda api: api.wait(id, condition="removed"))
