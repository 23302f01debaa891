"""One attempt's own copy of the services in a Compose file."""

import asyncio
import posixpath
import tempfile
from collections.abc import Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

from evalyard.model.errors import SandboxError, UsageError
from evalyard.runtime.digest import digest
from evalyard.sandboxes.backends.compose_file import MAIN, ComposeFile, compose_program, dump
from evalyard.sandboxes.backends.compose_rules import DROPPED, is_inside
from evalyard.sandboxes.backends.docker_engine import call
from evalyard.sandboxes.backends.docker_images import Recipe, archive, files_in, folder_state
from evalyard.sandboxes.backends.docker_machine import SERVICE_LABEL
from evalyard.sandboxes.backends.docker_plugins import engine_variables, run_plugin

_SECONDS_TO_START = 600
_LIMITS = {"cpus": "cpus", "memory": "mem_limit", "pids": "pids_limit"}
# The bridge gets no address, so not even this host can be reached through it.
_CLOSED = {"internal": True, "driver_opts": {"com.docker.network.bridge.inhibit_ipv4": "true"}}


def recipes(file: ComposeFile, platform: str | None) -> dict[str, Recipe]:
    """How to build the image of each service that has a `build`."""
    found = {}
    for name, service in file.model["services"].items():
        if not (build := service.get("build")):
            continue
        args = {key: value for key, value in build.get("args", {}).items() if value is not None}
        context = Path(build["context"])
        settings = {"context": context, "args": args, "target": build.get("target")}
        settings["platform"] = service.get("platform", platform)
        if text := build.get("dockerfile_inline"):
            found[name] = Recipe(title=f"the image of {name}", text=text, **settings)
        else:
            found[name] = Recipe.read(context / build.get("dockerfile", "Dockerfile"), **settings)
    return found


def state(file: ComposeFile) -> str:
    """It changes with the file's settings, and with the files that containers get copies of."""
    model = file.model
    mounts = [it for service in model["services"].values() for it in service.get("volumes", ())]
    paths = [mount["source"] for mount in mounts if mount["type"] == "bind"]
    paths += [
        it.get("file") for kind in ("configs", "secrets") for it in model.get(kind, {}).values()
    ]
    parts = [dump(model).replace(str(file.root), "")]
    for path in map(Path, filter(None, paths)):
        if is_inside(path, file.root):
            parts += folder_state(path, files_in(path) if path.is_dir() else [""])
    return digest(*parts)


class _Copy(NamedTuple):
    """A file that is written into a service's container before it starts."""

    service: str
    target: str
    content: bytes
    mode: int


class ComposeProject:
    """The services under a name of their own, with nothing shared with the host or another attempt.

    `model` may be changed until `start`. A bind mount from the file's own folder becomes a copy.
    """

    def __init__(self, file: ComposeFile, name: str, labels: Mapping[str, str]) -> None:
        self.model: dict[str, Any] = deepcopy(file.model) | {"name": name}
        self.services: dict[str, dict[str, Any]] = self.model["services"]
        self._file = file
        self._name = name
        self._labels = dict(labels)
        self._folders: dict[str, Path] = {}
        """The folder that each volume is filled from."""
        self._copies: list[_Copy] = []
        for key, service in self.services.items():
            self._make_private(key, service)
            service["volumes"] = list(self._mounts(key, service))
            self._copies += self._configs_and_secrets(key, service)
        self.services[MAIN]["container_name"] = name
        for kind in ("configs", "secrets"):
            self.model.pop(kind, None)

    def host_names(self) -> list[str]:
        """What the services are called on their networks."""
        names = list(self.services)
        for service in self.services.values():
            names += filter(None, [service.get("hostname")])
            for settings in service.get("networks", {}).values():
                names += (settings or {}).get("aliases", ())
        return names

    def connect(self, outside: str) -> str:
        """Gives the services the reach of this network of the engine's, which may be `none`.

        Returns the network over which the sandbox reaches the host.
        """
        main, networks = self.services[MAIN], self.model.setdefault("networks", {})
        own = list(main.get("networks", ()))
        if (
            len(self.services) == 1
            and own == ["default"]
            and not networks["default"].get("internal")
        ):
            # Alone, it needs no network of its own, and an engine has only a few dozen to give.
            del main["networks"], self.model["networks"]
            main["network_mode"] = outside
            return outside
        if outside == "none":
            for network in networks.values():
                if not network.get("external"):
                    network |= _CLOSED
            for service in self.services.values():
                if "networks" in service:
                    # Before Docker 26, other names are looked up by the host even so.
                    service.setdefault("dns", ["127.0.0.1"])
        elif own and outside not in ("bridge", "host"):
            networks["evalyard-outside"] = {"name": outside, "external": True}
            main["networks"]["evalyard-outside"] = None
            return outside
        reaching = (f"{self._name}_{key}" for key in own if not networks[key].get("internal"))
        return next(reaching, "none")

    async def start(self, withdrawn: asyncio.Event) -> None:
        """Returns once every service is running, and healthy if it has a health check."""
        for kind in ("networks", "volumes"):
            for key, resource in self.model.get(kind, {}).items():
                if not resource.get("external"):
                    resource |= {"name": f"{self._name}_{key}", "labels": self._labels}
        try:
            # All is created first, so that nothing can appear after a cleanup has looked for it.
            await self._compose("create")
            await call(self._fill)
            await self._up(withdrawn)
        except SandboxError as error:
            problem = str(error).rpartition("\n")[2].strip()
            logs = await call(self._logs)
            raise SandboxError(f"The Compose services did not start: {problem}{logs}") from None

    def _make_private(self, key: str, service: dict[str, Any]) -> None:
        if alias := service.get("container_name"):
            for name, settings in service.get("networks", {}).items():
                settings = service["networks"][name] = settings or {}
                settings["aliases"] = [*settings.get("aliases", ()), alias]
        for setting in (*DROPPED, "build"):
            service.pop(setting, None)
        service |= {"labels": self._labels, "pull_policy": "never"}
        # Compose would fill a variable that has no value from its own.
        environment = service.get("environment", {})
        service["environment"] = {k: v for k, v in environment.items() if v is not None}
        deploy = service.pop("deploy", {})
        for limit, value in deploy.get("resources", {}).get("limits", {}).items():
            service.setdefault(_LIMITS[limit], value)
        if devices := deploy.get("resources", {}).get("reservations", {}).get("devices"):
            service["deploy"] = {"resources": {"reservations": {"devices": devices}}}
        if "replicas" in deploy and key != MAIN:
            service["scale"] = deploy["replicas"]
        if service.get("network_mode") == "bridge":
            del service["network_mode"]
            service["networks"] = {"default": None}
            self.model.setdefault("networks", {}).setdefault("default", {})

    def _mounts(self, key: str, service: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        for mount in service.get("volumes", ()):
            if mount["type"] != "bind" or not is_inside(mount["source"], self._file.root):
                yield mount
                continue
            source = Path(mount["source"]).resolve()
            if source.is_file():
                mode = source.stat().st_mode & 0o777
                self._copies.append(_Copy(key, mount["target"], source.read_bytes(), mode))
                continue
            volume = f"copy-{digest(str(source))}"
            self.model.setdefault("volumes", {})[volume] = {}
            if source.is_dir():
                self._folders[volume] = source
            yield {
                "type": "volume",
                "source": volume,
                "target": mount["target"],
                "read_only": mount.get("read_only", False),
                "volume": {"nocopy": True},
            }

    def _configs_and_secrets(self, key: str, service: dict[str, Any]) -> Iterator[_Copy]:
        for kind, folder in (("configs", "/"), ("secrets", "/run/secrets")):
            for use in service.pop(kind, ()):
                source = self.model[kind][use["source"]]
                if "file" not in source:
                    text = source.get("content") or self._file.values.get(source.get("environment"))
                    content = (text or "").encode()
                elif Path(source["file"]).is_file():
                    content = Path(source["file"]).read_bytes()
                else:
                    raise UsageError(f"{self._file.path}: there is no file {source['file']}.")
                target = posixpath.join(folder, use.get("target", use["source"]))
                yield _Copy(key, target, content, 0o444)

    async def _up(self, withdrawn: asyncio.Event) -> None:
        wait = ("--wait", f"--wait-timeout={_SECONDS_TO_START}")
        starting = asyncio.create_task(self._compose("up", "--no-recreate", *wait))
        giving_up = asyncio.create_task(withdrawn.wait())
        try:
            await asyncio.wait([starting, giving_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            giving_up.cancel()
            starting.cancel()
            await asyncio.wait([starting])
        if starting.cancelled():
            raise SandboxError("the attempt was stopped")
        starting.result()

    async def _compose(self, *args: str) -> None:
        argv = [compose_program(), "--ansi=never", "--env-file=/dev/null", "--file=-", *args]
        with tempfile.TemporaryFile() as file:
            file.write(dump(self.model).encode())
            file.seek(0)
            await run_plugin(argv, file, await engine_variables())

    def _fill(self, api: Any) -> None:
        for volume, folder in self._folders.items():
            # The engine writes to no read-only mount, so it goes through a container never started.
            carrier = api.create_container(
                self.services[MAIN]["image"],
                ["true"],
                labels=self._labels,
                host_config=api.create_host_config(
                    binds=[f"{self._name}_{volume}:/evalyard-copy:nocopy"], network_mode="none"
                ),
            )
            with archive(folder, files_in(folder), {}) as files:
                api.put_archive(carrier, "/evalyard-copy", files)
            api.remove_container(carrier, v=True)
        for container in self._containers(api):
            for copy in self._copies:
                if copy.service == container["Labels"].get(SERVICE_LABEL):
                    with archive(Path(), (), {copy.target[1:]: copy.content}, copy.mode) as file:
                        api.put_archive(container["Id"], "/", file)

    def _logs(self, api: Any) -> str:
        """The last lines of each service that has stopped or is not healthy."""
        text = ""
        for container in self._containers(api):
            if container["State"] != "running" or "unhealthy" in container["Status"]:
                lines = api.logs(container["Id"], tail=10).decode(errors="replace").strip()
                if lines:
                    text += f"\n{container['Labels'].get(SERVICE_LABEL)} printed:\n{lines[-1000:]}"
        return text

    def _containers(self, api: Any) -> Any:
        filters = {"label": f"evalyard.id={self._labels['evalyard.id']}"}
        return api.containers(all=True, filters=filters)
