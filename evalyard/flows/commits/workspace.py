"""Turns a checkout into a project that has the commit's agent and today's evals and data."""

import ast
import filecmp
import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib.metadata import distributions
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from evalyard.flows.commits.repository import Repository
from evalyard.project.dependencies import Dependencies, loaded_by
from evalyard.project.environment import ENV_FILE
from evalyard.project.loading import CONFIG_FILE
from evalyard.project.plan import ExperimentPlan, Project
from evalyard.runtime.git import REPOSITORY_VARIABLES

MOST_COPIED = 50 * 2**20
"""Bytes of ignored files that are copied into a checkout. The rest are linked."""
_DEPENDENCIES = {"node_modules", "vendor", ".venv", "venv", ".pixi", ".conda"}
# These were made from the working tree, so with them the commit would run today's code.
_PRODUCTS = {"__pycache__", "build", "dist", "out", "target", ".next", ".evalyard", ".tox"}
_NOBODYS_WORK = {"__pycache__", ".evalyard", "site-packages", "node_modules"}
"""What is in these is no change, even where git is not told to ignore them."""
_PRODUCT_ENDINGS = (".pyc", ".egg-info", "_cache")


@dataclass
class Workspace:
    """A checkout beside the working tree. Files are named by their path in the repository."""

    tree: Path
    checkout: Path
    changed: set[str] = field(default_factory=set)
    """The files that the commit has otherwise than the working tree, or lacks."""
    added: frozenset[str] = frozenset()
    """Those that it lacks. They may be an agent's logs, and so no part of its code."""
    replaced: set[str] = field(default_factory=set)
    """Those of them that the checkout has today's version of, for the evals' sake."""
    ignored: tuple[str, ...] = ()

    def bring(self, name: str) -> None:
        """Makes a file of the checkout what it is in the working tree, or removes it."""
        today, there = self.tree / name, self.checkout / name
        if not there.parent.resolve().is_relative_to(self.checkout):
            return  # Behind a link it is the user's own file.
        if there.is_symlink() or there.is_file():
            there.unlink()
        if today.is_file() and not there.exists():
            there.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(today, there)
        if name in self.changed:
            self.changed.remove(name)
            self.replaced.add(name)

    def counterpart_of_cwd(self) -> Path | None:
        here = Path.cwd().resolve()
        if not here.is_relative_to(self.tree):
            return here
        return there if (there := self.translate(here)).is_dir() else None

    def translate(self, path: str | Path) -> Path:
        return self.checkout / Path(path).relative_to(self.tree)


def prepare(
    repository: Repository, commit: str, project: Project, experiment: ExperimentPlan
) -> Workspace:
    """Checks the commit out, and brings in what grades the agent and what git does not keep."""
    tree, checkout = repository.top, repository.check_out(commit)
    changed = {
        file
        for name in repository.changed_since(commit)
        if _NOBODYS_WORK.isdisjoint(name.split("/"))
        for file in _either_side(name, tree, checkout)
        if not _alike(tree / file, checkout / file)
    }
    added = frozenset(name for name in changed if not (checkout / name).exists())
    workspace = Workspace(tree, checkout, changed, added, ignored=tuple(repository.ignored))
    _bring_ignored(workspace, Path(project.store))

    def names(paths: Iterable[str | Path]) -> set[str]:
        inside = (Path(os.path.normpath(p)) for p in paths if Path(p).is_relative_to(tree))
        return {path.relative_to(tree).as_posix() for path in inside if not path.is_dir()}

    dependencies, root = Dependencies(), project.root
    source = root / experiment.source
    modules = dependencies.closure([str(source)])
    agents = names(modules | loaded_by(modules))
    evals = {str(root / each.case.file) for each in experiment.evals} | {str(root / CONFIG_FILE)}
    datasets = {str(getattr(each.case.definition.rows, "path", "")) for each in experiment.evals}
    helpers = dependencies.closure(evals)
    folders = [
        root / "evals",
        *([root / project.config.workspace] if project.config.workspace else []),
    ]
    in_folders = {
        file
        for folder in folders
        if folder.is_relative_to(tree)
        for file in _either_side(folder.relative_to(tree).as_posix(), tree, checkout)
        # A module that is gone today may be part of the agent as it was.
        if (tree / file).exists() or not file.endswith(".py") or file.endswith("_eval.py")
    }
    todays = (names(helpers | loaded_by(helpers)) | in_folders) - agents | names(evals | datasets)
    # What is newer than the commit is needed if the evals import it, or if the experiment is new.
    needed = names(helpers) | (set() if workspace.translate(source).exists() else agents)
    todays |= {name for name in needed if not (checkout / name).exists()}
    for name in todays:
        workspace.bring(name)
    workspace.translate(root).mkdir(parents=True, exist_ok=True)
    env_file = (root / ENV_FILE).relative_to(tree)
    if not (checkout / env_file).exists():
        workspace.bring(env_file.as_posix())
    return workspace


def environment(workspace: Workspace, project: Project) -> tuple[dict[str, str], list[str]]:
    """The variables and `sys.path` for the checkout, where no path leads to today's code."""

    def moved(path: str) -> str:
        """An environment or a data folder inside the tree stays, since git does not keep it."""
        if not os.path.isabs(path) or not (real := Path(path).resolve()).is_relative_to(tree):
            return path
        name = real.relative_to(tree).as_posix()
        if is_under(name, workspace.ignored) or not workspace.translate(real).exists():
            return path
        return str(workspace.translate(real))

    tree = workspace.tree
    variables = {
        name: os.pathsep.join(map(moved, value.split(os.pathsep)))
        for name, value in project.variables.items()
        if name not in REPOSITORY_VARIABLES
    }
    variables |= {k: v for k, v in os.environ.items() if k.startswith(("EVALYARD_", "PREFECT_"))}
    search = [*_installed_from_tree(workspace), *(moved(os.path.abspath(p)) for p in sys.path)]
    # For a Python that the agent starts, which would find an editable install first.
    own = [entry for entry in search if Path(entry).is_relative_to(workspace.checkout)]
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [*own, variables.get("PYTHONPATH")]))
    return variables, search


def is_under(name: str, folders: Iterable[str]) -> bool:
    return any(name == folder or name.startswith(f"{folder}/") for folder in folders)


def _installed_from_tree(workspace: Workspace) -> Iterator[str]:
    """The folders of the checkout that hold the packages which pip took from the working tree."""
    for distribution in distributions():
        origin = urlparse(
            json.loads(distribution.read_text("direct_url.json") or "{}").get("url", "")
        )
        source = Path(url2pathname(origin.path)).resolve()
        if origin.scheme != "file" or not source.is_relative_to(workspace.tree):
            continue
        folder = workspace.translate(source) if source.is_dir() else workspace.checkout
        tops = {file.parts[0].removesuffix(".py") for file in distribution.files or ()}
        tops.update((distribution.read_text("top_level.txt") or "").split())
        for top in filter(str.isidentifier, tops - {"evalyard", "__pycache__"}):
            for parent in (folder, *sorted(folder.glob("*/"))):
                if (parent / top / "__init__.py").is_file() or (parent / f"{top}.py").is_file():
                    yield str(parent)
                    break


def _bring_ignored(workspace: Workspace, store: Path) -> None:
    """An agent needs its `.env`, its index and its `node_modules`, which no commit has."""
    room = MOST_COPIED
    for name in workspace.ignored:
        today, there = workspace.tree / name, workspace.checkout / name
        if today.name in _PRODUCTS or today.name.endswith(_PRODUCT_ENDINGS) or today == store:
            continue
        if os.path.lexists(there) or not there.parent.resolve().is_relative_to(workspace.checkout):
            continue
        there.parent.mkdir(parents=True, exist_ok=True)
        installed = today.name in _DEPENDENCIES or (today / "pyvenv.cfg").exists()
        if installed or today.is_symlink() or (size := _size(today, room)) > room:
            there.symlink_to(today)
            continue
        room -= size
        for file in _files(today):
            workspace.bring(file.relative_to(workspace.tree).as_posix())


def _size(path: Path, most: int) -> int:
    """Counts no further than `most`. A file counts as at least one block."""
    size = 0
    for file in _files(path):
        size += max(file.lstat().st_size, 4096)
        if size > most:
            break
    return size


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for parent, folders, files in os.walk(path):
        folders[:] = [
            name for name in folders if name not in ("__pycache__", ".git", *_DEPENDENCIES)
        ]
        yield from (Path(parent, name) for name in files)


def _either_side(name: str, *tops: Path) -> set[str]:
    """The files at or under this name, in the working tree or in the checkout."""
    present = (top for top in tops if (top / name).exists())
    return {file.relative_to(top).as_posix() for top in present for file in _files(top / name)}


def _alike(one: Path, other: Path) -> bool:
    """Comments and formatting make no difference to Python."""
    try:
        if filecmp.cmp(one, other, shallow=False):
            return True
        if one.suffix != ".py":
            return False
        return ast.dump(ast.parse(one.read_bytes())) == ast.dump(ast.parse(other.read_bytes()))
    except (OSError, SyntaxError, ValueError):
        return False
