"""What an attempt depended on, beyond what its fingerprint covers."""

import ast
import os
from collections.abc import Iterator
from functools import cached_property

from evalyard.project.dependencies import Dependencies, loaded_by
from evalyard.project.digests import DOUBTFUL, digests_of_files, doubtful_digest
from evalyard.project.environment import ENV_FILE, is_setting
from evalyard.project.importing import files_read
from evalyard.project.loading import CONFIG_FILE
from evalyard.runtime import inputs
from evalyard.runtime.root import is_project_file, project_relative, project_root

# A line that has read more files than this, and reads again, is taken to keep none of them.
_MOST_KEPT = 32
_LONGEST_PATH = 255
_READS_VARIABLE = ("environ", "environ.get", "getenv")


def note_read(noted: dict[str, str], path: str) -> None:
    """Hashes a file as an attempt reads it, since it may be edited before the attempt ends."""
    if path not in noted:
        (noted[path],) = digests_of_files([path]).values()


class Footprint:
    """Serves the attempts of one eval file under one experiment."""

    def __init__(
        self,
        dependencies: Dependencies,
        files: tuple[str, str],
        datasets: set[str],
        first_digests: dict[str, str],
        *,
        reusable: bool,
    ) -> None:
        """`first_digests` is shared by the plan, and has each file as it was first read."""
        self._dependencies = dependencies
        self._modules = dependencies.closure(files)
        self._covered = self._modules | loaded_by(self._modules) | datasets
        self._first = first_digests
        self._reusable = reusable

    def digests(self, noted: dict[str, str]) -> dict[str, str]:
        """Of the files that the attempt read, and of those that it may have had from memory."""
        noted = noted.copy()  # A thread that outlived its attempt may still be reading.
        read = set(noted)
        found = digests_of_files(read)
        for path in read - inputs.written:
            if found[name := project_relative(path)] != noted[path]:
                # A folder that has changed, or a file that is gone, may be the attempt's doing.
                found[name] = noted[path] if os.path.isfile(path) else DOUBTFUL + noted[path]
        for name, digest in found.items():
            self._first.setdefault(name, digest)
        kept = self._kept(read) - read
        for path in kept:
            name = project_relative(path)
            if name not in self._first:
                self._first.update(digests_of_files([path]))
            found[name] = self._first[name]
        for path in (read | kept) & inputs.written:
            found[project_relative(path)] = DOUBTFUL + found[project_relative(path)]
        return self._doubtful | found if self._reusable else found

    def _kept(self, read: set[str]) -> set[str]:
        """What these modules read for earlier callers, such as a prompt behind `@cache`."""
        files: set[str] = set()
        done: set[str] = set()
        modules = {inputs.ANY_MODULE, *self._modules}
        while True:
            # A module that is imported by a computed name shows only now.
            if late := (files_read.keys() & (files | read)) - modules:
                files |= (late := self._dependencies.closure(late))
                modules |= late
            if not (readers := (inputs.read_by.keys() & modules) - done):
                return files - self._covered
            done |= readers
            for module in readers:
                for paths in list(inputs.read_by[module].values()):
                    if len(paths) <= _MOST_KEPT or paths.isdisjoint(read):
                        files |= paths

    @cached_property
    def _doubtful(self) -> dict[str, str]:
        """The config, variables, and files that only a C library or another program reads."""
        config = self._dependencies.closure([str(project_root() / CONFIG_FILE)])
        names = {ENV_FILE, *map(project_relative, (config | loaded_by(config)) - self._covered)}
        for module in self._modules | config:
            for node in self._dependencies.nodes(module):
                if variable := _variable_read_by(node):
                    names.add(f"${variable}")
                elif module in self._modules and isinstance(node, ast.Constant):
                    named = set(_files_named(node.value, module)) - self._covered - inputs.written
                    names.update(map(project_relative, named))
        return {name: doubtful_digest(name) for name in sorted(names)}


def _variable_read_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Subscript):
        source, name = node.value, node.slice
    elif isinstance(node, ast.Call) and node.args:
        source, name = node.func, node.args[0]
    else:
        return None
    if not (isinstance(name, ast.Constant) and isinstance(name.value, str)):
        return None
    reads = ast.unparse(source).removeprefix("os.") in _READS_VARIABLE
    return name.value if reads and is_setting(name.value) else None


def _files_named(text: object, module: str) -> Iterator[str]:
    if isinstance(text, str) and "." in text and len(text) <= _LONGEST_PATH:
        for folder in (project_root(), os.path.dirname(module)):
            path = os.path.normpath(os.path.join(folder, text))
            if is_project_file(path) and os.path.isfile(path):
                yield path
