"""The files that are taken from a Harbor task's containers, to be stored and to be graded."""

import base64
import io
import posixpath
import stat
import tarfile
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, NamedTuple

from evalyard.datasets.harbor_config import ArtifactTable
from evalyard.datasets.harbor_task import Step
from evalyard.model.errors import SandboxError
from evalyard.model.evidence import Artifact
from evalyard.runtime.secrets import clip, mask
from evalyard.runtime.threads import in_thread
from evalyard.sandboxes.backends.compose_file import MAIN
from evalyard.sandboxes.commands import Commands
from evalyard.sandboxes.protocol import Composed, Machine, Switching
from evalyard.sandboxes.tools import ToolError, run_tool
from evalyard.sandboxes.uploads import Member

if TYPE_CHECKING:
    from evalyard.sandboxes.sandbox import Sandbox

_LARGEST_STORED = 4 * 2**20
_STORED_IN_ALL = 32 * 2**20
_MOST_STORED = 1000
_PACK = """path=$1; shift
if [ -d "$path" ]; then cd "$path" && tar -cf - "$@" .
elif [ -f "$path" ]; then cd "${path%/*}/" && tar -chf - "./${path##*/}"
else exit 0; fi
[ $? -le 1 ]"""  # 1 means that a file changed while it was read.


class Collected(NamedTuple):
    """A folder's contents, or the one file, with the absolute path that it came from."""

    source: str
    destination: str
    is_folder: bool
    members: Sequence[Member]


async def collect(sandbox: "Sandbox", step: Step, log: Callable[[str], None]) -> list[Collected]:
    """Runs the step's hooks and takes its artifacts, the sandbox's first. Either may be missing."""
    wanted = list(step.artifacts)
    if not any(it.source.rstrip("/") == "/logs/artifacts" and not it.service for it in wanted):
        wanted.insert(0, ArtifactTable(source="/logs/artifacts"))
    services = [MAIN, *(hook.service for hook in step.collect)]
    services += [artifact.service or MAIN for artifact in wanted]
    collected = []
    for service in dict.fromkeys(services):
        try:
            async with _machine_of(sandbox, service) as machine:
                commands = sandbox.commands if service == MAIN else Commands(machine, "")
                for hook in (hook for hook in step.collect if hook.service == service):
                    await become(machine, hook.user)
                    argv = ["bash" if service == MAIN else "sh", "-c", hook.command]
                    done = await commands.run(
                        argv, machine.layout.workdir, {"timeout": hook.timeout_sec}
                    )
                    if done.exit_code:
                        log(f"The collect hook `{hook.command}` failed: {clip(done.stderr, 300)}")
                for artifact in (it for it in wanted if (it.service or MAIN) == service):
                    try:
                        collected.append(await take(machine, artifact))
                    except ToolError as error:
                        log(f"{artifact.source} could not be collected: {error}")
        except SandboxError as error:
            if service == MAIN and step.verifier.separate:
                raise
            log(f"The artifacts of {service} could not be collected: {error}")
    return collected


async def become(machine: Machine, user: str | None) -> None:
    assert isinstance(machine, Switching)
    await machine.become(user)


async def take(machine: Machine, artifact: ArtifactTable) -> Collected:
    source = posixpath.normpath(posixpath.join(machine.layout.workdir, artifact.source))
    excludes = (f"--exclude={pattern}" for pattern in artifact.exclude)
    packed = await run_tool(machine, _PACK, source, *excludes, root=True)
    members = await in_thread(_unpack, packed) if packed else []
    is_folder = any(member.path == "." for member in members)
    inside = [member for member in members if member.path != "."]
    return Collected(source, artifact.destination or source, is_folder, inside)


async def deliver(sandbox: "Sandbox", collected: Iterable[Collected]) -> None:
    """Puts each where it came from, in place of what the sandbox has there."""
    for one in collected:
        if one.is_folder:
            script = '[ ! -d "$1" ] || find "$1/" -mindepth 1 -delete'
            await run_tool(sandbox.machine, script, one.source, root=True)
            await sandbox.upload_members(one.members, one.source)
        elif one.members:
            await sandbox.upload_members(one.members, posixpath.dirname(one.source))


def as_stored(collected: Iterable[Collected], prefix: str) -> tuple[Artifact, ...]:
    """A long text keeps its start and its end. Past the limits, only a file's size is kept."""
    stored: dict[str, Artifact] = {}
    room = _STORED_IN_ALL
    for one in collected:
        for member in one.members:
            name = f"{one.destination}/{member.path}" if one.is_folder else one.destination
            path = posixpath.join(prefix, posixpath.normpath(name).lstrip("/"))
            if stat.S_ISREG(member.mode) and path not in stored and len(stored) < _MOST_STORED:
                stored[path] = it = _artifact(path, member.data, min(room, _LARGEST_STORED))
                room = max(0, room - len(it.text or it.base64 or ""))
    return tuple(stored.values())


def _artifact(path: str, data: bytes, limit: int) -> Artifact:
    if b"\0" in data[:8000] or not limit:
        kept = base64.b64encode(data).decode() if 0 < len(data) <= limit else None
        return Artifact(path=path, size=len(data), base64=kept)
    text = data.decode(errors="replace")
    if len(text) > limit:
        text = mask(text)  # Half a credential could not be found later.
        text = f"{text[: limit // 2]}\n[...]\n{text[len(text) - limit // 2 :]}"
    return Artifact(path=path, size=len(data), text=text)


@asynccontextmanager
async def _machine_of(sandbox: "Sandbox", service: str) -> AsyncIterator[Machine]:
    if service == MAIN:
        yield sandbox.machine
    elif isinstance(sandbox.machine, Composed):
        async with sandbox.machine.service(service) as machine:
            yield machine
    else:
        raise SandboxError(f"There is no service named {service}.")


def _unpack(packed: bytes) -> list[Member]:
    try:
        with tarfile.open(fileobj=io.BytesIO(packed), mode="r:") as archive:
            members = list(_members(archive))
    except (tarfile.TarError, KeyError) as error:
        raise ToolError(1, f"its archive is broken: {error}") from None
    links = {member.path for member in members if stat.S_ISLNK(member.mode)}
    return [it for it in members if not any(it.path.startswith(f"{link}/") for link in links)]


def _members(archive: tarfile.TarFile) -> Iterator[Member]:
    """An agent made these, so no name or link may lead out, as to the verifier's own files."""
    for info in archive:
        path = posixpath.normpath(info.name)
        if _leads_out(path):
            continue
        if info.isdir():
            yield Member(path, mode=stat.S_IFDIR | 0o755)
        elif info.issym():
            target = posixpath.normpath(info.linkname)
            if path != "." and not _leads_out(posixpath.join(posixpath.dirname(path), target)):
                yield Member(path, target.encode(errors="surrogateescape"), stat.S_IFLNK | 0o777)
        elif not info.issparse() and (file := archive.extractfile(info)):
            yield Member(path, file.read(), stat.S_IFREG | (info.mode & 0o777))


def _leads_out(path: str) -> bool:
    return posixpath.isabs(path) or posixpath.normpath(path).partition("/")[0] == ".."
