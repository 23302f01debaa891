"""Imports a project's files as real modules, noting what each one reads."""

import ast
import importlib.util
import os
import sys
import traceback
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from evalyard.authoring.asserts import instrument
from evalyard.model.errors import UsageError
from evalyard.runtime import inputs
from evalyard.runtime.root import is_project_file, project_relative, project_root, set_project_root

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
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and type(vars(module).get("__loader__")) is _Loader:
            del sys.modules[name]
    files_read.clear()
    inputs.read_by.clear()
    importlib.invalidate_caches()
    set_project_root(root)
    inputs.watch_reads()
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)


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
