"""What a project file depends on: the project modules it imports, and the files they load."""

import ast
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from evalyard.project.digests import digest_of_value, digests_of_files
from evalyard.project.importing import files_read, module_name
from evalyard.runtime.inputs import source_of
from evalyard.runtime.root import is_project_file, project_root


class Dependencies:
    def __init__(self) -> None:
        self._trees: dict[str, ast.Module] = {}
        self._imported: dict[str, set[str]] = {}

    def digest(self, file: str, datasets: Iterable[object] = ()) -> str:
        """Changes when the file or anything that it imports or loads changes.

        A file behind one of `datasets` is left out if it serves as nothing but `rows=`, because
        each row is hashed by itself.
        """
        modules = self.closure([file])
        per_row = {str(getattr(rows, "path", "")) for rows in datasets if self._once(file, rows)}
        own = files_read.get(file, set()) - per_row
        return digest_of_value(digests_of_files(modules | own | loaded_by(modules - {file})))

    def closure(self, files: Iterable[str]) -> set[str]:
        """These modules and those that they import, by a statement or by a computed name."""
        found = set(files)
        queue = list(found)
        while queue:
            file = queue.pop()
            if file not in self._imported:
                self._imported[file] = set(self._imports(file))
            new = (self._imported[file] | files_read.keys() & files_read.get(file, ())) - found
            found |= new
            queue += new
        return found

    def nodes(self, file: str) -> Iterator[ast.AST]:
        return ast.walk(self._tree(file))

    def _tree(self, file: str) -> ast.Module:
        if file not in self._trees:
            try:
                self._trees[file] = ast.parse(Path(file).read_bytes())
            except (SyntaxError, OSError):  # An import inside a function will fail there.
                self._trees[file] = ast.parse("")
        return self._trees[file]

    def _imports(self, file: str) -> Iterator[str]:
        """Read from the source, so that an import inside a function counts too."""
        for node in self.nodes(file):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield from _module_files(alias.name, None)
            elif isinstance(node, ast.ImportFrom):
                base = Path(file).parents[node.level - 1] if node.level else None
                for alias in node.names:
                    yield from _module_files(f"{node.module or ''}.{alias.name}", base)

    def _once(self, file: str, rows: object) -> bool:
        """Whether the module uses these rows in one place only, which is then `rows=`."""
        nodes = list(self.nodes(file))
        uses = Counter(n.id for n in nodes if isinstance(n, ast.Name) and type(n.ctx) is ast.Load)
        texts = [n.value for n in nodes if isinstance(n, ast.Constant) and type(n.value) is str]
        name = Path(getattr(rows, "path", "")).name
        module = vars(sys.modules[module_name(Path(file))])
        names = [key for key, value in module.items() if value is rows]
        return sum(text.endswith(name) for text in texts) <= 1 and sum(uses[n] for n in names) <= 1


def loaded_by(modules: Iterable[str]) -> set[str]:
    return {path for module in modules for path in files_read.get(module, ())}


def _module_files(dotted: str, base: Path | None) -> Iterator[str]:
    """The project files that importing this name runs: the module and its packages."""
    parts = [part for part in dotted.split(".") if part]
    on_path = [Path(entry) for entry in map(os.path.abspath, sys.path) if is_project_file(entry)]
    folders = [base] if base else [project_root(), *on_path]
    # An editable install may find a package with no entry on `sys.path`.
    if not base and (source := source_of(parts[0])):
        folders.append(Path(source).parents[source.endswith("__init__.py")])
    for folder in folders:
        for depth in range(0 if base else 1, len(parts) + 1):
            stem = Path(folder, *parts[:depth])
            for path in (f"{stem}.py", str(stem / "__init__.py")):
                if is_project_file(path) and Path(path).is_file():
                    yield path
