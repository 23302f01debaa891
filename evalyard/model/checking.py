"""Turns a user's keywords into a model, or into an error that guesses what they meant."""

import reprlib
from collections.abc import Callable, Iterator, Mapping
from functools import wraps
from typing import Any, TypeVar, cast, get_args

from pydantic import BaseModel, ValidationError

from evalyard.model.errors import UsageError, did_you_mean

F = TypeVar("F", bound=Callable[..., Any])
M = TypeVar("M", bound=BaseModel)

# A credential that is cut in the middle could no longer be found and masked.
_BRIEF = reprlib.Repr()
_BRIEF.maxstring = 400
_OTHERS_NAMES = {"prompt_tokens": "input_tokens", "completion_tokens": "output_tokens"}


def build(model: type[M], caller: str, fields: Mapping[str, Any]) -> M:
    try:
        return model(**fields)
    except ValidationError as error:
        raise UsageError(f"{caller}: {explain(error, model)}") from None


def keywords_of(model: type[BaseModel]) -> Callable[[F], F]:
    """For a function whose keywords are the model's fields: a wrong call is a `UsageError`."""

    def decorate(function: F) -> F:
        caller = function.__name__

        @wraps(function)
        def checked(*args: Any, **fields: Any) -> Any:
            if args:
                raise UsageError(f"{caller} takes only keywords, such as {caller}(name=value).")
            if fields.keys() - model.model_fields.keys():
                build(model, caller, fields)  # It raises, and guesses which field was meant.
            return function(**fields)

        return cast(F, checked)

    return decorate


def explain(error: ValidationError, model: type[BaseModel]) -> str:
    """The first problem as a sentence. An unknown field comes first: it is often the cause."""
    problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    # Pydantic names the branches of a union in the path too, as in `list[str]`.
    parts = [str(part) for part in problem["loc"] if "[" not in str(part)]
    field = ".".join(parts)
    if problem["type"] == "extra_forbidden":
        known = model.model_fields if len(parts) == 1 else _field_names(model, set())
        hint = did_you_mean(_OTHERS_NAMES.get(parts[-1], parts[-1]), known)
        return f"unknown field {field!r}.{hint}"
    if problem["type"] == "missing":
        return f"the field {field!r} is required."
    message = problem["msg"].removeprefix("Value error, ")
    if isinstance(problem["input"], str) and problem["type"] in ("sequence_str", "tuple_type"):
        message = f"Give a list, as in [{_BRIEF.repr(problem['input'])}]"
    return f"{field or 'the value'} is {_BRIEF.repr(problem['input'])}. {message}."


def _field_names(annotation: Any, seen: set[Any]) -> Iterator[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        if annotation not in seen:
            seen.add(annotation)
            for name, field in annotation.model_fields.items():
                yield name
                yield from _field_names(field.annotation, seen)
    else:
        for argument in get_args(annotation):
            yield from _field_names(argument, seen)
