"""Putting files of the workdir back as they were."""

import os
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

from evalyard.sandboxes.diff.checkpoints import Checkpoint
from evalyard.sandboxes.sandbox import Sandbox
from evalyard.sandboxes.tools import run_tool
from evalyard.sandboxes.uploads import Member, upload

_FOR_EACH = 'mkdir -p "$1" && cd "$1" && exec xargs -0 sh -c "for path; do $2 || exit; done" sh'
_OPEN_FOLDER = (
    'if [ -L "$path" ] || [ ! -d "$path" ]; then rm -f "$path"; else chmod u+rwx "$path"; fi'
)
_REMOVE = '{ rm -rf "$path" 2>/dev/null || { chmod -R u+rwx "$path" && rm -rf "$path"; }; }'


async def clear(sandbox: Sandbox, paths: Collection[str]) -> None:
    """Removes whatever is at these paths, and any file or symlink that stands in for a parent."""
    # Outer folders sort first, so no symlink is ever followed.
    parents = sorted({str(up) for path in paths for up in PurePosixPath(path).parents[:-1]})
    for step, names in ((_OPEN_FOLDER, parents), (_REMOVE, paths)):
        if listed := b"".join(os.fsencode(f"./{name}\0") for name in names):
            machine = sandbox.machine
            await run_tool(machine, _FOR_EACH, sandbox.workdir, step, stdin=listed, root=True)


async def restore(sandbox: Sandbox, state: Checkpoint, paths: Iterable[str]) -> None:
    """A path that `state` lacks is removed."""
    versions = {path: state.get(path) for path in paths}
    await clear(sandbox, versions)
    members = [Member(path, v.content, v.mode) for path, v in versions.items() if v]
    if members:
        await upload(sandbox.machine, members, sandbox.workdir)
