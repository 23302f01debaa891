"""What an editor shows for each public name: a docstring, and a signature with every keyword."""

import ast
import dataclasses
import inspect
import re
import subprocess
import sys
from importlib import import_module
from importlib.metadata import version
from itertools import pairwise
from typing import Unpack, get_args, get_origin, get_overloads, is_typeddict

from pydantic import BaseModel

from evalyard import EvalContext
from evalyard.adapters.context import AgentSession, History, Signal
from evalyard.api import RunFlags
from evalyard.authoring.diff_view import Diff
from evalyard.authoring.handle import Handle
from evalyard.authoring.judging import Judge
from evalyard.authoring.sandbox_view import SandboxView
from evalyard.authoring.session import Session
from evalyard.authoring.turn_view import TurnView
from evalyard.expect import Matcher
from evalyard.flows.options import RunOptions
from evalyard.results import Results
from evalyard.sandboxes import Sandbox
from tests.support import REPOSITORY

MODULES = re.findall(r"^\| `(evalyard[.\w]*)`", (REPOSITORY / "docs/public.md").read_text(), re.M)
# Users are handed these, and never call their constructors.
GIVEN = {EvalContext, Session, TurnView, Handle, Judge, SandboxView, Diff}
GIVEN |= {Sandbox, Signal, AgentSession, History, Matcher, Results}
# Its keywords are those of whichever scorer it is given.
OPEN_ENDED = {"from_autoevals"}


def exported():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isfunction(value) or inspect.isclass(value):
                yield value


def methods(cls):
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        member = inspect.unwrap(getattr(member, "fget", member))
        ours = inspect.isfunction(member) and member.__module__.startswith("evalyard")
        if ours and member.__name__ != "<lambda>" and not name.startswith(("_", "test_")):
            yield (
                name,
                getattr(member, "__doc__", None) or inspect.getdoc(getattr(cls, name)),
                member,
            )


def undocumented(names, doc):
    """A name counts in an `Args:` list, or in backticks in a sentence."""
    return [name for name in names if not re.search(rf"`{name}\b|^ +\**{name}:", doc, re.M)]


def faults_of_function(function, doc):
    if not doc:
        return ["no docstring"]
    if "for Evalyard's own use" in doc:
        return []
    faults = []
    for form in get_overloads(function) or [function]:
        for one in inspect.signature(form).parameters.values():
            if one.kind is not one.VAR_KEYWORD:
                faults += undocumented({one.name} - {"self"}, doc)
            elif get_origin(one.annotation) is Unpack:
                (options,) = get_args(one.annotation)
                faults += undocumented(fields_without_a_docstring(options), doc + own_doc(options))
            elif function.__name__ not in OPEN_ENDED:
                faults.append(f"**{one.name} hides its keywords")
    return faults


def own_doc(cls):
    """Not the one that a dataclass or a named tuple makes up."""
    return ast.get_docstring(ast.parse(inspect.getsource(cls)).body[0]) or ""


def fields_without_a_docstring(cls):
    body = ast.parse(inspect.getsource(cls)).body[0].body
    for node, after in pairwise([*body, None]):
        bare = isinstance(node, ast.AnnAssign) and not isinstance(after, ast.Expr)
        if bare and not node.target.id.startswith("_") and node.target.id != "type":
            yield node.target.id


def faults_of_class(cls):
    if not (doc := own_doc(cls)):
        return ["no docstring"]
    if cls in GIVEN:
        return []
    if dataclasses.is_dataclass(cls) or issubclass(cls, BaseModel | tuple) or is_typeddict(cls):
        return undocumented(fields_without_a_docstring(cls), doc)
    ours = getattr(cls.__init__, "__module__", "").startswith("evalyard")
    return faults_of_function(cls.__init__, doc) if ours else []


def test_every_public_name_documents_its_arguments():
    faults = {}
    for value in {*exported(), *GIVEN}:
        if inspect.isfunction(value):
            faults[value.__name__] = faults_of_function(value, value.__doc__)
            continue
        faults[value.__name__] = faults_of_class(value)
        for name, doc, method in methods(value):
            faults[f"{value.__name__}.{name}"] = faults_of_function(method, doc)
    assert len(faults) > 250
    assert {name: found for name, found in faults.items() if found} == {}


def test_the_page_lists_every_module_that_exports_names():
    stubs = (REPOSITORY / "evalyard").rglob("__init__.pyi")
    packages = {".".join(stub.parent.relative_to(REPOSITORY).parts) for stub in stubs}
    assert set(MODULES) == packages | {"evalyard.expect"}


def test_the_keywords_of_run_are_the_flags_of_the_command():
    flags = {field.alias or name for name, field in RunOptions.model_fields.items()}
    assert set(RunFlags.__annotations__) == flags - {"selector", "filters", "dry"} | {"tag"}


def test_the_version_is_the_installed_one_and_costs_no_import():
    code = "import evalyard, sys; print(evalyard.__version__, 'importlib.metadata' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == [version("evalyard"), "False"]
