"""What an exception in an attempt means: whose fault it is, and whether to try again."""

import os
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from evalyard.authoring.runner import AdapterFailure, TurnFailed
from evalyard.authoring.signals import MalformedTurn
from evalyard.gateway.errors import (
    error_for_status,
    is_account_trouble,
    is_context_exceeded,
    retry_after_seconds,
)
from evalyard.model.attempt import ErrorKind, Phase
from evalyard.model.errors import AgentError, AuthoringError, SandboxError, UsageError
from evalyard.runtime.root import OWN_FOLDER, is_project_file, project_relative
from evalyard.runtime.secrets import clip

RETRY_WAITS = (1.0, 2.0, 4.0, 8.0, 16.0)
_HIDDEN = (OWN_FOLDER, f"{os.sep}asyncio{os.sep}")
_HTTPX_ADVICE = "\nFor more information"
_OUR_OWN = (AdapterFailure, MalformedTurn, AuthoringError, UsageError)

# By class name, so that no client need be imported.
_CONNECTION_ERRORS = {
    *("ConnectionError", "gaierror", "IncompleteRead"),  # Python, requests, botocore
    *("NetworkError", "TimeoutException", "RemoteProtocolError", "ProxyError"),  # httpx
    *("ClientConnectionError", "ClientPayloadError"),  # aiohttp
    *("ReadTimeout", "ChunkedEncodingError"),  # requests
    *("APIConnectionError", "ConnectionClosedError"),  # the vendors' SDKs, websockets
}


@dataclass(frozen=True)
class Failure:
    """`retries` is how many an attempt may have for this reason."""

    message: str
    kind: ErrorKind
    phase: Phase
    retries: int = 0
    retry_after: float | None = None
    traceback: str | None = None
    sandbox_lost: bool = False
    """The sandbox failed under the test, so the assertions so far show nothing."""


def diagnose(error: BaseException, phase: Phase, *, in_adapter: bool) -> Failure:
    """Only what is known to be transient is retried, since a retry hides the agent's own bugs."""
    if isinstance(error, AdapterFailure):
        error, in_adapter = error.__cause__ or error, True
    failure = Failure(describe(error), "eval", phase, traceback=_traceback(error))
    if isinstance(error, SandboxError):
        return replace(failure, kind="infra", retries=len(RETRY_WAITS) if phase == "sandbox" else 0)
    if isinstance(error, UsageError) and phase == "sandbox":
        return replace(failure, kind="infra")
    if isinstance(error, TurnFailed):
        return replace(failure, kind="agent")
    if not in_adapter and not isinstance(error, AgentError):
        return failure
    if in_adapter and any(is_context_exceeded(_said(cause)) for cause in _causes(error)):
        return replace(failure, kind="agent")
    if (trouble := _outside_trouble(error)) is None:
        return replace(failure, kind="agent")
    retries = len(RETRY_WAITS) if trouble.retryable else 0
    return replace(failure, kind="infra", retries=retries, retry_after=trouble.retry_after)


def lost_sandbox(problem: str, phase: Phase) -> Failure:
    """It takes the place of whatever the agent and the test made of the sandbox's end."""
    return Failure(problem, "infra", phase, len(RETRY_WAITS), sandbox_lost=True)


def _outside_trouble(error: BaseException) -> AgentError | None:
    """The trouble outside the agent that this exception stands for, if it is a known one.

    It goes by shape and name, so that HTTP clients and the vendors' SDKs are all understood.
    """
    if isinstance(error, _OUR_OWN):
        return None
    for cause in _causes(error):
        if isinstance(cause, AgentError):
            return cause
        if status := _http_status(cause):
            headers = _first_of((getattr(cause, "response", None), cause), "headers") or {}
            wait = retry_after_seconds(headers.get("retry-after"))
            trouble = error_for_status(_said(cause), status, wait)
            if trouble.retryable or is_account_trouble(_said(cause), status):
                return trouble
        if _CONNECTION_ERRORS & {base.__name__ for base in type(cause).mro()}:
            return AgentError(str(cause), retryable=True)
    return None


def _http_status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = _first_of((response, error), "status_code") or _first_of((response,), "status")
        status = status or _first_of((error,), "status")
    return status if isinstance(status, int) and 400 <= status < 600 else None


def _said(error: BaseException) -> str:
    return f"{''.join(traceback.format_exception_only(error))} {_response_body(error)}"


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
    """Where a service says what it did not like, which httpx and requests leave out."""
    if type(error).__name__ in ("HTTPStatusError", "HTTPError"):
        with suppress(KeyError, AttributeError, RuntimeError):  # An unread stream has none.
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
