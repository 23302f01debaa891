"""The two OpenAI APIs that `chat_agent` speaks. Its history is always kept as chat messages."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from evalyard.adapters.converters.chat import from_chat_completion
from evalyard.adapters.converters.responses import from_responses
from evalyard.gateway.messages import Endpoint, Json
from evalyard.model.errors import AgentError
from evalyard.model.turn import Turn

if TYPE_CHECKING:
    from evalyard.gateway.attempt import AttemptGateway

_REASONING_FIELDS = ("reasoning_content", "reasoning_details", "thinking_blocks", "extra_content")
_ITEMS = "response_items"
_TOOLS_ONLY_ON_RESPONSES = re.compile(r"gpt-(5\.[6-9]|[6-9])")
_POINTS_TO_RESPONSES = re.compile(r"answered 40[04]: .*(v1/responses|responses api)", re.I | re.S)


class Step(NamedTuple):
    """One answer of the model."""

    turn: Turn
    with_calls: Json
    """Its message for the history, if its tool calls are going to be answered."""
    without_calls: Json


def starts_on_responses(endpoint: Endpoint, body: Json) -> bool:
    """Other servers offer the same models through chat completions, and may have nothing else."""
    return endpoint.shown.startswith("https://api.openai.com/") and _takes_no_tools(body)


def needs_responses(refusal: AgentError, body: Json) -> bool:
    """Whether a refusal of chat completions means that the Responses API would do."""
    message = str(refusal)
    bad_request = "answered 400" in message
    return bool(_POINTS_TO_RESPONSES.search(message)) or (bad_request and _takes_no_tools(body))


def _takes_no_tools(body: Json) -> bool:
    return "tools" in body and bool(_TOOLS_ONLY_ON_RESPONSES.match(body.get("model", "")))


async def ask_chat(gateway: "AttemptGateway", endpoint: Endpoint, body: Json) -> Step:
    if body.get("stream"):
        body = {"stream_options": {"include_usage": True}, **body}
    call = await gateway.complete(endpoint, "/chat/completions", body, "agent")
    reply = call.good_reply()
    message = reply["choices"][0]["message"]
    whole = {key: value for key, value in message.items() if value is not None}
    reasoning = {key: whole[key] for key in _REASONING_FIELDS if key in whole}
    spoken = {"role": "assistant", "content": message.get("content") or "", **reasoning}
    turn = from_chat_completion(reply | {"usage": None})
    return Step(turn.model_copy(update={"usage": call.usage}), whole, spoken)


async def ask_responses(gateway: "AttemptGateway", endpoint: Endpoint, body: Json) -> Step:
    """Takes the same chat completions body as `ask_chat`."""
    call = await gateway.complete(endpoint, "/responses", _responses_body(body), "agent")
    reply = call.good_reply()
    turn = from_responses(reply | {"usage": None})
    text = "\n".join(event.text for event in turn.events if event.type == "message")
    spoken = {"role": "assistant", "content": text}
    whole = spoken | {_ITEMS: reply["output"]}
    # The API refuses a call that has no result, and reasoning that nothing follows.
    last = whole if turn.status == "completed" else spoken
    return Step(turn.model_copy(update={"usage": call.usage}), whole, last)


def _responses_body(chat: Json) -> Json:
    """Nothing is stored at the provider, so reasoning travels back and forth, encrypted."""
    body: Json = {"store": False, "include": ["reasoning.encrypted_content"]}
    for key, value in chat.items():
        match key:
            case "messages":
                body["input"] = [item for message in value for item in _items(message)]
            case "tools":
                body[key] = [_flat(tool, strict=False) for tool in value]
            case "tool_choice" if isinstance(value, dict):
                body[key] = _flat(value)
            case "max_tokens" | "max_completion_tokens":
                body["max_output_tokens"] = value
            case "reasoning" | "text":
                body[key] = value | body.get(key, {})
            case "reasoning_effort":
                body["reasoning"] = body.get("reasoning", {}) | {"effort": value}
            case "response_format":
                body["text"] = body.get("text", {}) | {"format": _flat(value)}
            case "verbosity":
                body["text"] = body.get("text", {}) | {key: value}
            case _:
                body[key] = value
    return body


def _flat(typed: Json, **defaults: object) -> Json:
    """Chat completions nest an object's fields under its type, and Responses do not."""
    kind = typed["type"]
    return {"type": kind, **defaults, **typed[kind]} if kind in typed else typed


def _items(message: Json) -> Iterator[Json]:
    role, content = message["role"], message.get("content")
    if _ITEMS in message:
        yield from message[_ITEMS]
    elif role == "tool":
        yield {
            "type": "function_call_output",
            "call_id": message["tool_call_id"],
            "output": content,
        }
    elif isinstance(content, list):
        yield {"role": role, "content": [_input_part(part) for part in content]}
    elif content or role == "user":
        yield {"role": role, "content": content}
    for call in message.get("tool_calls") or ():
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def _input_part(part: Json) -> Json:
    match part["type"]:
        case "text":
            return {"type": "input_text", "text": part["text"]}
        case "image_url":
            return {"type": "input_image", "image_url": part["image_url"]["url"]}
        case "file":
            return {"type": "input_file", **part["file"]}
    return part
