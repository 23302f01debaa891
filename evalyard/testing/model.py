"""A model server on loopback that answers from a script."""

import json
import threading
from collections.abc import Callable, Iterable
from typing import Any, Self

from evalyard.model.usage import Usage, total_usage
from evalyard.testing.loopback import Loopback, Response
from evalyard.testing.script import HttpError, ModelReply, ModelRequest, Step, ToolUse
from evalyard.testing.wire import anthropic, chat, gemini, responses
from evalyard.testing.wire.protocol import Wire

WIRES: tuple[Wire, ...] = (chat, responses, anthropic, gemini)
_JSON = {"content-type": "application/json"}
_ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}


class ScriptedModel:
    """A model on loopback, for chat completions, Responses, Anthropic Messages and Gemini.

    Use it in a `with` block, which raises at its end whatever the script itself raised.

    Args:
        script: The steps to answer with, in order, or a function from a `ModelRequest` to a step,
            which may be called from several threads at once.
        usage: What each answer bills. Default: 100 input and 20 output tokens.
        port: The port to listen on. Default: a free one.
    """

    def __init__(
        self,
        script: Iterable[Step] | Callable[[ModelRequest], Step],
        *,
        usage: Usage | None = None,
        port: int = 0,
    ) -> None:
        self.requests: list[ModelRequest] = []
        self._script = script if callable(script) else _in_order(script)
        self._usage = usage or Usage(input_tokens=100, output_tokens=20)
        self._port = port
        self._bills: list[Usage] = []
        self._faults: list[Exception] = []

    def __enter__(self) -> Self:
        self._server = Loopback(self._port, self._handle)
        self._port = self._server.server_port
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.stop()
        if self._faults:
            raise self._faults[0]

    @property
    def url(self) -> str:
        """The base URL for any client. Any path may follow it, such as `/v1`."""
        if not self._port:
            raise RuntimeError("ScriptedModel has a URL once it is started by a `with` block.")
        return f"http://127.0.0.1:{self._port}"

    @property
    def billed(self) -> Usage:
        """The sum of what has been billed so far."""
        return total_usage(self._bills)

    def _handle(self, path: str, headers: dict[str, str], content: bytes) -> Response:
        wire = next((wire for wire in WIRES if wire.accepts(path)), None)
        if wire is None:
            return _refusal(HttpError(404, f"The scripted model does not serve {path}."))
        try:
            request = _read(wire, path, headers, json.loads(content))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return _refusal(HttpError(400, f"The request is malformed: {error!r}"))
        self.requests.append(request)
        try:
            return self._answer(wire, request, self._script(request))
        except Exception as error:
            self._faults.append(error)
            return _refusal(HttpError(400, f"The script raised {error!r}"))

    def _answer(self, wire: Wire, request: ModelRequest, step: Step) -> Response:
        if isinstance(step, HttpError):
            return _refusal(step)
        reply = _as_reply(step)
        usage = (reply.usage or self._usage).model_copy(update={"requests": 1})
        response = wire.response(request, reply, usage)
        self._bills.append(usage)
        if request.body.get("stream") or request.path.endswith(":streamGenerateContent"):
            events = list(wire.stream(request, response))
            sent = "".join(events[:-1] if reply.cut else events)
            return Response(200, {"content-type": "text/event-stream"}, sent)
        sent = json.dumps(response)
        return Response(200, _JSON, sent[:-1] if reply.cut else sent)


def _in_order(script: Iterable[Step]) -> Callable[[ModelRequest], Step]:
    steps = iter([script] if isinstance(script, str) else script)
    lock = threading.Lock()

    def next_step(request: ModelRequest) -> Step:
        with lock:
            return next(steps, HttpError(400, "The script has no more replies."))

    return next_step


def _read(wire: Wire, path: str, headers: dict[str, str], body: Any) -> ModelRequest:
    messages, tools = list(wire.messages(body)), wire.tools(body)
    return ModelRequest(path=path, headers=headers, body=body, messages=messages, tools=tools)


def _as_reply(step: object) -> ModelReply:
    match step:
        case ModelReply():
            return step
        case str():
            return ModelReply(step)
        case ToolUse():
            return ModelReply(calls=[step])
    raise TypeError(f"A step is a str, ToolUse, ModelReply or HttpError, not {step!r}.")


def _refusal(error: HttpError) -> Response:
    kind = _ERROR_TYPES.get(error.status, "api_error")
    body = {"type": "error", "error": {"type": kind, "code": kind, "message": error.message}}
    wait = {} if error.retry_after is None else {"retry-after": f"{error.retry_after:g}"}
    return Response(error.status, _JSON | wait, json.dumps(body))
