"""Labels that say whose a sandbox is, and the cleanup of those whose run has died."""

import asyncio
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from evalyard import sandboxes
from evalyard.model.errors import SandboxError
from evalyard.runtime.digest import digest
from evalyard.runtime.owners import liveness, owner
from evalyard.runtime.root import evalyard_home, project_root
from evalyard.sandboxes.protocol import Listing

KEEP_SECONDS = 24 * 3600
State = Literal["live", "kept", "dead", "other host"]
# A provider is asked only by a run that was told to use it.
_ON_THIS_HOST = ("local", "docker")


class Leftover(NamedTuple):
    id: str
    run_id: str
    state: State


def new_labels(run_id: str) -> dict[str, str]:
    return {
        "evalyard.id": secrets.token_hex(8),
        "evalyard.run": run_id,
        "evalyard.project": _project(),
        "evalyard.owner": owner(),
    }


def mark_kept(id: str) -> None:
    _marker(id).parent.mkdir(parents=True, exist_ok=True)
    _marker(id).touch()


async def survey(backend: Listing) -> list[Leftover]:
    """This project's sandboxes."""
    found = await backend.find({"evalyard.project": _project()})
    return [
        Leftover(id, labels.get("evalyard.run", ""), _state(id, labels))
        for id, labels in sorted(found.items())
    ]


async def sweep(backend: Listing, states: tuple[State, ...] = ("dead",)) -> list[Leftover]:
    """Destroys this project's sandboxes that are in these states, and gives them."""
    doomed = [one for one in await survey(backend) if one.state in states]
    await asyncio.gather(*(backend.destroy(one.id) for one in doomed))
    for one in doomed:
        _marker(one.id).unlink(missing_ok=True)
    return doomed


@contextmanager
def noting(backend: str) -> Iterator[None]:
    """Notes that this run uses the backend, so that a later run can clear up after its death."""
    if backend not in _ON_THIS_HOST:
        yield
        return
    _notes().mkdir(parents=True, exist_ok=True)
    note = _notes() / f"{_project()}.{backend}.{owner()}.{secrets.token_hex(4)}"
    note.touch()
    try:
        yield
    finally:
        note.unlink(missing_ok=True)


async def clear_up() -> int:
    """Destroys what this project's dead runs left on this host, and says how many there were."""
    destroyed = 0
    for note in list(_notes().glob(f"{_project()}.*")):
        _, backend, its_owner, _ = note.name.split(".")
        if liveness(its_owner) == "dead":
            with suppress(SandboxError):  # The engine is down, so the note stays for next time.
                destroyed += len(await sweep(getattr(sandboxes, f"{backend}_sandbox")()))
                note.unlink(missing_ok=True)
    return destroyed


def _notes() -> Path:
    return evalyard_home() / "sandboxes-in-use"


def _state(id: str, labels: Mapping[str, str]) -> State:
    state = liveness(labels.get("evalyard.owner", ""))
    if state == "other host":
        return state
    with suppress(FileNotFoundError):
        return "kept" if time.time() - _marker(id).stat().st_mtime < KEEP_SECONDS else "dead"
    return state


def _marker(id: str) -> Path:
    return evalyard_home() / "kept" / digest(id)


def _project() -> str:
    return digest(str(project_root()))
