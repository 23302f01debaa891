"""Anthropic's Messages API."""

import json
from collections.abc import Iterator

from evalyard.adapters.converters.reading import text_of
from evalyard.model.usage import Usage
from evalyard.testing.script import ModelReply, ModelRequest, new_id
from evalyard.testing.wire.protocol import Json, halves, named_event


def accepts(path: str) -> bool:
    return path.endswith("/messages")


def messages(body: Json) -> Iterator[tuple[str, str]]:
    if body.get("system"):
        yield "system", text_of(body["system"])
    for message in body["messages"]:
        content = message["content"]
        blocks = content if isinstance(content, list) else []
        results = [block for block in blocks if block["type"] == "tool_result"]
        yield from (("tool", text_of(result.get("content"))) for result in results)
        if text_of(content) or not results:
            yield message["role"], text_of(content)


def tools(body: Json) -> dict[str, Json]:
    return {tool["name"]: tool.get("input_schema", {}) for tool in body.get("tools") or ()}


def response(request: ModelRequest, reply: ModelReply, usage: Usage) -> Json:
    content: list[Json] = []
    if reply.thinking:
        content.append({"type": "thinking", "thinking": reply.thinking, "signature": "scripted"})
    if reply.text or not reply.calls:
        content.append({"type": "text", "text": reply.text})
    for call in reply.calls:
        use = {"type": "tool_use", "id": call.id or new_id("toolu"), "name": call.name}
        content.append(use | {"input": json.loads(call.arguments)})
    return {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": content,
        "stop_reason": "tool_use" if reply.calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": usage.input_tokens or 0,
            "output_tokens": usage.output_tokens or 0,
            "cache_read_input_tokens": usage.cache_read_tokens or 0,
            "cache_creation_input_tokens": usage.cache_write_tokens or 0,
        },
    }


def stream(request: ModelRequest, response: Json) -> Iterator[str]:
    usage = response["usage"]
    opening = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    yield named_event("message_start", message=response | opening)
    for index, block in enumerate(response["content"]):
        empty, deltas = _split(block)
        yield named_event("content_block_start", index=index, content_block=block | empty)
        yield from (named_event("content_block_delta", index=index, delta=one) for one in deltas)
        yield named_event("content_block_stop", index=index)
    stop = {"stop_reason": response["stop_reason"], "stop_sequence": None}
    yield named_event("message_delta", delta=stop, usage={"output_tokens": usage["output_tokens"]})
    yield named_event("message_stop")


def _split(block: Json) -> tuple[Json, list[Json]]:
    """The fields that a block opens without, and the deltas that fill them."""
    kind = block["type"]
    if kind == "tool_use":
        pieces = halves(json.dumps(block["input"]))
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in pieces]
    return {kind: ""}, [{"type": f"{kind}_delta", kind: piece} for piece in halves(block[kind])]
