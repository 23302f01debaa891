"""Finding and ending the processes in a machine."""

import os
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

from evalyard.model.errors import AuthoringError, SandboxError
from evalyard.sandboxes.protocol import Machine
from evalyard.sandboxes.tools import run_tool

TAG = "EVALYARD_COMMAND"
"""The variable that marks a command and what it starts."""

# Each `stat` comes before any text that a process could choose, so none can be disguised.
_LIST = """cd /proc || exit; read -r boot <sys/kernel/random/boot_id
echo $$ "$(readlink self/ns/pid)" "$boot"
head -c 131072 [0-9]*/stat [0-9]*/cmdline [0-9]*/environ 2>/dev/null; :"""
_HEADER = re.compile(rb"\n==> (\d+/\w+) <==\n")
_SIGINT_BIT = 2
_FIRST_NAMESPACE = "pid:[4026531836]"
_NOT_ITS_OWN = (
    "This sandbox's processes cannot be told from the host's, so none can be ended. Its backend "
    "must run it in a VM or a pid namespace of its own, and say so with Layout(own_processes=True)."
)
_TAGGED = re.compile(rb"(?:^|\0)" + TAG.encode() + rb"=(\w+)")


class Running(NamedTuple):
    pid: int
    parent: int
    """0 for one that the backend itself started."""
    group: int
    started: float
    command: str
    tag: str | None
    ignores_interrupt: bool = False
    """As does what a script starts with `&`."""


@runtime_checkable
class SharingHost(Protocol):
    """A machine whose processes are among the host's, so that it must pick out its own."""

    def processes(self) -> list[Running]: ...


async def running(machine: Machine, *, root: bool) -> list[Running]:
    """What runs in the machine. Tags can be read only for the asking user's processes."""
    if isinstance(machine, SharingHost):
        return machine.processes()
    if not machine.layout.own_processes:
        raise AuthoringError(_NOT_ITS_OWN)
    heading, *parts = _HEADER.split(await run_tool(machine, _LIST, root=root))
    asker, namespace, boot = heading.decode().rstrip("\n").split(" ")
    if _shows_this_host(namespace, boot):
        raise AuthoringError(_NOT_ITS_OWN)
    files = dict(reversed(list(zip(parts[::2], parts[1::2], strict=True))))
    found = {}
    for name, stat in files.items():
        pid, _, kind = name.partition(b"/")
        fields = stat.rpartition(b") ")[2].split()
        if kind == b"stat" and len(fields) > 30 and fields[0] != b"Z":
            command = os.fsdecode(files.get(pid + b"/cmdline", b"")).replace("\0", " ").strip()
            tag = _TAGGED.search(files.get(pid + b"/environ", b""))
            numbers = int(pid), int(fields[1]), int(fields[2]), int(fields[19])
            ignores = bool(int(fields[30]) & _SIGINT_BIT)
            found[int(pid)] = Running(*numbers, command, tag[1].decode() if tag else None, ignores)
    return _without_asker(found, int(asker))


def _shows_this_host(namespace: str, boot: str) -> bool:
    """Checks what the machine declared. What it cannot tell counts against it."""
    if not namespace:
        return True
    if not os.path.exists("/proc/self/ns/pid"):
        return False
    own_boot = Path("/proc/sys/kernel/random/boot_id")
    other_kernel = boot and own_boot.exists() and boot != own_boot.read_text().strip()
    return not other_kernel and namespace in (os.readlink("/proc/self/ns/pid"), _FIRST_NAMESPACE)


def _without_asker(found: dict[int, Running], pid: int) -> list[Running]:
    """Leaves out the listing itself, and the chain of programs that started it."""
    for process in with_descendants([found[pid]], found.values())[1:]:
        del found[process.pid]
    while pid in found:
        pid = found.pop(pid).parent
    return list(found.values())


def with_descendants(roots: Iterable[Running], everything: Iterable[Running]) -> list[Running]:
    children: dict[int, list[Running]] = {}
    for process in everything:
        children.setdefault(process.parent, []).append(process)
    found = list(roots)
    for process in found:
        found.extend(children.pop(process.pid, ()))
    return list(dict.fromkeys(found))


async def of_command(machine: Machine, tag: str, root: bool) -> list[Running]:
    """A command's processes, also those that left its group or emptied their variables."""
    everything = await running(machine, root=root)
    tagged = {one.pid for one in everything if one.tag == tag}
    roots = (one for one in everything if one.pid in tagged or one.group in tagged)
    return with_descendants(roots, everything)


def in_foreground(starter: Running, everything: Sequence[Running]) -> list[Running]:
    """The program that `starter` runs and what it waits for, but nothing that it detached."""
    programs = [one for one in everything if one.parent == starter.pid]
    attached = (
        one for one in everything if one.group == starter.group and not one.ignores_interrupt
    )
    return with_descendants(programs, attached)


async def send_signal(machine: Machine, name: str, chosen: Sequence[Running], root: bool) -> None:
    pids = (str(process.pid) for process in chosen)
    await run_tool(machine, f'kill -s {name} "$@" 2>/dev/null; :', *pids, root=root)


async def end(
    machine: Machine, find: Callable[[], Awaitable[Sequence[Running]]], *, root: bool
) -> None:
    """Kills the processes that are found, and those that they start meanwhile."""
    for _ in range(50):
        if not (chosen := await find()):
            return
        await send_signal(machine, "KILL", chosen, root)
    raise SandboxError(f"A process in the sandbox could not be ended: {chosen[0].command[:200]}")
