"""Finds a project's evals and experiments, and gives them their ids."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from evalyard.authoring.definitions import Eval, Experiment
from evalyard.model.errors import UsageError, did_you_mean
from evalyard.project.digests import digest_of_value
from evalyard.project.importing import import_file
from evalyard.project.loading import only
from evalyard.project.plan import Case, Project
from evalyard.project.source_code import code_digest, eval_hash
from evalyard.runtime.root import project_relative

_SUFFIX = "_eval.py"


def discover_evals(project: Project, files: Sequence[Path] = ()) -> list[Case]:
    """Every eval in discovery order, or only those of some `files`."""
    folder = project.root / "evals"
    cases: dict[str, Case] = {}
    for path in files or _files(folder, _SUFFIX):
        file, module = project_relative(path), import_file(path)
        source = code_digest(path.read_bytes())
        stem = path.relative_to(folder).as_posix().removesuffix(_SUFFIX)
        for name, definition in _definitions(module, file).items():
            base = stem if name == "test" else f"{stem}/{name}"
            for case in cases_of(base, definition, file, source, len(cases)):
                if case.id in cases:
                    raise UsageError(_duplicate(case.id, file, cases[case.id].file))
                cases[case.id] = case
    if not cases:
        raise UsageError(f"There is no eval in {folder}. An eval's file name ends in {_SUFFIX}.")
    return list(cases.values())


def cases_of(base: str, definition: Eval, file: str, source: str, first: int) -> list[Case]:
    """One case for each of the definition's rows. `source` is the digest of its code."""
    metadata = digest_of_value(definition.metadata)
    cases: dict[str, Case] = {}
    for position, (id, arguments) in enumerate(_expand(base, definition, file), first):
        if id in cases:
            raise UsageError(_duplicate(id, file, file))
        row_hash = digest_of_value(arguments[0]) if arguments else None
        hashes = row_hash, eval_hash(source, metadata, row_hash)
        cases[id] = Case(id, position, definition, file, arguments, *hashes)
    return list(cases.values())


def experiment_files(project: Project) -> dict[str, Path]:
    """Each experiment's file, by id. Nothing is imported, so one broken file stops only itself."""
    folder = project.root / "experiments"
    return {
        path.relative_to(folder).with_suffix("").as_posix(): path
        for path in _files(folder, ".py")
        if not path.name.startswith("_")
    }


def load_experiment(path: Path) -> Experiment:
    module = import_file(path)
    # A file may import another's experiment to vary it; its own is the one named `experiment`.
    named = getattr(module, "experiment", None)
    return named if isinstance(named, Experiment) else only(Experiment, module, "define_experiment")


def _files(folder: Path, suffix: str) -> list[Path]:
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if _is_source_folder(Path(parent, name))]
        found += [Path(parent, n) for n in names if n.endswith(suffix) and not n.startswith(".")]
    return sorted(found)


def _is_source_folder(path: Path) -> bool:
    skipped = path.name.startswith(".") or path.name in ("node_modules", "__pycache__")
    loops = path.is_symlink() and any(
        p.resolve().is_relative_to(path.resolve()) for p in path.parents
    )
    return not skipped and not loops and not (path / "pyvenv.cfg").exists()


def _definitions(module: ModuleType, file: str) -> dict[str, Eval]:
    """The module's own evals by name. A dict of evals, as a loader makes, gives its keys."""
    found: dict[str, Eval] = {}
    for name, value in vars(module).items():
        if isinstance(value, Eval):
            if not _from_another_eval_file(value, module):
                found[name] = value
        elif isinstance(value, dict) and name != "__builtins__":
            found.update({str(k): v for k, v in value.items() if isinstance(v, Eval)})
    if not found:
        raise UsageError(f"{file} holds no eval. Put @define_eval above its `async def test(t)`.")
    return found


def _from_another_eval_file(definition: Eval, module: ModuleType) -> bool:
    home = getattr(definition.test, "__module__", module.__name__)
    return home != module.__name__ and home.startswith("evals.") and home.endswith("_eval")


def _expand(base: str, definition: Eval, file: str) -> Iterator[tuple[str, tuple[Any, ...]]]:
    if definition.rows is None:
        yield base, ()
        return
    if not definition.rows:
        raise UsageError(f"{file}: the dataset of {base!r} has no rows.")
    for number, row in enumerate(definition.rows):
        try:
            key = f"{number:04}" if definition.key is None else _key(definition, row)
        except Exception as error:
            cause = error if isinstance(error, UsageError) else f"key= raised {error!r}."
            raise UsageError(f"{file}: row {number + 1} of {base!r}: {cause}") from error
        yield f"{base}/{key}", (row,)


def _key(definition: Eval, row: Any) -> str:
    if callable(definition.key):
        value = definition.key(row)
    else:
        column = str(definition.key)
        columns = row if isinstance(row, Mapping) else dir(row)
        if column not in columns:
            hint = did_you_mean(column.lower(), map(str, columns))
            kind = "column" if isinstance(row, Mapping) else f"field of {type(row).__name__}"
            raise UsageError(f"there is no {kind} called {column!r} for key=.{hint}")
        value = row[column] if isinstance(row, Mapping) else getattr(row, column)
    key = "" if value is None else str(value).strip()
    if not key or not key.replace("\xa0", " ").replace("\u3000", " ").isprintable():
        raise UsageError(f"its key is {value!r}, and a key must be printable text.")
    return key


def _duplicate(id: str, file: str, other: str) -> str:
    if file == other:
        return f"{file}: the id {id!r} occurs twice. Give each row a key of its own."
    return f"{file} and {other} both give the id {id!r}. Rename one."
