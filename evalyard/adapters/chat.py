"""`chat_agent`: a ready agent for any OpenAI-compatible endpoint."""

import base64
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, JsonValue, PositiveInt, StrictBool, StrictStr

from evalyard.adapters.agent import Agent
from evalyard.adapters.chat_apis import (
    Step,
    ask_chat,
    ask_responses,
    needs_responses,
    starts_on_responses,
)
from evalyard.adapters.context import AgentContext
from evalyard.adapters.converters.turns import whole_turn
from evalyard.adapters.function_tools import FunctionTools
from evalyard.gateway.messages import Endpoint, Json
from evalyard.gateway.tokens import combined
from evalyard.model.base import InputModel
from evalyard.model.checking import build
from evalyard.model.errors import AgentError, AuthoringError
from evalyard.model.events import ActionCalled, ActionResult, Event
from evalyard.model.turn import InputFile, Turn, TurnInput
from evalyard.model.usage import Usage
from evalyard.scoring.arguments import key_variable

Api = Literal["chat", "responses"]


class _Options(InputModel):
    base_url: Annotated[StrictStr, Field(pattern=r"^https?://[^/\s]")]
    api_key_env: Annotated[StrictStr | None, AfterValidator(key_variable)]
    model: StrictStr | None
    system: StrictStr | None
    tools: Sequence[Callable[..., Any]]
    params: dict[str, JsonValue]
    max_steps: PositiveInt
    stream: StrictBool
    api: Api | None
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
    api: Api | None = None,
    name: str = "chat",
    revision: str | None = None,
) -> Agent:
    """A remote agent that keeps history, attaches files and runs Python functions as tools.

    Args:
        base_url: An OpenAI-compatible endpoint.
        api_key_env: The variable that holds the key. Without it, no key is sent.
        model: The model to ask when the experiment names none.
        system: The system prompt.
        tools: Functions that the model may call.
        params: More fields for every request's body.
        max_steps: The number of requests after which a turn fails.
        stream: Whether to ask for streamed replies.
        api: "chat" or "responses". By default it is chat completions, unless the model needs
            the Responses API.
        name: The agent's name in results.
        revision: The version of the system under test. Passes are reused only when it is stated.
    """
    options = build(_Options, "chat_agent", locals() | {"params": params or {}})
    chat = _Chat(options)
    shown: Json = {"base_url": chat.endpoint.shown, "tools": chat.tools.schemas}
    return Agent(
        kind="remote",
        send=chat.send,
        name=name,
        revision=revision,
        options=options.model_dump(exclude={"tools"} if api else {"tools", "api"}) | shown,
        preflight=chat.preflight,
    )


class _Chat:
    def __init__(self, options: _Options) -> None:
        self.options = options
        self.endpoint = Endpoint(options.base_url, options.api_key_env)
        self.tools = FunctionTools(options.tools)

    def preflight(self, backend: object) -> None:
        from evalyard.gateway.client import warm_up

        warm_up()
        self.endpoint.key_header()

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
            answer = await self._ask(messages, ctx)
            step = answer.turn
            events += step.events
            usages.append(step.usage)
            calls = [event for event in step.events if isinstance(event, ActionCalled)]
            if step.status == "failed" or not calls:
                messages.append(answer.without_calls)
                whole = {"events": tuple(events), "usage": combined(usages)}
                return step.model_copy(update=whole | {"events_complete": True})
            messages.append(answer.with_calls)
            for call in calls:
                ctx.keep(Turn(events=tuple(events), usage=combined(usages)))
                events.append(result := await self.tools.run(call))
                messages.append(_tool_message(result))
            ctx.keep(Turn(events=tuple(events), usage=combined(usages)))
        failure = f"The model was still calling tools after max_steps={self.options.max_steps}."
        return whole_turn(events, combined(usages), failure=failure)

    async def _ask(self, messages: list[Json], ctx: AgentContext) -> Step:
        body, endpoint = self._body(messages, ctx), self.endpoint
        api = self.options.api or ctx.session.state.get(self)
        if api == "responses" or (api is None and starts_on_responses(endpoint, body)):
            return await ask_responses(ctx.gateway, endpoint, body)
        try:
            return await ask_chat(ctx.gateway, endpoint, body)
        except AgentError as refusal:
            if api == "chat" or not needs_responses(refusal, body):
                raise
        # Each session finds this out for itself, so that every attempt makes the same requests.
        ctx.session.state[self] = "responses"
        return await ask_responses(ctx.gateway, endpoint, body)

    def _body(self, messages: list[Json], ctx: AgentContext) -> Json:
        optional = {
            "model": ctx.model or self.options.model,
            "reasoning_effort": ctx.reasoning_effort,
            "tools": self.tools.schemas,
        }
        return {
            **({"stream": True} if self.options.stream else {}),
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
