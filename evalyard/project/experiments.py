"""From the names that users give to the experiments in a project's files, cells included."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from evalyard.authoring.definitions import Experiment
from evalyard.model.errors import UsageError
from evalyard.project.discovery import experiment_files, load_experiment
from evalyard.project.plan import Project
from evalyard.project.selection import select_experiments


class Defined(NamedTuple):
    """One experiment, and where it comes from."""

    definition: Experiment
    file: Path | None
    """`None` if it was given as an object."""
    matrix: str | None = None
    """The group that it is a cell of."""


def expand(name: str, definition: Experiment, file: Path | None) -> dict[str, Defined]:
    """By id, the experiment itself or the cells of its matrix."""
    if definition.matrix is None:
        return {name: Defined(definition, file)}
    return {f"{name}/{cell}": Defined(one, file, name) for cell, one in definition.cells().items()}


def load_experiments(project: Project, selectors: Sequence[str | None]) -> dict[str, Defined]:
    """By id. `None` selects all. Only the files that are selected are imported."""
    files = experiment_files(project)
    loaded: dict[str, dict[str, Defined]] = {}

    def load(name: str) -> dict[str, Defined]:
        if name not in loaded:
            loaded[name] = expand(name, load_experiment(files[name]), files[name])
            for id in loaded[name].keys() & files.keys() - {name}:
                raise UsageError(
                    f"experiments/{id}.py has the id of a cell of experiments/{name}.py. Rename it."
                )
        return loaded[name]

    chosen: dict[str, Defined] = {}
    for selector in selectors:
        group = (selector or "").rpartition("/")[0]
        if selector not in files and group in files and group not in load(group):
            others = [name for name in files if name.startswith(f"{group}/")]
            for id in select_experiments([*load(group), *others], selector):
                chosen |= load(id) if id in files else {id: load(group)[id]}
        else:
            for name in select_experiments(files, selector):
                chosen |= load(name)
    return chosen


def file_of(project: Project, id: str) -> str | None:
    """The name of the file that would define this experiment or cell, if there is one."""
    files = experiment_files(project)
    return next((name for name in (id, id.rpartition("/")[0]) if name in files), None)
