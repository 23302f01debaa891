"""A chat completions request as OpenAI's Responses API takes it."""

import re
from collections.abc import Iterator

from evalyard.gateway.messages import Json

ITEMS = "response_items"
"""The key under which a chat message keeps the output items that it was made from."""
_POINTS_TO_RESPONSES = re.compile(r"answered 40[04]: .*(v1/responses|responses api)", re.I | re.S)


def points_to_responses(refusal: str) -> bool:
    """Whether a refusal of chat completions says to use the Responses API."""
    return bool(_POINTS_TO_RESPONSES.search(refusal))


def responses_body(chat: Json) -> Json:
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
    if ITEMS in message:
        yield from message[ITEMS]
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
