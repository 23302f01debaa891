"""Finds a project, and loads its `.env` and its config."""

import os
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from evalyard.authoring.definitions import Config
from evalyard.model.errors import UsageError
from evalyard.project.environment import load_env
from evalyard.project.importing import enter, import_file
from evalyard.project.plan import Project
from evalyard.runtime import secrets
from evalyard.runtime.root import project_relative

CONFIG_FILE = "evalyard_config.py"
T = TypeVar("T")


def load_project(folder: Path | None = None) -> Project:
    """Loads `.env` and the config, and puts the root on `sys.path`. It imports no eval."""
    root = _find_root(folder)
    enter(root)
    load_env(root)
    config = Config()
    if (root / CONFIG_FILE).is_file():
        config = only(Config, import_file(root / CONFIG_FILE), "define_config")
    secrets.remember_environment()
    store = os.environ.get("EVALYARD_STORE") or str(config.store)
    return Project(root, config, store if "://" in store else str(root / Path(store).expanduser()))


def _find_root(folder: Path | None) -> Path:
    if folder is not None:
        if not folder.is_dir():
            raise UsageError(f"--project: there is no folder {folder}.")
        return folder.resolve()
    for candidate in (Path.cwd(), *Path.cwd().parents):
        if (candidate / CONFIG_FILE).is_file() or (candidate / "evals").is_dir():
            return candidate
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
