"""Shows the API reference the names that a package exports lazily, through its `__init__.pyi`."""

import ast
from pathlib import Path
from typing import Any

import griffe


class PublicNames(griffe.Extension):
    def on_module(self, *, mod: griffe.Module, **kwargs: Any) -> None:
        if not isinstance(mod.filepath, Path) or not mod.filepath.with_suffix(".pyi").exists():
            return
        stub = ast.parse(mod.filepath.with_suffix(".pyi").read_text())
        mod.exports = [node.asname for node in ast.walk(stub) if isinstance(node, ast.alias)]
