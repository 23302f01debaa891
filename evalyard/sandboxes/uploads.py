"""Files on their way into a sandbox, in archives of a few megabytes."""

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
from evalyard.runtime.threads import in_thread
from evalyard.sandboxes import clones
from evalyard.sandboxes.globs import Globs
from evalyard.sandboxes.protocol import Machine
from evalyard.sandboxes.spool import Blob, Spool, read_chunks
from evalyard.sandboxes.tools import TRANSFER_LIMIT, ToolError, run_tool

PIECE = 4 * 2**20
"""About the most that one command is sent, and so the most that an upload holds in memory."""

_EXTRACT = '{ [ -d "$1" ] || mkdir -p "$1"; } && exec tar -xmf - -C "$1"'
_APPEND = '[ ! -L "$1" ] && exec cat >>"$1"'
_MAKE_FOLDERS = """owner=$1; shift
for folder; do [ -d "$folder" ] || { mkdir "$folder" && chown "$owner" "$folder"; } || exit; done"""


class SandboxFile(NamedTuple):
    """A file for `upload_files`: its `path` in the sandbox, and its `content`."""

    path: str
    content: str | bytes


class Member(NamedTuple):
    """A file, a folder, or a symlink whose content is its target."""

    path: str
    content: bytes | Blob = b""
    mode: int = stat.S_IFREG | 0o644

    @property
    def data(self) -> bytes:
        """All of its content, in memory."""
        return self.content[:]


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
        spool = Spool()
        members = (_read(name, entry, folder, spool) for name, entry in entries)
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


def _read(name: str, entry: os.DirEntry[str], top: Path, spool: Spool) -> Member | None:
    found = entry.stat(follow_symlinks=False)
    mode = found.st_mode
    if stat.S_ISDIR(mode):
        return Member(name, mode=stat.S_IFDIR | 0o755)
    if stat.S_ISREG(mode):
        permissions = 0o755 if mode & 0o111 else 0o644
        with open(entry, "rb", 0) as file:
            content = spool.add(read_chunks(file, found.st_size))
        return Member(name, content, stat.S_IFREG | permissions)
    if stat.S_ISLNK(mode) and Path(target := os.path.realpath(entry)).is_relative_to(top):
        return Member(name, os.fsencode(os.path.relpath(target, Path(entry).parent)), mode)
    return None


async def upload(machine: Machine, members: Sequence[Member], target: str) -> None:
    """Writes as the sandbox user, or as root on that user's behalf where the user may not."""
    try:
        try:
            await _send(machine, members, target, None)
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
    await _send(machine, members, target, (uid, gid))


async def _send(
    machine: Machine, members: Sequence[Member], target: str, owner: tuple[int, int] | None
) -> None:
    """With an `owner` it writes as root. A large file's archive has its first piece only."""
    root = owner is not None
    for batch in _batches(members):
        archive = await in_thread(_pack, batch, *(owner or (0, 0)))
        await run_tool(machine, _EXTRACT, target, stdin=archive, root=root)
        for path, content, _ in batch:
            for start in range(PIECE, len(content), PIECE):
                file, piece = posixpath.join(target, path), content[start : start + PIECE]
                await run_tool(machine, _APPEND, file, stdin=piece, root=root)


def _batches(members: Sequence[Member]) -> Iterator[list[Member]]:
    """A large file ends its batch. With no members there is still one, which makes the target."""
    batch: list[Member] = []
    size = 0
    for member in members:
        if size >= PIECE:
            yield batch
            batch, size = [], 0
        batch.append(member)
        size += len(member.content) + 2 * tarfile.BLOCKSIZE
    yield batch


def _pack(members: Sequence[Member], uid: int, gid: int) -> bytes:
    buffer = io.BytesIO()
    with tarfile.TarFile(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for path, content, mode in members:
            data = content[:PIECE]
            if len(content) > PIECE:
                mode |= stat.S_IWUSR  # The rest is appended.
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
