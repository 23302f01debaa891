"""Files on their way into a sandbox, all in one archive."""

import io
import os
import posixpath
import stat
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from evalyard.model.errors import AuthoringError, SandboxError
from evalyard.runtime import inputs
from evalyard.sandboxes import clones
from evalyard.sandboxes.globs import Globs
from evalyard.sandboxes.protocol import Machine
from evalyard.sandboxes.tools import TRANSFER_LIMIT, ToolError, run_tool

_EXTRACT = '{ [ -d "$1" ] || mkdir -p "$1"; } && exec tar -xmf - -C "$1"'
_MAKE_FOLDERS = """owner=$1; shift
for folder; do [ -d "$folder" ] || { mkdir "$folder" && chown "$owner" "$folder"; } || exit; done"""


class SandboxFile(NamedTuple):
    path: str
    content: str | bytes


class Member(NamedTuple):
    """A file, a folder, or a symlink whose `data` is its target."""

    path: str
    data: bytes = b""
    mode: int = stat.S_IFREG | 0o644


def member_of(path: str | os.PathLike[str], content: str | bytes) -> Member:
    inside = posixpath.normpath(path)
    if posixpath.isabs(inside) or inside.partition("/")[0] in ("..", ".") or "\0" in inside:
        raise ValueError(
            f"The path {os.fspath(path)!r} must be relative and stay inside target_dir. "
            "To write elsewhere, name that folder with target_dir=."
        )
    if not isinstance(content, str | bytes | bytearray):
        raise TypeError(f"The content of {inside} is {type(content).__name__}, not text or bytes.")
    return Member(inside, content.encode() if isinstance(content, str) else bytes(content))


def members_of(files: Mapping[str, str | bytes]) -> list[Member]:
    """A file that starts with `#!` is made executable."""
    members = (member_of(path, content) for path, content in files.items())
    program = stat.S_IFREG | 0o755
    return [one._replace(mode=program) if one.data[:2] == b"#!" else one for one in members]


def read_folder(
    folder: Path, ignore: Globs, private: Sequence[Path], later_history: bool = False
) -> list[Member]:
    """The tree, less what is ignored, what is private, and symlinks that lead out of it.

    Unless `later_history`, each clone in it has only its checked-out commit and what came before.
    """
    if not folder.is_dir():
        raise FileNotFoundError(f"There is no folder {folder} to upload.")
    inputs.register(folder)
    folder = folder.resolve()
    left_out = {str(path.resolve()) for path in private}
    with tempfile.TemporaryDirectory() as scratch:
        entries = list(_walk(folder, "", ignore, left_out, None if later_history else scratch))
        if sum(entry.stat(follow_symlinks=False).st_size for _, entry in entries) > TRANSFER_LIMIT:
            raise AuthoringError(
                f"{folder} holds over 1 GiB. Put large files in the sandbox's image."
            )
        members = (_read(name, entry, folder) for name, entry in entries)
        return [member for member in members if member]


def _walk(
    folder: str | Path, prefix: str, ignore: Globs, private: set[str], scratch: str | None
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """`scratch` is where a `.git` is rebuilt. Without it, a `.git` is taken as it is."""
    for entry in list(os.scandir(folder)):
        name = prefix + entry.name
        if entry.path in private:
            continue
        wanted_git = entry.name == ".git" and not ignore.covers(name)
        if wanted_git and scratch and clones.is_repository(Path(entry)):
            rebuilt = Path(tempfile.mkdtemp(dir=scratch))
            clones.copy_as_checked_out(Path(entry), rebuilt / ".git")
            yield from _walk(rebuilt, prefix, ignore, private, None)
        elif not entry.is_dir(follow_symlinks=False):
            if not ignore.match(name):
                yield name, entry
        elif not ignore.covers(name):
            if not ignore.match(f"{name}/"):
                yield name, entry
            yield from _walk(entry.path, f"{name}/", ignore, private, scratch)


def _read(name: str, entry: os.DirEntry[str], top: Path) -> Member | None:
    mode = entry.stat(follow_symlinks=False).st_mode
    if stat.S_ISDIR(mode):
        return Member(name, mode=stat.S_IFDIR | 0o755)
    if stat.S_ISREG(mode):
        permissions = 0o755 if mode & 0o111 else 0o644
        return Member(name, Path(entry).read_bytes(), stat.S_IFREG | permissions)
    if stat.S_ISLNK(mode) and Path(target := os.path.realpath(entry)).is_relative_to(top):
        return Member(name, os.fsencode(os.path.relpath(target, Path(entry).parent)), mode)
    return None


async def upload(machine: Machine, members: Sequence[Member], target: str) -> None:
    """Writes as the sandbox user, or as root on that user's behalf where the user may not."""
    try:
        try:
            await run_tool(machine, _EXTRACT, target, stdin=_pack(members))
        except ToolError:
            if not machine.layout.has_root:
                raise
            await _upload_as_root(machine, members, target)
    except ToolError as error:
        raise SandboxError(f"Files could not be written to {target}: {error}") from None


async def _upload_as_root(machine: Machine, members: Sequence[Member], target: str) -> None:
    uid, gid = map(int, (await run_tool(machine, "id -u; id -g")).split())
    parents = {str(parent) for member in members for parent in Path(target, member.path).parents}
    await run_tool(machine, _MAKE_FOLDERS, f"{uid}:{gid}", *sorted(parents), root=True)
    await run_tool(machine, _EXTRACT, target, stdin=_pack(members, uid, gid), root=True)


def _pack(members: Sequence[Member], uid: int = 0, gid: int = 0) -> bytes:
    buffer = io.BytesIO()
    with tarfile.TarFile(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for path, data, mode in members:
            info = tarfile.TarInfo(f"./{path}")
            info.mode, info.uid, info.gid = stat.S_IMODE(mode), uid, gid
            if stat.S_ISDIR(mode):
                info.type = tarfile.DIRTYPE
            elif stat.S_ISLNK(mode):
                info.type, info.linkname = tarfile.SYMTYPE, os.fsdecode(data)
            else:
                info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()
