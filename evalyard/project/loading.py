"""Finds a project and imports its files as real modules."""

import importlib.util
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from evalyard.authoring.definitions import Config
from evalyard.model.errors import UsageError
from evalyard.project.plan import Project
from evalyard.runtime import secrets
from evalyard.runtime.root import project_relative, project_root, set_project_root

CONFIG_FILE = "evalyard_config.py"
T = TypeVar("T")


def load_project(folder: Path | None = None) -> Project:
    """Loads `.env` and the config, and puts the root on `sys.path`. It imports no eval."""
    root = _find_root(folder)
    set_project_root(root)
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    if (root / ".env").is_file():
        _load_env(root / ".env")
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


def _load_env(path: Path) -> None:
    from dotenv import load_dotenv

    try:
        load_dotenv(path, encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(".env is not UTF-8 text. Save it as UTF-8.") from None


def import_file(path: Path) -> ModuleType:
    """Imports a project file under its dotted path, so that two may share a base name."""
    name = ".".join(path.relative_to(project_root()).with_suffix("").parts)
    known = sys.modules.get(name)
    if known is not None and known.__file__ == str(path):
        return known
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        # Compiled afresh: cached bytecode misses an edit made within the same second.
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        raise UsageError(_import_problem(path, error)) from error
    return module


def _import_problem(path: Path, error: BaseException) -> str:
    root = f"{project_root()}{os.sep}"
    places = [
        f"{project_relative(frame.filename)}:{frame.lineno}"
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename.startswith(root) and "site-packages" not in frame.filename
    ]
    message = str(error)
    if isinstance(error, SyntaxError):
        places.append(f"{project_relative(error.filename or path)}:{error.lineno}")
        message = error.msg
    file = project_relative(path)
    place = places[-1] if places else file
    if isinstance(error, UsageError):
        return f"{place}: {message}"
    return f"{file} could not be imported.\n  {place}: {type(error).__name__}: {message}"


def only(kind: type[T], module: ModuleType, maker: str) -> T:
    """The one definition of this kind that the module holds."""
    found = {id(value): value for value in vars(module).values() if isinstance(value, kind)}
    if len(found) != 1:
        raise UsageError(
            f"{project_relative(module.__file__ or '')} must hold exactly one {maker}(...), "
            f"assigned to a name, but it has {len(found)}."
        )
    return next(iter(found.values()))
