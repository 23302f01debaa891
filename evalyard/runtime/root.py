"""The folders that this process works in."""

import os
from pathlib import Path

OWN_FOLDER = f"{Path(__file__).parent.parent}{os.sep}"
# A conda or pixi environment may lie in the project, with its standard library.
_LIBRARIES = (OWN_FOLDER, f"{Path(os.__file__).parent}{os.sep}")
_NOT_THE_USERS = {"site-packages", "node_modules", "__pycache__", ".git", ".evalyard", ".env"}

_root: Path | None = None


def project_root() -> Path:
    """The loaded project's root, or the working directory when none is loaded."""
    return _root or Path.cwd()


def set_project_root(root: Path | None) -> Path | None:
    """Gives the root that it replaces."""
    global _root
    earlier, _root = _root, root
    return earlier


def project_relative(path: str | Path) -> str:
    """The path below the project root; one outside it stays absolute."""
    return str(path).removeprefix(f"{project_root()}{os.sep}")


def is_project_file(path: str) -> bool:
    """Whether this absolute path is the user's own work, not a library's, a cache's or ours."""
    relative = project_relative(path)
    return (
        relative != path
        and not path.startswith(_LIBRARIES)
        and _NOT_THE_USERS.isdisjoint(relative.split(os.sep))
    )


def is_library_file(path: str) -> bool:
    """Whether this absolute path is Python's, an installed package's or ours."""
    return path.startswith(_LIBRARIES) or not {"site-packages", "dist-packages"}.isdisjoint(
        path.split(os.sep)
    )


def evalyard_home() -> Path:
    """What is kept for this user across projects: the Prefect server, installed programs."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("EVALYARD_HOME") or user_cache_path("evalyard")).absolute()
