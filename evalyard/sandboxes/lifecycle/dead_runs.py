"""Notes of which backends a run is using, so that any later run can clear up after its death."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evalyard import sandboxes
from evalyard.model.errors import SandboxError
from evalyard.runtime import owners
from evalyard.runtime.root import evalyard_home
from evalyard.sandboxes.lifecycle import leftovers

# A provider is asked only by a run that was told to use it.
_ON_THIS_HOST = ("local", "docker")


@contextmanager
def noting(backend: str) -> Iterator[None]:
    if backend not in _ON_THIS_HOST:
        yield
        return
    _folder().mkdir(parents=True, exist_ok=True)
    note = _folder() / f"{_scope()}.{backend}.{owners.owner()}.{secrets.token_hex(4)}"
    note.touch()
    try:
        yield
    finally:
        note.unlink(missing_ok=True)


async def clear_up() -> int:
    """Destroys what this project's dead runs left on this host, and says how many there were."""
    destroyed = 0
    for note in list(_folder().glob(f"{_scope()}.*")):
        _, backend, owner, _ = note.name.split(".")
        if owners.liveness(owner) == "dead":
            with suppress(SandboxError):  # The engine is down, so the note stays for next time.
                destroyed += len(await leftovers.sweep(getattr(sandboxes, f"{backend}_sandbox")()))
                note.unlink(missing_ok=True)
    return destroyed


def _folder() -> Path:
    return evalyard_home() / "sandboxes-in-use"


def _scope() -> str:
    return leftovers.new_labels("")["evalyard.project"]
