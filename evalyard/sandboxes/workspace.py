"""The project's `workspace`, copied into a sandbox."""

from pathlib import Path

from evalyard.runtime.root import project_root
from evalyard.runtime.threads import in_thread
from evalyard.sandboxes.globs import globs
from evalyard.sandboxes.sandbox import Sandbox
from evalyard.sandboxes.uploads import read_folder


async def copy_workspace(sandbox: Sandbox, folder: str | Path) -> None:
    """Copies the folder into the workdir, less `.env` files, the store, `evals/` and `.git`."""
    left_out = globs(".env", ".env.*", ".git", ".evalyard/")
    private = [*sandbox.private, project_root() / "evals"]
    members = await in_thread(read_folder, project_root() / folder, left_out, private)
    await sandbox.upload_members(members)
