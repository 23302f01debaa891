"""Short, stable hashes of values and files."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Set
from functools import lru_cache
from pathlib import Path
from typing import Any

from evalyard.project.environment import ENV_FILE, settings_in_env_file
from evalyard.runtime.digest import LENGTH, digest
from evalyard.runtime.root import is_project_file, project_relative, project_root

DOUBTFUL = "~"
"""Begins the digest of what may have had no bearing on an attempt, or was changed by the run."""


def digest_of_value(value: Any) -> str:
    """Equal for equal data in any process, whatever the order of keys or sets."""
    return digest(json.dumps(_plain(value, ())))


def _plain(value: Any, parents: tuple[int, ...]) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if id(value) in parents:
        return "..."
    parents = (*parents, id(value))
    if isinstance(value, Mapping):
        return {repr(key): _plain(value[key], parents) for key in sorted(value, key=repr)}
    if isinstance(value, list | tuple):
        return [_plain(item, parents) for item in value]
    if isinstance(value, Set):
        return sorted((_plain(item, parents) for item in value), key=repr)
    if hasattr(value, "__qualname__"):
        return value.__qualname__
    if getattr(type(value), "__repr__", None) is object.__repr__ or hasattr(value, "model_dump"):
        return _plain(value.__getstate__(), parents)
    return repr(value)


def digests_of_files(paths: Iterable[str]) -> dict[str, str]:
    """By path relative to the project root. A folder stands for the names in it."""
    return {project_relative(path): _digest_of_file(Path(path)) for path in sorted(paths)}


def doubtful_digest(name: str) -> str:
    """Of a `$VARIABLE`, the settings in `.env`, or a file."""
    if name.startswith("$"):
        return DOUBTFUL + digest_of_value(os.environ.get(name[1:]))
    if name == ENV_FILE:
        return DOUBTFUL + digest_of_value(settings_in_env_file())
    return DOUBTFUL + _digest_of_file(project_root() / name)


def changed_input(digests: Mapping[str, str], *, doubtful: bool) -> str | None:
    """The first of these that no longer has its digest. `doubtful` says whether those count."""
    for name, known in digests.items():
        if not known.startswith(DOUBTFUL):
            if _digest_of_file(project_root() / name) != known:
                return name
        elif doubtful and doubtful_digest(name) != known:
            return name
    return None


def _digest_of_file(path: Path) -> str:
    try:
        if path.is_dir():
            inside = is_project_file(str(path))
            names = (n for n in os.listdir(path) if not inside or is_project_file(str(path / n)))
            return digest(*sorted(names))
        if not path.is_file():
            return "missing"
        stat = path.stat()
        return _digest_of_content(path, stat.st_ctime_ns, stat.st_size)
    except OSError:
        return "unreadable"


@lru_cache(maxsize=4096)
def _digest_of_content(path: Path, changed: int, size: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:LENGTH]
