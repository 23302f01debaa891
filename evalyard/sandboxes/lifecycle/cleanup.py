"""Labels that say whose a sandbox is, and the cleanup of those whose run has died."""

import asyncio
import os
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
    _marker(id).write_text(owner())


async def survey(backend: Listing) -> list[Leftover]:
    """This project's sandboxes, and those of dead runs whose project has been moved or deleted."""
    found = dict(await backend.find({"evalyard.project": _project()}))
    for note in _dead_runs(getattr(backend, "name", "")):
        if note.project != _project():
            found |= await backend.find({"evalyard.project": note.project})
    return [
        Leftover(id, labels.get("evalyard.run", ""), _state(id, labels))
        for id, labels in sorted(found.items())
    ]


async def sweep(backend: Listing, states: tuple[State, ...] = ("dead",)) -> list[Leftover]:
    """Destroys the sandboxes that `survey` finds in these states, and gives them."""
    notes = _dead_runs(getattr(backend, "name", ""))
    found = await survey(backend)
    doomed = [one for one in found if one.state in states]
    await asyncio.gather(*(backend.destroy(one.id) for one in doomed))
    for one in doomed:
        _marker(one.id).unlink(missing_ok=True)
    if not any(one.state == "kept" for one in found if one not in doomed):
        for note in notes:
            note.file.unlink(missing_ok=True)
    return doomed


@contextmanager
def noting(backend: str) -> Iterator[None]:
    """Notes that this run uses the backend, for as long as it may have sandboxes there."""
    _notes().mkdir(parents=True, exist_ok=True)
    note = _notes() / f"{_project()}.{digest(backend)}.{owner()}.{secrets.token_hex(4)}"
    note.write_bytes(os.fsencode(project_root()))
    try:
        yield
    finally:
        if not _has_kept_any():
            note.unlink(missing_ok=True)


async def clear_up() -> int:
    """Destroys what dead runs left on this host, and says how many sandboxes there were."""
    destroyed = 0
    for name in filter(_dead_runs, _ON_THIS_HOST):
        with suppress(SandboxError):  # The engine is down, so the notes stay for next time.
            destroyed += len(await sweep(getattr(sandboxes, f"{name}_sandbox")()))
    return destroyed


class _Note(NamedTuple):
    file: Path
    project: str


def _dead_runs(backend: str) -> list[_Note]:
    """This project's, and those whose folder is gone, so that no run of its own will come."""
    notes = []
    for file in _notes().glob(f"*.{digest(backend)}.*.*"):
        project, _, its_owner, _ = file.name.split(".")
        with suppress(FileNotFoundError):  # Another run has just cleared it up.
            ours = project == _project() or not os.path.isdir(file.read_bytes())
            if ours and liveness(its_owner) == "dead":
                notes.append(_Note(file, project))
    return notes


def _has_kept_any() -> bool:
    for marker in (evalyard_home() / "kept").glob("*"):
        with suppress(FileNotFoundError):
            if marker.read_text() == owner():
                return True
    return False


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
