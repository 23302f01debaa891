"""Names a process, so that another one can tell later whether it has died.

What a dead owner left is destroyed, so any doubt counts as life. No clock is consulted: one that
is set, or a laptop that sleeps, must not make a process look like another.
"""

import os
import re
import socket
from contextlib import suppress
from pathlib import Path
from typing import Literal

from evalyard.runtime.digest import digest
from evalyard.runtime.root import evalyard_home

Liveness = Literal["live", "dead", "other host"]
_UNKNOWN = "unknown"
_OWNER = re.compile(r"(\w+)-(\w+)-([1-9]\d*)-(\d*)")


def owner() -> str:
    """This process, as text that is fit for a label or a file's name."""
    with suppress(OSError):
        _boots().mkdir(parents=True, exist_ok=True)
        (_boots() / _boot()).touch()
    return f"{_host()}-{_boot()}-{os.getpid()}-{_stat(os.getpid())[1]}"


def liveness(owner: str) -> Liveness:
    """`other host` stands for any process that cannot be looked at from here."""
    parts = _OWNER.fullmatch(owner)
    if parts is None or parts[1] != _host():
        return "other host"
    _, boot, pid, started = parts.groups()
    if boot != _boot():
        if _UNKNOWN in (boot, _boot()):
            return "other host"
        # Machines made from one image share a name, so only a boot that was seen here is over.
        return "dead" if os.path.exists(_boots() / boot) else "other host"
    try:
        with suppress(PermissionError):
            os.kill(int(pid), 0)
    except ProcessLookupError:
        return "dead"
    state, start = _stat(int(pid))
    number_reused = started and start and start != started
    return "dead" if state == "Z" or number_reused else "live"


def _stat(pid: int) -> tuple[str, str]:
    """The process's state, and its start in ticks since boot. Both are empty if they are hidden."""
    with suppress(OSError):
        # A /proc that was mounted for another namespace has other processes under these numbers.
        if os.readlink("/proc/self") == str(os.getpid()):
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
            return fields[0], fields[19]
    return "", ""


def _host() -> str:
    """Containers can share a host name, but then cannot see each other's processes."""
    name = socket.gethostname()
    with suppress(OSError):
        name += os.readlink("/proc/self/ns/pid")
    return digest(name)


def _boot() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().replace("-", "")[:12]
    return _UNKNOWN


def _boots() -> Path:
    return evalyard_home() / "boots"
