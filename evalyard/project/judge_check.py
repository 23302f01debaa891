"""Tries the judges before any agent is paid, and stops a run whose evals need one that fails."""

import ast
import asyncio
import inspect
import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from evalyard.model.errors import UsageError
from evalyard.project.plan import PlannedEval
from evalyard.runtime.root import project_root
from evalyard.scoring.judges import Judges

_ASKING = {"judge", "from_autoevals"}


async def check_judges(
    judges: Judges, evals: Iterable[PlannedEval], notice: Callable[[str], None]
) -> None:
    """Raises `UsageError` for a judge that is needed and gives no grade."""
    defined = {id(each.case.definition): each for each in evals}.values()
    configured = list(dict.fromkeys(each.judge for each in defined if each.judge.model))
    problems = await asyncio.gather(*map(judges.probe, configured))
    for judge, problem in zip(configured, problems, strict=True):
        if problem is None:
            continue
        if _need_a_judge(each.case.definition.test for each in defined if each.judge == judge):
            raise UsageError(f"Nothing was run, because {judge.model} cannot judge: {problem}")
        notice(problem)


def _need_a_judge(tests: Iterable[Any]) -> bool:
    """Whether a test, or project code that it names, has a judge that is not `.optional()`."""
    seen: set[int] = set()
    for test in tests:
        for statement in _statements(test, seen):
            names = set(_names(statement))
            if names & _ASKING and "optional" not in names:
                return True
    return False


def _statements(code: Any, seen: set[int]) -> Iterator[ast.stmt]:
    """The simple statements of a function, class or module, and of the project's that it names."""
    if id(code) in seen:
        return
    seen.add(id(code))
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(code)))
    except (OSError, TypeError, SyntaxError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.stmt) and not hasattr(node, "body"):
            yield node
    scope = getattr(inspect.unwrap(code), "__globals__", {})
    for name in set(_names(tree)) & scope.keys():
        if _is_the_projects(scope[name]):
            yield from _statements(scope[name], seen)


def _is_the_projects(value: Any) -> bool:
    with suppress(TypeError, OSError):
        file = inspect.getfile(value)
        return file.startswith(str(project_root())) and "site-packages" not in file
    return False


def _names(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.Name):
            yield node.id
