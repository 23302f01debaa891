"""What a project file depends on: the project modules it imports, and the files they load."""

import ast
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from evalyard.project.digests import digest_of_value, digests_of_files
from evalyard.project.importing import files_read
from evalyard.runtime.root import is_project_file, project_root


class Dependencies:
    def __init__(self) -> None:
        self._trees: dict[str, ast.Module] = {}

    def digest(self, file: str, datasets: Iterable[object] = ()) -> str:
        """Changes when the file or anything that it imports or loads changes.

        A file behind one of `datasets` is left out if it serves as nothing but `rows=`, because
        each row is hashed by itself.
        """
        modules = self._closure(file)
        loaded = {path for module in modules for path in files_read.get(module, ())}
        per_row = {str(getattr(rows, "path", "")) for rows in datasets if self._once(file, rows)}
        elsewhere = {path for module in modules - {file} for path in files_read.get(module, ())}
        return digest_of_value(digests_of_files(modules | (loaded - per_row) | elsewhere))

    def _closure(self, file: str) -> set[str]:
        found, queue = {file}, [file]
        while queue:
            new = set(self._imports(queue.pop())) - found
            found |= new
            queue += new
        return found

    def _tree(self, file: str) -> ast.Module:
        if file not in self._trees:
            try:
                self._trees[file] = ast.parse(Path(file).read_bytes())
            except SyntaxError:  # It is imported only inside a function, and will fail there.
                self._trees[file] = ast.parse("")
        return self._trees[file]

    def _imports(self, file: str) -> Iterator[str]:
        """Read from the source, so that an import inside a function counts too."""
        for node in ast.walk(self._tree(file)):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield from _module_files(alias.name, None)
            elif isinstance(node, ast.ImportFrom):
                base = Path(file).parents[node.level - 1] if node.level else None
                for alias in node.names:
                    yield from _module_files(f"{node.module or ''}.{alias.name}", base)

    def _once(self, file: str, rows: object) -> bool:
        """Whether the module uses these rows in one place only, which is then `rows=`."""
        nodes = list(ast.walk(self._tree(file)))
        uses = Counter(n.id for n in nodes if isinstance(n, ast.Name) and type(n.ctx) is ast.Load)
        texts = [n.value for n in nodes if isinstance(n, ast.Constant) and type(n.value) is str]
        name = Path(getattr(rows, "path", "")).name
        names = [key for key, value in _globals(file).items() if value is rows]
        return sum(text.endswith(name) for text in texts) <= 1 and sum(uses[n] for n in names) <= 1


def _globals(file: str) -> dict[str, object]:
    name = ".".join(Path(file).relative_to(project_root()).with_suffix("").parts)
    return vars(sys.modules[name])


def _module_files(dotted: str, base: Path | None) -> Iterator[str]:
    """The project files that importing this name runs: the module and its packages."""
    parts = [part for part in dotted.split(".") if part]
    folders = [base] if base else [project_root(), *filter(is_project_file, sys.path)]
    for folder in folders:
        for depth in range(0 if base else 1, len(parts) + 1):
            stem = Path(folder, *parts[:depth])
            for path in (f"{stem}.py", str(stem / "__init__.py")):
                if is_project_file(path) and Path(path).is_file():
                    yield path
