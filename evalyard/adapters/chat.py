"""`chat_agent`: a ready agent for any OpenAI-compatible endpoint."""

import base64
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, Field, JsonValue, PositiveInt, StrictBool, StrictStr

from evalyard.adapters.agent import Agent
from evalyard.adapters.completions import Endpoint, Json
from evalyard.adapters.context import AgentContext
from evalyard.adapters.converters.chat import from_chat_completion
from evalyard.adapters.converters.turns import whole_turn
from evalyard.adapters.function_tools import FunctionTools
from evalyard.model.base import InputModel
from evalyard.model.checking import build
from evalyard.model.errors import AuthoringError
from evalyard.model.events import ActionCalled, ActionResult, Event
from evalyard.model.turn import InputFile, Turn, TurnInput
from evalyard.model.usage import Usage
from evalyard.scoring.arguments import key_variable
from evalyard.scoring.tokens import combined

_STREAM = {"stream": True, "stream_options": {"include_usage": True}}


class _Options(InputModel):
    base_url: Annotated[StrictStr, Field(pattern=r"^https?://[^/\s]")]
    api_key_env: Annotated[StrictStr | None, AfterValidator(key_variable)]
    model: StrictStr | None
    system: StrictStr | None
    tools: Sequence[Callable[..., Any]]
    params: dict[str, JsonValue]
    max_steps: PositiveInt
    stream: StrictBool
    name: StrictStr
    revision: StrictStr | None


def chat_agent(
    base_url: str,
    *,
    api_key_env: str | None = None,
    model: str | None = None,
    system: str | None = None,
    tools: Sequence[Callable[..., Any]] = (),
    params: Mapping[str, Any] | None = None,
    max_steps: int = 25,
    stream: bool = True,
    name: str = "chat",
    revision: str | None = None,
) -> Agent:
    """A remote agent that keeps history, attaches files and runs Python functions as tools.

    A key is sent only when `api_key_env` names its variable. The experiment's model wins over
    `model`, and `params` joins every request's body. A turn fails after `max_steps` requests.
    """
    options = build(_Options, "chat_agent", locals() | {"params": params or {}})
    chat = _Chat(options)
    shown: Json = {"base_url": chat.endpoint.shown, "tools": chat.tools.schemas}
    return Agent(
        kind="remote",
        send=chat.send,
        name=name,
        revision=revision,
        options=options.model_dump(exclude={"tools"}) | shown,
        preflight=chat.preflight,
    )


class _Chat:
    def __init__(self, options: _Options) -> None:
        self.options = options
        self.endpoint = Endpoint(options.base_url, options.api_key_env)
        self.tools = FunctionTools(options.tools)

    def preflight(self, backend: object) -> None:
        self.endpoint.headers()

    async def send(self, input: TurnInput, ctx: AgentContext) -> Turn:
        history = ctx.session.history()
        messages = history.get()
        if self.options.system and not messages:
            messages.append({"role": "system", "content": self.options.system})
        messages.append({"role": "user", "content": _content(input)})
        turn = await self._converse(messages, ctx)
        history.commit(messages)
        return turn

    async def _converse(self, messages: list[Json], ctx: AgentContext) -> Turn:
        """Asks until the model calls no more tools, and adds all that is said to `messages`."""
        events: list[Event] = []
        usages: list[Usage | None] = []
        for _ in range(self.options.max_steps):
            completion = await self.endpoint.complete(ctx.http, self._body(messages, ctx))
            message = completion["choices"][0]["message"]
            step = from_chat_completion(completion)
            events += step.events
            usages.append(step.usage)
            calls = [event for event in step.events if isinstance(event, ActionCalled)]
            if step.status == "failed" or not calls:
                messages.append({"role": "assistant", "content": message.get("content") or ""})
                whole = {"events": tuple(events), "usage": combined(usages)}
                return step.model_copy(update=whole | {"events_complete": True})
            messages.append({key: value for key, value in message.items() if value is not None})
            for call in calls:
                ctx.keep(Turn(events=tuple(events), usage=combined(usages)))
                events.append(result := await self.tools.run(call))
                messages.append(_tool_message(result))
            ctx.keep(Turn(events=tuple(events), usage=combined(usages)))
        failure = f"The model was still calling tools after max_steps={self.options.max_steps}."
        return whole_turn(events, combined(usages), failure=failure)

    def _body(self, messages: list[Json], ctx: AgentContext) -> Json:
        optional = {
            "model": ctx.model or self.options.model,
            "reasoning_effort": ctx.reasoning_effort,
            "tools": self.tools.schemas,
        }
        return {
            **(_STREAM if self.options.stream else {}),
            **self.options.params,
            **{key: value for key, value in optional.items() if value},
            "messages": messages,
        }


def _tool_message(result: ActionResult) -> Json:
    output = result.output
    content = output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)
    return {"role": "tool", "tool_call_id": result.call_id, "content": content}


def _content(input: TurnInput) -> str | list[Json]:
    if not input.files:
        return input.text
    text = [{"type": "text", "text": input.text}] if input.text else []
    return [*text, *map(_file_part, input.files)]


def _file_part(file: InputFile) -> Json:
    kind, _, subtype = file.mime_type.partition("/")
    if kind == "image":
        return {"type": "image_url", "image_url": {"url": file.data_url}}
    if kind == "audio":
        encoding = "mp3" if subtype == "mpeg" else subtype.removeprefix("x-")
        return {
            "type": "input_audio",
            "input_audio": {"data": file.data_base64, "format": encoding},
        }
    name = file.filename or "file"
    if kind == "text" or subtype in ("json", "xml", "yaml"):  # Few servers take these as files.
        try:
            text = base64.b64decode(file.data_base64).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise AuthoringError(f"The attachment {name} is not UTF-8. Save it as UTF-8.") from None
        return {"type": "text", "text": f"{name}:\n{text}"}
    return {"type": "file", "file": {"filename": name, "file_data": file.data_url}}
