"""What the hidden files and the command say should run, read on the host before anything does."""

import ast
import posixpath
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

_PYTHON_TESTS = re.compile(r"(^|/)(test[^/]*|[^/]*_tests?)\.py$")
_DEFINES_TESTS = re.compile(rb"\bdef test|\bclass \w*Test|TestCase\b|\bload_tests\b")
_JAVASCRIPT = re.compile(r"\.[cm]?[jt]sx?$")
_JAVASCRIPT_TEST = re.compile(r"""^(?:  |\t|    )?(?:test|it)\(\s*(["'])([^"'\\\n]+)\1\s*,""", re.M)
_BLOCK_COMMENT = re.compile(r"^\s*/\*.*?\*/", re.M | re.S)
_WORD = re.compile(r"""[^\s"'=;&|()<>]+""")
_FILTER = re.compile(r"\s(-k|--deselect|--ignore|--grep|--test-name-pattern)|pytest\b.*\s-m|::")
# Any other decorator may rename a test, run it elsewhere, or expect it to raise.
_PLAIN_DECORATOR = re.compile(
    r"(\w+\.)*(parametrize|skip|skipif|skipIf|skipUnless|xfail|expectedFailure|filterwarnings"
    r"|usefixtures|patch|patch\.\w+)\b(\(.*)?",
    re.S,
)
_MARK = re.compile(r"(pytest\.)?mark\.")
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class Declared(NamedTuple):
    """A test that a hidden file spells out."""

    name: str
    pytest_only: bool = False
    plain: bool = False
    """Nothing wraps it, so it cannot pass unless its function returns."""


@dataclass
class Declarations:
    """What `declared_in` found."""

    python_files: list[str] = field(default_factory=list)
    """The hidden Python files that hold tests, or that the command names."""
    python: list[Declared] = field(default_factory=list)
    javascript: list[str] = field(default_factory=list)
    filtered: bool = False
    """The command picks tests within files, so not all that are declared will run."""


def declared_in(files: Mapping[str, bytes], command: str) -> Declarations:
    """The tests of the hidden files that the command names, or of them all if it names none."""
    scripts = [path for path in _named(files, command) if path.endswith((".sh", ".bash"))]
    command = "\n".join([command, *(files[path].decode(errors="replace") for path in scripts)])
    named = _named(files, command)
    with_tests = {path for path, source in files.items() if _holds_tests(path, source)}
    chosen = with_tests & (named | _in_named_folders(files, command)) or with_tests
    python = sorted(path for path in chosen | named if path.endswith(".py"))
    modules = "|".join(re.escape(posixpath.basename(path)[:-3]) for path in python)
    by_class = re.search(rf"\b({modules})\.(?!py\b)\w", command) if python else None
    found = Declarations(python, filtered=bool(_FILTER.search(command) or by_class))
    for path in sorted(chosen):
        if path.endswith(".py"):
            found.python += _python_tests(path, files[path])
        else:
            found.javascript += _javascript_tests(files[path])
    return found


def _holds_tests(path: str, source: bytes) -> bool:
    if _JAVASCRIPT.search(path):
        return bool(_javascript_tests(source))
    return bool(_PYTHON_TESTS.search(path) and _DEFINES_TESTS.search(source))


def _words(command: str) -> set[str]:
    return {posixpath.normpath(word.partition("::")[0]) for word in _WORD.findall(command)}


def _named(files: Mapping[str, bytes], command: str) -> set[str]:
    """The files that the command names by path, by glob, or as a module."""
    words = _words(command)
    patterns = {word for word in words if "*" in word and word.strip("*/")}
    tails = {word.partition("/")[2] for word in words if word.startswith("$")}  # As in $PWD/x.py.
    modules = [f".{word}." for word in words if "/" not in word]
    named = set()
    for path in files:
        parts = path.split("/")
        spellings = {"/".join(parts[start:]) for start in range(len(parts))}
        module = parts[-1] if _PYTHON_TESTS.search(path) else ".".join(parts)
        module = f".{module.removesuffix('.py')}."
        if (
            spellings & (words | tails)
            or any(word.endswith(f"/{path}") for word in words)
            or any(fnmatchcase(path, pattern) for pattern in patterns)
            or (path.endswith(".py") and any(module in word for word in modules))
        ):
            named.add(path)
    return named


def _in_named_folders(files: Mapping[str, bytes], command: str) -> set[str]:
    folders = tuple(f"{word}/" for word in _words(command) if "/" in word)
    return {path for path in files if path.startswith(folders)}


def _javascript_tests(source: bytes) -> list[str]:
    text = _BLOCK_COMMENT.sub("", source.decode(errors="replace"))
    return [name for _, name in _JAVASCRIPT_TEST.findall(text)]


@lru_cache(maxsize=32)
def _parse(source: bytes) -> list[ast.stmt]:
    """Empty for syntax that this Python does not know, which the sandbox's may."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError):
        return []


def _python_tests(path: str, source: bytes) -> Iterator[Declared]:
    """Only those that are sure to be collected under this name. The runner reports the rest."""
    if re.search(rb"\b(__test__|load_tests)\b", source):
        return
    body = _parse(source)
    classes = [node for node in body if isinstance(node, ast.ClassDef)]
    deleted = {ast.unparse(one) for n in body if isinstance(n, ast.Delete) for one in n.targets}
    for function in _test_functions(body):
        yield Declared(f"{path}::{function.name}", True, _is_plain(function))
    for group in {node.name: node for node in classes if node.name not in deleted}.values():
        bases = [ast.unparse(base) for base in group.bases]
        is_case = any(base.endswith("TestCase") for base in bases)
        methods = {node.name for node in group.body if isinstance(node, _Function)}
        if not is_case and (bases or not group.name.startswith("Test") or "__init__" in methods):
            continue
        if group.keywords or not _keeps_its_name(group):
            continue
        plain = (
            set(bases) <= {"TestCase", "unittest.TestCase"}
            and _has_plain_decorators(group)
            and not methods & {"run", "__call__", "_callTestMethod"}
        )
        for method in _test_functions(group.body):
            name = f"{path}::{group.name}::{method.name}"
            yield Declared(name, not is_case, plain and _is_plain(method))


def _test_functions(body: list[ast.stmt]) -> list[_Function]:
    latest = {node.name: node for node in body if isinstance(node, _Function)}
    return [node for name, node in latest.items() if name[:4] == "test" and _keeps_its_name(node)]


def _keeps_its_name(node: _Function | ast.ClassDef) -> bool:
    decorators = map(ast.unparse, node.decorator_list)
    return all(_PLAIN_DECORATOR.fullmatch(one) or _MARK.match(one) for one in decorators)


def _has_plain_decorators(node: _Function | ast.ClassDef) -> bool:
    return all(_PLAIN_DECORATOR.fullmatch(ast.unparse(one)) for one in node.decorator_list)


def _is_plain(function: _Function) -> bool:
    yields = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function))
    return isinstance(function, ast.FunctionDef) and not yields and _has_plain_decorators(function)


def with_first_statement(source: bytes, statement: str) -> bytes:
    """The Python source with `statement` before its own code, and its line numbers as they were.

    Only a file whose very first line opens a block, such as a class, gains a line.
    """
    bom = b"\xef\xbb\xbf" if source.startswith(b"\xef\xbb\xbf") else b""
    lines, added = source.removeprefix(bom).splitlines(keepends=True), statement.encode()
    body = _parse(source)
    opening = [node for at, node in enumerate(body) if _must_stay_first(node, at)]
    if opening:
        row, column = (opening[-1].end_lineno or 1) - 1, opening[-1].end_col_offset
        if lines[row].isascii() or b"coding" not in b"".join(lines[:2]):
            lines[row] = lines[row][:column] + b"; " + added + lines[row][column:]
        else:  # Columns count UTF-8 bytes, and this file may be in another encoding.
            lines[row] = lines[row].rstrip() + b"; " + added + b"\n"
        return bom + b"".join(lines)
    futures = [at + 1 for at, line in enumerate(lines) if line.startswith(b"from __future__ ")]
    for row in range(max(futures, default=0), len(lines)):
        line = lines[row].strip()
        if row < 2 and re.match(rb"#!|#.*coding[:=]", line):
            continue
        if not line or line.startswith(b"#"):
            lines[row] = added + b"\n"
        elif line.startswith((b"import ", b"from ")):
            lines[row] = added + b"; " + lines[row]
        else:
            lines.insert(row, added + b"\n")
        return bom + b"".join(lines)
    return source + b"\n" + added + b"\n"


def _must_stay_first(node: ast.stmt, position: int) -> bool:
    if isinstance(node, ast.ImportFrom):
        return node.module == "__future__"
    return position == 0 and isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
