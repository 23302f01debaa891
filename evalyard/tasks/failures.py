"""What an exception in an attempt means: whose fault it is, and whether to try again."""

import os
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from evalyard.adapters.errors import retry_after_seconds
from evalyard.authoring.runner import AdapterFailure, TurnFailed
from evalyard.authoring.signals import MalformedTurn
from evalyard.model.attempt import ErrorKind, Phase
from evalyard.model.errors import AgentError, AuthoringError, SandboxError, UsageError
from evalyard.runtime.root import OWN_FOLDER, is_project_file, project_relative
from evalyard.runtime.secrets import clip

RETRY_WAITS = (1.0, 2.0, 4.0, 8.0, 16.0)
_EARLY_SECONDS = 5
_EARLY_RETRIES = 2
_HIDDEN = (OWN_FOLDER, f"{os.sep}asyncio{os.sep}")
_HTTPX_ADVICE = "\nFor more information"


@dataclass(frozen=True)
class Failure:
    """`retries` is how many an attempt may have for this reason."""

    message: str
    kind: ErrorKind
    phase: Phase
    retries: int = 0
    retry_after: float | None = None
    traceback: str | None = None


def diagnose(error: BaseException, phase: Phase, *, in_adapter: bool, elapsed: float) -> Failure:
    if isinstance(error, AdapterFailure):
        error, in_adapter = error.__cause__ or error, True
    kind: ErrorKind = "eval"
    retries, retry_after = 0, None
    if isinstance(error, AgentError):
        kind, retry_after = "infra", error.retry_after
        retries = len(RETRY_WAITS) if error.retryable else 0
    elif isinstance(error, SandboxError):
        kind, retries = "infra", len(RETRY_WAITS) if phase == "sandbox" else 0
    elif isinstance(error, UsageError) and phase == "sandbox":
        kind = "infra"
    elif isinstance(error, TurnFailed) or (in_adapter and isinstance(error, _OUR_OWN)):
        kind = "agent"
    elif in_adapter:
        kind, retries, retry_after = _adapter_trouble(error, elapsed)
    return Failure(describe(error), kind, phase, retries, retry_after, _traceback(error))


_OUR_OWN = (AdapterFailure, MalformedTurn, AuthoringError, UsageError)


def _adapter_trouble(error: BaseException, elapsed: float) -> tuple[ErrorKind, int, float | None]:
    """Goes by shape and name, so that HTTP clients and the vendors' SDKs are all understood."""
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        status = _first_of((response, cause), "status_code") or _first_of((cause,), "status")
        if status in (401, 403):
            return "infra", 0, None
        if isinstance(status, int) and (status == 429 or status >= 500):
            header = (_first_of((response, cause), "headers") or {}).get("retry-after")
            return "infra", len(RETRY_WAITS), retry_after_seconds(header)
        if {"TransportError", "ConnectionError"} & {base.__name__ for base in type(cause).mro()}:
            return "infra", len(RETRY_WAITS), None
    return "agent", _EARLY_RETRIES if elapsed < _EARLY_SECONDS else 0, None


def _first_of(holders: tuple[object, ...], name: str) -> Any:
    return next(filter(None, (getattr(holder, name, None) for holder in holders)), None)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(8):
        if error is None:
            return
        yield error
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            reason = getattr(error, "reason", None)  # Where urllib keeps the cause.
            error = reason if isinstance(reason, BaseException) else error.__cause__


def describe(error: BaseException) -> str:
    """The exception in a line or two, with the last place in the project that it passed."""
    if isinstance(error, (*_OUR_OWN, AgentError, SandboxError, TurnFailed)):
        text = str(error)
    else:
        text = "".join(traceback.format_exception_only(error)).strip()
        if url := _requested_url(error):
            text += "" if url in text else f" ({url})"
        if body := _response_body(error):
            text = f"{text.partition(_HTTPX_ADVICE)[0]}\nIt answered: {clip(body, 500)}"
    places = [
        f"{project_relative(frame.f_code.co_filename)}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if is_project_file(frame.f_code.co_filename)
    ]
    text = clip(text, 4000)
    return f"{places[-1]}: {text}" if places and places[-1] not in text else text


def _response_body(error: BaseException) -> str:
    """Where a service says what it did not like, which httpx leaves out of its message."""
    if type(error).__name__ == "HTTPStatusError":
        with suppress(KeyError, RuntimeError):  # A stream that was not read has none.
            return " ".join(vars(error)["response"].text[:100_000].split())
    return ""


def _requested_url(error: BaseException) -> str | None:
    url = getattr(vars(error).get("_request"), "url", None)
    return f"{url.scheme}://{url.netloc.decode()}{url.path}" if url else None


def _traceback(error: BaseException) -> str | None:
    if isinstance(error, AuthoringError):  # Its message names the line.
        return None
    report = traceback.TracebackException.from_exception(error)
    shown = [f for f in report.stack if not any(part in f.filename for part in _HIDDEN)]
    report.stack = traceback.StackSummary.from_list(shown or report.stack)
    return "".join(report.format())
