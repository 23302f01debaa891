"""Makes bare `assert` statements record themselves, and lines that check nothing an error.

`instrument` rewrites a module to call the other public functions here.
"""

import ast
import inspect
import operator
import sys
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any

from evalyard.authoring.awaiting import never_awaited
from evalyard.authoring.locations import here
from evalyard.authoring.recorder import active
from evalyard.model.errors import AuthoringError
from evalyard.scoring import arguments
from evalyard.scoring.display import show
from evalyard.scoring.grade import Grade, truth
from evalyard.scoring.matchers import Matcher
from evalyard.scoring.values import is_bare

# No identifier starts with @, so these cannot clash with the module's own names.
_HOOKS, _COMPLAINT = "@asserts", "@complaint"

RECORDED = "Evalyard recorded this as a failed gate."

_COMPARISONS: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "Eq": ("==", operator.eq),
    "NotEq": ("!=", operator.ne),
    "Lt": ("<", operator.lt),
    "LtE": ("<=", operator.le),
    "Gt": (">", operator.gt),
    "GtE": (">=", operator.ge),
    "Is": ("is", operator.is_),
    "IsNot": ("is not", operator.is_not),
    "In": ("in", lambda item, container: item in container),
    "NotIn": ("not in", lambda item, container: item not in container),
}


def instrument(tree: ast.Module) -> ast.Module:
    """The module, rewritten in place. Outside a test its asserts behave as they always do."""
    _Rewriter().visit(tree)
    position = int(ast.get_docstring(tree, clean=False) is not None)
    while position < len(tree.body) and getattr(tree.body[position], "module", "") == "__future__":
        position += 1
    tree.body.insert(position, ast.Import([ast.alias(__name__, _HOOKS)]))
    return ast.fix_missing_locations(tree)


def instrument_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """A rewritten copy of a function whose module was imported as usual, as in a notebook.

    It shares the original's variables. Without source code, the function stays as it is.
    """
    if not isinstance(function, FunctionType):
        return function
    code = function.__code__
    try:
        lines, first = inspect.getsourcelines(code)
        # The `if` makes an indented definition parse with its columns unchanged.
        indented = lines[0][0].isspace()
        tree = ast.parse("\n" * (first - 1 - indented) + "if 1:\n" * indented + "".join(lines))
        found = next(node for node in ast.walk(tree) if isinstance(node, ast.AsyncFunctionDef))
    except (OSError, SyntaxError, StopIteration):
        return function
    found.name, found.decorator_list = "@test", []
    # The hooks become one more variable of an enclosing function, so no global name is needed.
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    cells[_HOOKS] = CellType(sys.modules[__name__])
    names: list[ast.expr] = [ast.Name(name, ast.Store()) for name in cells]
    module = ast.parse("def enclosing(): pass")
    assert isinstance(module.body[0], ast.FunctionDef)
    module.body[0].body = [ast.Assign(names, ast.Constant(None)), _Rewriter().visit(found)]
    new = compile(ast.fix_missing_locations(module), code.co_filename, "exec", dont_inherit=True)
    for name in ("enclosing", "@test"):
        new = next(it for it in new.co_consts if isinstance(it, CodeType) and it.co_name == name)
    closure = tuple(cells[name] for name in new.co_freevars)
    new = new.replace(co_name=code.co_name, co_qualname=code.co_qualname)
    copy = FunctionType(new, function.__globals__, None, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


class _Rewriter(ast.NodeTransformer):
    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        """`if complaint := holds(test): raise failure(complaint, message)`"""
        test = node.test
        if isinstance(test, ast.Compare) and len(test.ops) == 1:
            comparison = ast.Constant(type(test.ops[0]).__name__)
            check = _hook("compares", test.left, comparison, test.comparators[0])
        elif isinstance(test, ast.Tuple) and test.elts:
            check = _hook("always_holds", ast.Constant("Drop the brackets around its message."))
        elif _has_true_side(test):
            check = _hook("always_holds", ast.Constant("Give each side its own test."))
        else:
            check = _hook("holds", test)
        error = _hook("failure", ast.Name(_COMPLAINT, ast.Load()), *filter(None, [node.msg]))
        checked = ast.NamedExpr(ast.Name(_COMPLAINT, ast.Store()), check)
        return ast.copy_location(ast.If(checked, [ast.Raise(error)], []), node)

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        if isinstance(node.value, ast.Call):
            node.value = _hook("drop", node.value)
        elif isinstance(node.value, ast.Attribute):
            node.value = _hook("drop_attribute", node.value)
        elif isinstance(node.value, ast.Compare):
            node.value = _hook("drop_comparison", node.value)
        return node


def _has_true_side(test: ast.expr) -> bool:
    """As in `"yes" or "sure" in reply`, or the same with `and`."""
    sides = test.values if isinstance(test, ast.BoolOp) else ()
    return any(isinstance(side, ast.Constant) and side.value for side in sides)


def _hook(name: str, *values: ast.expr) -> ast.Call:
    function = ast.Attribute(ast.Name(_HOOKS, ast.Load()), name, ast.Load())
    return ast.Call(function, list(values), [])


def holds(value: Any) -> str | None:
    """Records a pass, or returns what to say about the failure."""
    return _passed(presumed=True) if truth(value) else f"the value is {show(value)}"


def compares(left: Any, comparison: str, right: Any) -> str | None:
    """As `holds`, with both sides in the complaint."""
    symbol, compare = _COMPARISONS[comparison]
    _refuse_awaitable(left)
    _refuse_awaitable(right)
    if comparison == "In" and isinstance(left, str) and isinstance(right, str) and active.get():
        arguments.needle(left, "`assert ... in ...`")
    if not compare(left, right):
        return f"{show(left)} {symbol} {show(right)} is false"
    return _passed(presumed=comparison not in ("Eq", "In") or is_bare(left))


def always_holds(mend: str) -> None:
    _refuse(f"this `assert`, or a part of it, always holds. {mend}")


def failure(complaint: str, *message: Any) -> AssertionError:
    """Records the failure at once, so that it counts even if the test catches the error."""
    error = AssertionError(*message)
    if recorder := active.get():
        detail = f"{error}: {complaint}" if message else complaint
        recorder.record("assert", lambda: Grade(0.0, detail))
        error.add_note(RECORDED)
    return error


def drop(value: Any) -> None:
    """Takes the result of a call that is a statement of its own."""
    if inspect.iscoroutine(value):
        _refuse_awaitable(value)
    elif isinstance(value, Matcher):
        _refuse(f"the matcher {value!r} is never applied. Hand it to t.check(value, ...).")


def drop_attribute(value: Any) -> None:
    if inspect.ismethod(value):
        _refuse(f"this line names a method and checks nothing. Call it: {value.__name__}().")


def drop_comparison(value: Any) -> None:
    _refuse(f"this comparison is {show(value)}, and checks nothing. Put `assert` before it.")


def _refuse(problem: str) -> None:
    if recorder := active.get():
        recorder.abort(AuthoringError(f"{here()}: {problem}"))


def _refuse_awaitable(value: Any) -> None:
    if inspect.iscoroutine(value) and (recorder := active.get()):
        value.close()
        recorder.abort(never_awaited("this call", here()))


def _passed(*, presumed: bool) -> str | None:
    """Records a pass, about which there is no complaint."""
    if recorder := active.get():
        recorder.record("assert", lambda: Grade(1.0, presumed=presumed))
    return None
