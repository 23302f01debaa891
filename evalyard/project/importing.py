"""Imports a project's files as real modules, noting what each one reads."""

import ast
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from evalyard.authoring.asserts import instrument
from evalyard.model.errors import UsageError
from evalyard.runtime import inputs
from evalyard.runtime.root import (
    is_library_file,
    is_project_file,
    project_relative,
    project_root,
    set_project_root,
)

_ALWAYS_AFRESH = ("evals", "experiments", "evalyard_config")

files_read: dict[str, set[str]] = {}
"""What each project module read while it was imported, by the module's path."""


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType | None:
        if not project_relative(self.path).startswith(f"evals{os.sep}"):
            return super().get_code(fullname)
        tree = instrument(ast.parse(self.get_data(self.path), self.path))
        return compile(tree, self.path, "exec", dont_inherit=True)

    def path_stats(self, path: str) -> Mapping[str, Any]:
        # In whole seconds, cached bytecode would outlive an edit made within the same second.
        stat = os.stat(path)
        return {"mtime": stat.st_mtime_ns & 0xFFFFFFFF, "size": stat.st_size}

    def exec_module(self, module: ModuleType) -> None:
        inputs.register(self.path)
        with inputs.tracking(note_readers=True) as files_read[self.path]:
            super().exec_module(module)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and type(spec.loader) is SourceFileLoader and is_project_file(spec.loader.path):
            spec.loader = _Loader(name, os.path.normpath(spec.loader.path))
        return spec


def enter(root: Path) -> None:
    """Makes this the project. Whatever was imported from a project before is imported afresh."""
    _forget([name for name, module in sys.modules.copy().items() if _is_ours(module)])
    files_read.clear()
    inputs.read_by.clear()
    importlib.invalidate_caches()
    set_project_root(root)
    inputs.watch_reads()
    if sys.path[:1] != [str(root)]:
        sys.path.insert(0, str(root))
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)


@contextmanager
def visit(root: Path) -> Iterator[frozenset[str]]:
    """Leaves the caller's modules and import system as they were, whatever is entered meanwhile.

    It gives the project files that the caller has imported already. The project shares those
    modules, as any Python code would, so that a test's patches hold.
    """
    names = {entry.partition(".")[0] for entry in os.listdir(root)}
    hidden = {
        name: module
        for name, module in sys.modules.copy().items()
        if _is_ours(module) or (name.partition(".")[0] in names and _is_in_the_way(name, root))
    }
    _forget(list(hidden))
    outer_root, known = set_project_root(root), set(sys.modules)
    path, had_finder, import_module = (
        list(sys.path),
        _Finder in sys.meta_path,
        importlib.import_module,
    )
    outer_files, outer_readers = dict(files_read), dict(inputs.read_by)
    try:
        yield frozenset(filter(None, map(inputs.source_of, known)))
    finally:
        _forget([name for name in sys.modules.keys() - known if _is_from(name, root, names)])
        for name, module in hidden.items():
            sys.modules[name] = module
            parent, _, child = name.rpartition(".")
            if parent in sys.modules:
                setattr(sys.modules[parent], child, module)
        sys.path[:], importlib.import_module = path, import_module
        if not had_finder and _Finder in sys.meta_path:
            sys.meta_path.remove(_Finder)
        files_read.clear()
        files_read.update(outer_files)
        inputs.read_by.clear()
        inputs.read_by.update(outer_readers)
        set_project_root(outer_root)


def _is_ours(module: object) -> bool:
    return isinstance(module, ModuleType) and type(vars(module).get("__loader__")) is _Loader


def _is_in_the_way(name: str, root: Path) -> bool:
    """Whether the caller's module must give way to the project's file of the same name."""
    if name.partition(".")[0] in _ALWAYS_AFRESH:
        return True
    file = getattr(sys.modules[name], "__dict__", {}).get("__file__") or ""
    stem = root.joinpath(*name.split("."))
    own = [path for path in (f"{stem}.py", str(stem / "__init__.py")) if os.path.isfile(path)]
    return bool(file and own) and os.path.realpath(file) not in own and not is_library_file(file)


def _is_from(name: str, root: Path, names: set[str]) -> bool:
    """Whether the module is a file of the project, or one of its folders with no `__init__.py`."""
    if inputs.source_of(name):
        return True
    spec = getattr(sys.modules[name], "__dict__", {}).get("__spec__")
    is_folder = spec is not None and spec.origin is None and name.partition(".")[0] in names
    return is_folder and root.joinpath(*name.split(".")).is_dir()


def _forget(names: Sequence[str]) -> None:
    for name in names:
        module = sys.modules.pop(name)
        parent, _, child = name.rpartition(".")
        if getattr(sys.modules.get(parent), "__dict__", {}).get(child) is module:
            delattr(sys.modules[parent], child)


def module_name(path: Path) -> str:
    # A dot, as in `gpt-4.1.py`, would put the module in a package that does not exist.
    parts = path.relative_to(project_root()).with_suffix("").parts
    return ".".join(part.replace(".", "%2E") for part in parts)


def import_file(path: Path) -> ModuleType:
    """Imports a project file under its dotted path, so that two may share a base name."""
    name = module_name(path)
    known = sys.modules.get(name)
    if known is not None and known.__file__ == str(path):
        return known
    loader = _Loader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        raise UsageError(_problem(path, error)) from error
    return module


def name_clash(error: ImportError | AttributeError) -> UsageError | None:
    """The cause, if Evalyard or a library imported a project's file in place of its own module."""
    name = error.name if isinstance(error, ImportError) else getattr(error.obj, "__name__", None)
    top = str(name).partition(".")[0]
    loader = getattr(sys.modules.get(top), "__loader__", None)
    if not isinstance(loader, _Loader):
        return None
    return UsageError(
        f"{project_relative(loader.path)} is imported in place of the module `{top}`, "
        "which Evalyard needs. Give yours another name."
    )


def _problem(path: Path, error: BaseException) -> str:
    places = [
        f"{project_relative(frame.filename)}:{frame.lineno}"
        for frame in traceback.extract_tb(error.__traceback__)
        if is_project_file(frame.filename)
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
