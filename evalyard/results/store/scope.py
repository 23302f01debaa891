"""Which of a store's runs are one project's.

A run names its project by an id. When that id changes for a folder that is still the same project,
as when it is renamed or gets a remote, the new id inherits the runs made until then.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from evalyard.model.errors import StoreError
from evalyard.project.identity import given_id, plain_name
from evalyard.results.store import layout
from evalyard.results.store.backends.folder import Folder
from evalyard.results.store.backends.protocol import Entry, StoreBackend, reporting

if TYPE_CHECKING:
    from evalyard.project.plan import Project

OldRuns = Literal["proven", "own", "all if none", "all"]
"""Which of the first release's runs to read. They name no project, so "own" is a best guess."""
_NOTES_FOLDER = ".evalyard"
_NOTE = "project.json"
_NOW = "~"
"""It sorts after every run's id."""


class _Note(NamedTuple):
    """What the project's folder was at its last run. It moves with the folder."""

    id: str
    name: str | None
    root: str


@dataclass(frozen=True)
class Scope:
    """A project, or only its id where there is nothing but the store."""

    project: "Project | str"
    old_runs: OldRuns = "own"

    @property
    def id(self) -> str:
        return self.project if isinstance(self.project, str) else self.project.identity.id

    def owner_test(self, place: StoreBackend) -> Callable[[str, str], bool]:
        """Tells, from a run's id and the id of its project, whether the run is this project's."""
        until = cache(lambda: self._former_ids(place, _NOW))
        return lambda run_id, id: id == self.id or run_id <= until().get(id, "")

    def own_old_runs(
        self, place: StoreBackend, old: set[str], files: Sequence[Entry], has_others: bool
    ) -> set[str]:
        """Out of the `old` runs, which name no project. It `has_others` if any run names it."""
        project = self.project
        if not old or self.old_runs == "all":
            return old
        if isinstance(project, str):
            own = set()
        elif _is_inside(place, project):
            own = old
        else:
            from evalyard.results.store.old_runs import sort_old_runs

            proven, foreign = sort_old_runs(place, project.root, old, files)
            own = set(proven) if self.old_runs == "proven" else old - foreign
        return old if self.old_runs == "all if none" and not (own or has_others) else own

    def note(self, place: StoreBackend) -> None:
        """As a run begins, notes the project's id in its folder, and any change in the store."""
        project = self.project
        if isinstance(project, str) or given_id():
            return
        now = _Note(self.id, plain_name(project.config.name), str(project.root))
        if now == _last_note(project):
            return
        if self._last_id(place):
            with reporting(place, "written"):
                until = self._former_ids(place, max(layout.run_ids(place), default=""))
                place.write(layout.former_ids_file(self.id), json.dumps(until).encode())
        folder = Folder(str(project.root / _NOTES_FOLDER))
        # A folder that cannot be written is an image's or a worker's, and is never renamed.
        with suppress(OSError), folder.scratch_dir():
            folder.write(_NOTE, json.dumps(now._asdict()).encode())

    def _former_ids(self, place: StoreBackend, now: str) -> dict[str, str]:
        """For each id that the project has had, the store's last run before it got another."""
        until = _stored_former_ids(place, self.id)
        if last := self._last_id(place):
            for id, run_id in (_stored_former_ids(place, last) | {last: now}).items():
                until[id] = max(run_id, until.get(id, ""))
        return until

    def _last_id(self, place: StoreBackend) -> str | None:
        """The other id that this same project had at its last run in this folder."""
        project = self.project
        if isinstance(project, str) or given_id():
            return None
        last = _last_note(project)
        if last is None or last.id == self.id:
            return None
        is_copy = last.root != str(project.root) and Path(last.root).exists()
        has_new_name = last.name not in (None, plain_name(project.config.name))
        return last.id if _is_inside(place, project) or not (is_copy or has_new_name) else None


def _is_inside(place: StoreBackend, project: "Project") -> bool:
    return not place.remote and Path(place.location).resolve().is_relative_to(project.root)


def _last_note(project: "Project") -> _Note | None:
    with suppress(OSError, ValueError, TypeError):
        return _Note(**json.loads((project.root / _NOTES_FOLDER / _NOTE).read_bytes()))
    return None


def _stored_former_ids(place: StoreBackend, id: str) -> dict[str, str]:
    name = layout.former_ids_file(id)
    try:
        return dict(json.loads(place.read(name) or "{}"))
    except (ValueError, TypeError):
        raise StoreError(f"{place.location}/{name} is damaged. Remove it to go on.") from None
