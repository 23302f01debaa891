"""Tells one project from another, in a store or on a Prefect server that they share."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from evalyard.model.errors import UsageError
from evalyard.runtime.digest import digest
from evalyard.runtime.repositories import repository_of, top_of

PROJECT_VARIABLE = "EVALYARD_PROJECT"


@dataclass(frozen=True)
class Identity:
    """A project's name, its repository and its folder in that repository, in one id."""

    id: str
    """Such as `shop-1a2b3c4d`. It is the same in every clone, and fit for a file's name."""
    name: str
    """For people to read: the config's name, or else the repository's or the folder's."""


def identify(root: Path, name: str | dict[str, str] | None) -> Identity:
    """The identity of the project in the folder `root`, whose config has this `name`."""
    name = plain_name(name)
    if given := given_id():
        return Identity(given, name or given)
    top = top_of(root)
    repository = repository_of(top) if top else None
    if top is None or repository is None:
        name = name or root.name
        return Identity(_id(name, "", ""), name)
    folder = "/".join(root.relative_to(top).parts)
    called = "" if repository.startswith("commit:") else PurePosixPath(repository).name
    stable = name or "/".join(filter(None, (called, folder)))
    return Identity(_id(stable, repository, folder), stable or root.name)


def given_id() -> str | None:
    """The id in `EVALYARD_PROJECT`, for a copy that has no git and for a reader of the store."""
    given = os.environ.get(PROJECT_VARIABLE, "").strip()
    if given and not re.fullmatch(r"[A-Za-z0-9_-]{1,60}", given):
        raise UsageError(
            f"{PROJECT_VARIABLE} is {given!r}. It takes a project's id, as in runs.project: "
            "up to 60 letters, digits, - and _."
        )
    return given or None


def plain_name(name: str | dict[str, str] | None) -> str | None:
    """Of a name in several languages, the English one, or else the first."""
    if isinstance(name, dict):
        name = name.get("en") or next(iter(name.values()), None)
    return (name or "").strip() or None


def _id(name: str, repository: str, folder: str) -> str:
    slug = "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:32].strip("-")
    return f"{slug or 'project'}-{digest(name, repository, folder)[:8]}"
