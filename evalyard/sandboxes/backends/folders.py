"""Removing the folders of local sandboxes, which takes longer than stopping them."""

import os
import shutil
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from evalyard.runtime.threads import in_thread

_REMOVER = "evalyard-remover"


def remove(folder: Path) -> None:
    """Follows no symlink. The tools cope with trees that are locked or too deep for Python."""
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if folder.exists() and not folder.is_symlink():
        for tool in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            subprocess.run([*tool, folder], capture_output=True, env={"PATH": os.defpath})


def remove_soon(folder: Path) -> None:
    def work() -> None:
        # The labels go last, so that a later run can finish the job if this one is killed.
        for part in ("work", "home", "tmp", "."):
            remove(folder / part)

    threading.Thread(target=work, name=_REMOVER, daemon=False).start()


async def wait_for_removals() -> None:
    for thread in threading.enumerate():
        if thread.name == _REMOVER and thread.is_alive():
            await in_thread(thread.join)
