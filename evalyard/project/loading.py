"""Finds a project, and loads its `.env` and its config."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from evalyard.authoring.definitions import Config
from evalyard.model.errors import UsageError
from evalyard.project.environment import load_env, restoring_environment
from evalyard.project.importing import enter, import_file, name_clash, visit
from evalyard.project.plan import Project
from evalyard.runtime import secrets
from evalyard.runtime.root import project_relative

CONFIG_FILE = "evalyard_config.py"
T = TypeVar("T")
_loaded: Project | None = None


@contextmanager
def open_project(folder: str | Path | None, *, or_here: bool = False) -> Iterator[Project]:
    """Loads the project for the length of the block, and leaves no trace of it in the process.

    With `or_here`, the working folder serves where no project is found.
    """
    global _loaded
    root, outer = _find_root(folder, or_here), _loaded
    variables = dict(os.environ)
    try:
        with restoring_environment(), visit(root) as preloaded:
            try:
                yield replace(load_project(root), preloaded=preloaded, variables=variables)
            except (ImportError, AttributeError) as error:
                if clash := name_clash(error):  # Now, while the project's modules are loaded.
                    raise clash from error
                raise
    finally:
        _loaded = outer


@contextmanager
def borrow_project(folder: str | Path | None) -> Iterator[Project]:
    """The project that is loaded already, if it is the one meant, and else `open_project`."""
    if _loaded and (folder is None or _find_root(folder) == _loaded.root):
        yield _loaded
    else:
        with open_project(folder) as project:
            yield project


def load_project(folder: Path | None = None) -> Project:
    """Loads `.env` and the config, and puts the root on `sys.path`. It imports no eval."""
    global _loaded
    root = _find_root(folder)
    enter(root)
    load_env(root)
    secrets.read_blocks_into_environment()
    config = Config()
    _loaded = _project(root, config)  # For a config file that reads the results.
    if (root / CONFIG_FILE).is_file():
        config = only(Config, import_file(root / CONFIG_FILE), "define_config")
    secrets.remember_environment()
    _loaded = _project(root, config)
    return _loaded


def store_without_project() -> str | None:
    """`EVALYARD_STORE`, if it is set and the working folder is in no project."""
    store = os.environ.get("EVALYARD_STORE")
    if not store or _loaded or _nearest_root():
        return None
    location = _location(Path.cwd(), store)
    if "://" not in location and not os.path.isdir(location):
        raise UsageError(f"EVALYARD_STORE: there is no folder {location}.")
    return location


def _project(root: Path, config: Config) -> Project:
    store = os.environ.get("EVALYARD_STORE") or str(config.store)
    return Project(root, config, _location(root, store))


def _location(root: Path, store: str) -> str:
    return store if "://" in store else str(root / Path(store).expanduser())


def _nearest_root() -> Path | None:
    for candidate in (Path.cwd(), *Path.cwd().parents):
        if (candidate / CONFIG_FILE).is_file() or (candidate / "evals").is_dir():
            return candidate
    return None


def _find_root(folder: str | Path | None, or_here: bool = False) -> Path:
    if folder is not None:
        if not os.path.isdir(folder):
            raise UsageError(f"--project: there is no folder {folder}.")
        return Path(folder).resolve()
    if root := _nearest_root():
        return root
    if or_here:
        return Path.cwd()
    raise UsageError(
        f"There is no {CONFIG_FILE} or evals/ folder in {Path.cwd()} or above it. "
        "Start a project with `evalyard init`, or name one with --project."
    )


def only(kind: type[T], module: ModuleType, maker: str) -> T:
    """The one definition of this kind that the module holds."""
    found = {id(value): value for value in vars(module).values() if isinstance(value, kind)}
    if len(found) != 1:
        raise UsageError(
            f"{project_relative(module.__file__ or '')} must hold exactly one {maker}(...), "
            f"assigned to a name, but it has {len(found)}."
        )
    return next(iter(found.values()))
