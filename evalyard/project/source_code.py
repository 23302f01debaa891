"""What Python source says, apart from its comments and formatting."""

import ast
from functools import lru_cache
from typing import Any

from evalyard.project.digests import digest_of_value
from evalyard.runtime.digest import digest

HASH_PREFIX = "2-"
"""Begins an eval's hash. The first release's had no prefix, and covered the file's bytes."""


def eval_hash(code: str, metadata: str, row_hash: str | None) -> str:
    """From the `code_digest` of an eval's file and the digests of its metadata and its row."""
    return HASH_PREFIX + digest(code, metadata, row_hash or "")


@lru_cache(maxsize=256)
def code_digest(source: str | bytes) -> str:
    """Equal in every version of Python, whatever the comments, layout and order of imports."""
    try:
        module = ast.parse(source)
    except (SyntaxError, ValueError):
        return digest(source)
    imports: set[str] = set()
    rest = []
    for node in module.body[ast.get_docstring(module) is not None :]:
        if isinstance(node, ast.Import | ast.ImportFrom):
            origin = getattr(node, "level", 0), getattr(node, "module", None)
            imports.update(repr((*origin, alias.name, alias.asname)) for alias in node.names)
        else:
            rest.append(_plain(node))
    return digest_of_value([sorted(imports), rest])


def _plain(node: Any) -> Any:
    """Unlike `ast.dump`, it leaves out empty fields, of which each version of Python has more."""
    if isinstance(node, list):
        return [_plain(item) for item in node]
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if not isinstance(node, ast.AST):
        return node
    fields = {name: value for name, value in ast.iter_fields(node) if value not in (None, [])}
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        docstring = ast.get_docstring(node)
        fields["body"] = node.body[docstring is not None :]
        # An eval's docstring only describes it. That of a tool or a schema may reach the model.
        if docstring and not any("define_eval" in ast.unparse(one) for one in node.decorator_list):
            fields["docstring"] = docstring.split()
    return [type(node).__name__, {name: _plain(value) for name, value in fields.items()}]


@lru_cache(maxsize=4096)
def normalised(statement: str) -> str:
    """A statement in one standard layout, or with its spaces evened out if it does not parse."""
    try:
        return ast.unparse(ast.parse(statement.strip())) or statement
    except (SyntaxError, ValueError):
        return " ".join(statement.split())


def statements_by_line(source: str) -> dict[int, str]:
    """The simple statement that each line is part of, `normalised`."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return {}
    found: dict[int, str] = {}
    for node in nodes:
        if isinstance(node, ast.stmt) and not hasattr(node, "body") and not hasattr(node, "cases"):
            lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
            found.update(dict.fromkeys(lines, ast.unparse(node)))
    return found
