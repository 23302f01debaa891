"""What a Compose file may ask for without the user's consent.

Only what is known to stay inside the containers is listed, so a setting that is new to Compose, or
unknown here, needs consent too.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

DROPPED = frozenset(
    {"ports", "container_name", "labels", "annotations", "logging", "pull_policy", "develop"}
    | {"attach", "profiles"}
)
"""Settings of a service that would clash between attempts, or that mean nothing in one."""

_TOP_LEVEL = {"version", "name", "services", "networks", "volumes", "configs", "secrets"}
_SAFE = DROPPED | (
    {"image", "platform", "command", "entrypoint", "environment", "user", "group_add", "init"}
    | {"working_dir", "tty", "stdin_open", "read_only", "tmpfs", "cap_drop", "healthcheck"}
    | {"depends_on", "links", "restart", "scale", "stop_signal", "stop_grace_period"}
    | {"expose", "networks", "hostname", "domainname", "extra_hosts", "dns", "dns_opt"}
    | {"dns_search", "cpus", "cpu_shares", "cpu_quota", "cpu_period", "mem_limit", "shm_size"}
    | {"mem_reservation", "mem_swappiness", "memswap_limit", "pids_limit", "ulimits"}
    # The engine takes only the sysctls that belong to a container's own namespaces.
    | {"sysctls", "configs", "secrets"}
    # These are safe in part, and are looked into below.
    | {"build", "deploy", "volumes", "env_file", "extends"}
)
_DEFAULT_CAPABILITIES = {
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_RAW"),
    *("NET_BIND_SERVICE", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
}
_SAFE_VALUES: dict[str, Callable[[Any], bool]] = {
    "privileged": lambda value: value is False,
    "network_mode": lambda mode: mode in ("none", "bridge") or mode.startswith("service:"),
    "ipc": lambda mode: mode in ("private", "shareable") or mode.startswith("service:"),
    "pid": lambda mode: mode.startswith("service:"),
    "volumes_from": lambda sources: not any(it.startswith("container:") for it in sources),
    "security_opt": lambda options: all(it.startswith("no-new-privileges") for it in options),
    "cap_add": lambda names: (
        {it.upper().removeprefix("CAP_") for it in names} <= _DEFAULT_CAPABILITIES
    ),
}
_BUILD = {"context", "dockerfile", "dockerfile_inline", "args", "target", "network"}
_BUILD_IGNORED = {"labels", "tags", "cache_from", "cache_to", "no_cache", "pull", "platforms"}


class Request(NamedTuple):
    """Something that needs consent. `setting` is the name by which the user gives that."""

    setting: str
    what: str


def is_inside(path: str | Path, root: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root))


def unknown_settings(written: Mapping[Any, Any]) -> Iterator[Request]:
    """By their names alone, so that it can be asked of a file that Compose has not yet read."""
    for key in _keys(written) - _TOP_LEVEL:
        yield Request(key, key)
    for name, service in services_of(written).items():
        for key in _keys(service) - _SAFE - _SAFE_VALUES.keys():
            yield Request(key, f"{key} in {name}")


def services_of(written: Mapping[Any, Any]) -> dict[str, dict[Any, Any]]:
    """What has another shape is left for Compose to complain of."""
    services = written.get("services")
    if not isinstance(services, dict):
        return {}
    return {str(name): it for name, it in services.items() if isinstance(it, dict)}


def requests(model: Mapping[str, Any], root: Path) -> Iterator[Request]:
    """All that a file asks for, once Compose has merged it and put it in its long form."""
    yield from unknown_settings(model)
    for name, service in services_of(model).items():
        for setting, what in _of_service(service, root):
            yield Request(setting, f"{what} in {name}")
    for name, network in model.get("networks", {}).items():
        for key in _keys(network, given=True) - {"name", "internal", "labels", "attachable"}:
            if (key, network[key]) != ("driver", "bridge"):
                yield Request(f"networks.{key}", f"{key} in the network {name}")
    for name, volume in model.get("volumes", {}).items():
        for key in _keys(volume, given=True) - {"name", "labels"}:
            if (key, volume[key]) != ("driver", "local"):
                yield Request(f"volumes.{key}", f"{key} in the volume {name}")
    for kind in ("configs", "secrets"):
        for name, source in model.get(kind, {}).items():
            if "file" in source and not is_inside(source["file"], root):
                yield Request(kind, f"the host's {source['file']} as {name}")


def _of_service(service: Mapping[str, Any], root: Path) -> Iterator[Request]:
    for key, is_safe in _SAFE_VALUES.items():
        if key in service and not is_safe(service[key]):
            yield Request(key, f"{key}: {service[key]}")
    for mount in service.get("volumes", ()):
        copied = mount["type"] == "bind" and is_inside(mount["source"], root)
        if not copied and mount["type"] not in ("volume", "tmpfs"):
            yield Request("volumes", f"a mount of the host's {mount.get('source')}")
    if service.get("deploy", {}).get("resources", {}).get("reservations", {}).get("devices"):
        yield Request("devices", "a GPU or another device")
    if build := service.get("build"):
        for key in _keys(build) - _BUILD - _BUILD_IGNORED:
            yield Request(f"build.{key}", f"build.{key}, which Evalyard would leave out,")
        for path in (build["context"], Path(build["context"], build.get("dockerfile", ""))):
            if not is_inside(path, root):
                yield Request("build.context", f"a build from {path}")


def _keys(table: Mapping[Any, Any] | None, given: bool = False) -> set[str]:
    """Extensions, named `x-...`, mean nothing to Compose. `given` leaves out what is empty."""
    keys = {str(key) for key, value in (table or {}).items() if value or not given}
    return {key for key in keys if not key.startswith("x-")}
