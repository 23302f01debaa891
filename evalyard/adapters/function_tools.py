"""Python functions as a chat model's tools."""

import inspect
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal, cast

from pydantic import PydanticUserError, TypeAdapter, validate_call

from evalyard.adapters.converters.reading import plain
from evalyard.model.errors import AgentError, UsageError
from evalyard.model.events import ActionCalled, ActionResult
from evalyard.runtime.threads import call


class FunctionTools:
    """Each tool has its function's name, docstring and parameters."""

    def __init__(self, functions: Iterable[Callable[..., Any]]) -> None:
        self.schemas: list[dict[str, Any]] = []
        self._functions: dict[str, Callable[..., Any]] = {}
        for function in functions:
            schema = _schema(function)
            if schema["name"] in self._functions:
                raise UsageError(f"chat_agent: two tools are named {schema['name']!r}.")
            self.schemas.append({"type": "function", "function": schema})
            self._functions[schema["name"]] = validate_call(function)

    async def run(self, called: ActionCalled) -> ActionResult:
        """A bad call or an exception is a `failed` result, for the model to recover from."""
        started = time.monotonic()
        status: Literal["completed", "failed"]
        try:
            output, status = plain(await call(self._bind(called))), "completed"
        except AgentError:
            raise
        except Exception as error:
            output, status = f"{type(error).__name__}: {error}", "failed"
        took = time.monotonic() - started
        return ActionResult(call_id=called.call_id, output=output, status=status, duration_s=took)

    def _bind(self, called: ActionCalled) -> Callable[[], Any]:
        if called.name not in self._functions:
            raise LookupError(f"there is no tool named {called.name!r}")
        if not isinstance(called.input, dict):
            raise ValueError("the arguments are not a JSON object")
        return partial(self._functions[called.name], **called.input)


def _schema(function: Callable[..., Any]) -> dict[str, Any]:
    if not inspect.isroutine(function) or not function.__name__.isidentifier():
        raise UsageError(f"chat_agent: the tool {function!r} is not a named function.")
    try:
        parameters = TypeAdapter[Any](cast(Any, function)).json_schema()
    except PydanticUserError as error:
        cause = error.message.splitlines()[0]
        raise UsageError(
            f"chat_agent: the tool {function.__name__} has no schema. {cause}"
        ) from None
    description = inspect.getdoc(function) or ""
    return {"name": function.__name__, "description": description, "parameters": parameters}
