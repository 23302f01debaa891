"""Evals and experiments that are given to `evalyard.run` as objects, and so need no file."""

import inspect
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from textwrap import dedent
from typing import Self, TypeVar

from evalyard.authoring.asserts import instrument_function
from evalyard.authoring.definitions import Eval, Experiment
from evalyard.model.errors import UsageError
from evalyard.project.discovery import cases_of
from evalyard.project.plan import Case
from evalyard.project.source_code import code_digest
from evalyard.runtime.root import project_relative

T = TypeVar("T", Eval, Experiment)


@dataclass(frozen=True)
class Selection:
    """The first two arguments of `evalyard.run`, sorted into names and objects."""

    selectors: tuple[str, ...] = ()
    experiments: dict[str, Experiment] = field(default_factory=dict)
    filters: tuple[str, ...] = ()
    evals: dict[str, Eval] = field(default_factory=dict)

    @classmethod
    def of(cls, experiments: object, evals: object) -> Self:
        return cls(*_sort(experiments, Experiment), *_sort(evals, Eval))

    @property
    def has_objects(self) -> bool:
        return bool(self.experiments or self.evals)

    def cases(self) -> list[Case]:
        """The evals that are objects, with their `assert` statements made to count."""
        cases: list[Case] = []
        for name, definition in self.evals.items():
            code = getattr(inspect.unwrap(definition.test), "__code__", None)
            path, source = (code.co_filename, repr(code.co_code)) if code else ("", "")
            with suppress(OSError, TypeError):
                source = inspect.getsource(definition.test)
            file = project_relative(path) if os.path.isfile(path) else os.path.basename(path)
            counted = definition.model_copy(update={"test": instrument_function(definition.test)})
            cases += cases_of(name, counted, file, code_digest(dedent(source)), len(cases))
        return cases


def _sort(given: object, kind: type[T]) -> tuple[tuple[str, ...], dict[str, T]]:
    """The strings in an argument, and its objects by id."""
    argument, maker = f"{kind.__name__.lower()}s", f"define_{kind.__name__.lower()}"
    if given is None:
        return (), {}
    if isinstance(given, Mapping):
        items = [(str(id), value) for id, value in given.items()]
    else:
        items = [("", value) for value in (given if isinstance(given, list | tuple) else [given])]
    if not items:
        raise UsageError(f"{argument} is empty. Leave it out to run them all.")
    names: list[str] = []
    objects: dict[str, T] = {}
    for id, value in items:
        if isinstance(value, str) and not id:
            names.append(value)
        elif not isinstance(value, kind):
            raise UsageError(
                f"{argument} takes ids, or what {maker} returns, not a {type(value).__name__}."
            )
        elif (id := id or _default_id(value)) in objects:
            raise UsageError(
                f"Two {argument} would have the id {id!r}. "
                f'Name them in a dict, as in {argument}={{"a": first, "b": second}}.'
            )
        else:
            objects[id] = value
    return tuple(names), objects


def _default_id(definition: Eval | Experiment) -> str:
    if isinstance(definition, Eval):
        return getattr(definition.test, "__name__", "test")
    if definition.matrix:
        return "matrix"
    return "-".join(filter(None, [definition.agent.name, definition.model]))
