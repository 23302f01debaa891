"""OpenAI's Responses API."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from evalyard.adapters.converters.reading import text_of
from evalyard.model.usage import Usage
from evalyard.testing.script import ModelReply, ModelRequest, ToolUse, new_id
from evalyard.testing.wire.protocol import Json, halves, named_event, openai_usage


def accepts(path: str) -> bool:
    return path.endswith("/responses")


def messages(body: Json) -> Iterator[tuple[str, str]]:
    if body.get("instructions"):
        yield "system", body["instructions"]
    for item in _input(body):
        if item.get("type", "").endswith("call_output"):
            yield "tool", text_of(item.get("output"))
        elif "content" in item and "role" in item:
            yield item["role"].replace("developer", "system"), text_of(item["content"])


def tools(body: Json) -> dict[str, Json]:
    return {name: tool.get("parameters") or {} for name, tool in _offered(body).items()}


def _input(body: Mapping[str, Any]) -> list[Json]:
    given = body.get("input", [])
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def _offered(body: Mapping[str, Any]) -> dict[str, Json]:
    """Codex lists its tools in an `additional_tools` input item, and some in namespaces."""

    def flatten(holders: Iterable[Mapping[str, Any]]) -> Iterator[Json]:
        for holder in holders:
            for tool in holder.get("tools") or ():
                if holder.get("type") == "namespace":
                    tool = tool | {"namespace": holder["name"]}
                yield from flatten([tool]) if "tools" in tool else [tool]

    return {tool.get("name") or tool["type"]: tool for tool in flatten([body, *_input(body)])}


def response(request: ModelRequest, reply: ModelReply, usage: Usage) -> Json:
    output: list[Json] = []
    if reply.thinking:
        summary = [{"type": "summary_text", "text": reply.thinking}]
        output.append({"type": "reasoning", "id": new_id("rs"), "summary": summary})
    if reply.text or not reply.calls:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        message = {"type": "message", "role": "assistant", "status": "completed"}
        output.append(message | {"id": new_id("msg"), "content": content})
    offered = _offered(request.body)
    output += [_call(call, offered.get(call.name, {})) for call in reply.calls]
    return {
        "id": new_id("resp"),
        "object": "response",
        "created_at": 1,
        "model": request.model,
        "status": "completed",
        "output": output,
        "usage": openai_usage(usage, "input", "output"),
    }


def _call(call: ToolUse, tool: Json) -> Json:
    item = {"call_id": call.id or new_id("call"), "name": call.name, "status": "completed"}
    if "namespace" in tool:
        item["namespace"] = tool["namespace"]
    if tool.get("type") == "custom":
        return item | {"type": "custom_tool_call", "id": new_id("ctc"), "input": call.arguments}
    return item | {"type": "function_call", "id": new_id("fc"), "arguments": call.arguments}


def stream(request: ModelRequest, response: Json) -> Iterator[str]:
    for number, (kind, fields) in enumerate(_events(response)):
        yield named_event(f"response.{kind}", sequence_number=number, **fields)


def _events(response: Json) -> Iterator[tuple[str, Json]]:
    yield "created", {"response": response | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(response["output"]):
        opening = item | {"content": []} if item["type"] == "message" else item
        yield "output_item.added", {"output_index": index, "item": opening}
        for part in item.get("content", ()):
            place = {"output_index": index, "content_index": 0, "item_id": item["id"]}
            yield "content_part.added", place | {"part": part | {"text": ""}}
            for half in halves(part["text"]):
                yield "output_text.delta", place | {"delta": half, "logprobs": []}
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": response}
