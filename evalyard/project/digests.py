"""Short, stable hashes of values and files."""

import hashlib
import json
import os
import stat
from collections.abc import Iterable, Mapping, Set
from functools import lru_cache
from pathlib import Path
from typing import Any

from evalyard.project.environment import ENV_FILE, settings_in_env_file
from evalyard.runtime.digest import LENGTH, digest
from evalyard.runtime.root import is_project_file, project_relative, project_root

DOUBTFUL = "~"
"""Begins the digest of what may have had no bearing on an attempt, or was changed by the run."""
_CHUNK = 2**16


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
    return {project_relative(path): _digest_of_file(path) for path in sorted(paths)}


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


def _digest_of_file(path: str | Path) -> str:
    """A workspace can have many thousand files, which each attempt asks about twice."""
    try:
        found = os.stat(path)
        if stat.S_ISDIR(found.st_mode):
            names = os.listdir(path)
            if is_project_file(str(path)):
                names = [name for name in names if is_project_file(os.path.join(path, name))]
            return digest(*sorted(names))
        if not stat.S_ISREG(found.st_mode):
            return "missing"
        return _digest_of_content(str(path), found.st_ctime_ns, found.st_size)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return "missing"
    except OSError:
        return "unreadable"


@lru_cache(maxsize=2**16)
def _digest_of_content(path: str, changed: int, size: int) -> str:
    hashed = hashlib.sha256()
    with open(path, "rb", 0) as file:
        while chunk := file.read(_CHUNK):  # `hashlib.file_digest` clears 256 kB for each file.
            hashed.update(chunk)
    return hashed.hexdigest()[:LENGTH]
