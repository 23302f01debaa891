"""Finding and ending the processes in a machine."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from evalyard.model.errors import SandboxError
from evalyard.sandboxes.protocol import Machine
from evalyard.sandboxes.tools import run_tool

TAG = "EVALYARD_COMMAND"
"""The variable that marks a command and what it starts."""

# Each `stat` comes before any text that a process could choose, so none can be disguised.
_LIST = """echo $$; cd /proc || exit
head -c 131072 [0-9]*/stat [0-9]*/cmdline [0-9]*/environ 2>/dev/null; :"""
_HEADER = re.compile(rb"\n==> (\d+/\w+) <==\n")
_TAGGED = re.compile(rb"(?:^|\0)" + TAG.encode() + rb"=(\w+)")


class Running(NamedTuple):
    pid: int
    parent: int
    """0 for one that the backend itself started."""
    group: int
    started: float
    command: str
    tag: str | None


Choice = Callable[[Sequence[Running]], Sequence[Running]]


@runtime_checkable
class SharingHost(Protocol):
    """A machine whose processes are among the host's, so that it must pick out its own."""

    def processes(self) -> list[Running]: ...


async def running(machine: Machine, *, root: bool) -> list[Running]:
    """What runs in the machine. Tags can be read only for the asking user's processes."""
    if isinstance(machine, SharingHost):
        return machine.processes()
    asker, *parts = _HEADER.split(await run_tool(machine, _LIST, root=root))
    files = dict(reversed(list(zip(parts[::2], parts[1::2], strict=True))))
    found = {}
    for name, stat in files.items():
        pid, _, kind = name.partition(b"/")
        fields = stat.rpartition(b") ")[2].split()
        if kind == b"stat" and len(fields) > 19 and fields[0] != b"Z":
            command = os.fsdecode(files.get(pid + b"/cmdline", b"")).replace("\0", " ").strip()
            tag = _TAGGED.search(files.get(pid + b"/environ", b""))
            numbers = int(pid), int(fields[1]), int(fields[2]), int(fields[19])
            found[int(pid)] = Running(*numbers, command, tag[1].decode() if tag else None)
    return _without_asker(found, int(asker))


def _without_asker(found: dict[int, Running], pid: int) -> list[Running]:
    """Leaves out the listing itself, with the shells and relays that carry it."""
    chain = []
    while pid in found and found[pid].parent:
        chain.append(found[pid])
        pid = found[pid].parent
    # A shell that is kept open runs one command at a time, so all its children are this one's.
    chain += [one for one in found.values() if one.parent == pid != 1]
    listing = set(with_descendants(chain, found.values()))
    return [one for one in found.values() if one not in listing]


def with_descendants(roots: Iterable[Running], everything: Iterable[Running]) -> list[Running]:
    children: dict[int, list[Running]] = {}
    for process in everything:
        children.setdefault(process.parent, []).append(process)
    found = list(roots)
    for process in found:
        found.extend(children.pop(process.pid, ()))
    return list(dict.fromkeys(found))


def of_command(tag: str) -> Choice:
    """Chooses a command's processes, also those that left its group or emptied their variables."""

    def choose(everything: Sequence[Running]) -> list[Running]:
        tagged = {one.pid for one in everything if one.tag == tag}
        roots = (one for one in everything if one.pid in tagged or one.group in tagged)
        return with_descendants(roots, everything)

    return choose


async def send_signal(machine: Machine, name: str, chosen: Sequence[Running], root: bool) -> None:
    pids = (str(process.pid) for process in chosen)
    await run_tool(machine, f'kill -s {name} "$@" 2>/dev/null; :', *pids, root=root)


async def end(machine: Machine, choose: Choice, *, root: bool) -> None:
    """Kills the chosen processes, and those that they start meanwhile."""
    for _ in range(50):
        if not (chosen := choose(await running(machine, root=root))):
            return
        await send_signal(machine, "KILL", chosen, root)
    raise SandboxError(f"A process in the sandbox could not be ended: {chosen[0].command[:200]}")
