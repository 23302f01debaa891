"""OpenAI's chat completions."""

import json
from collections.abc import Iterator

from evalyard.adapters.converters.reading import text_of
from evalyard.model.usage import Usage
from evalyard.testing.script import ModelReply, ModelRequest, new_id
from evalyard.testing.wire.protocol import Json, halves, openai_usage


def accepts(path: str) -> bool:
    return path.endswith("/chat/completions")


def messages(body: Json) -> Iterator[tuple[str, str]]:
    for message in body["messages"]:
        yield message["role"].replace("developer", "system"), text_of(message.get("content"))


def tools(body: Json) -> dict[str, Json]:
    functions = [tool["function"] for tool in body.get("tools") or () if "function" in tool]
    return {function["name"]: function.get("parameters", {}) for function in functions}


def response(request: ModelRequest, reply: ModelReply, usage: Usage) -> Json:
    message: Json = {"role": "assistant", "content": reply.text or (None if reply.calls else "")}
    if reply.thinking:
        message["reasoning_content"] = reply.thinking
    if reply.calls:
        message["tool_calls"] = [
            {
                "id": call.id or new_id("call"),
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for call in reply.calls
        ]
    finish = "tool_calls" if reply.calls else "stop"
    return {
        "id": new_id("chatcmpl"),
        "object": "chat.completion",
        "created": 1,
        "model": request.model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": openai_usage(usage, "prompt", "completion"),
    }


def stream(request: ModelRequest, response: Json) -> Iterator[str]:
    def chunk(choices: list[Json], usage: Json | None = None) -> str:
        fields = {"object": "chat.completion.chunk", "choices": choices, "usage": usage}
        return f"data: {json.dumps(response | fields)}\n\n"

    [choice] = response["choices"]
    for delta in _deltas(choice["message"]):
        yield chunk([{"index": 0, "delta": delta, "finish_reason": None}])
    yield chunk([{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}])
    if (request.body.get("stream_options") or {}).get("include_usage"):
        yield chunk([], response["usage"])
    yield "data: [DONE]\n\n"


def _deltas(message: Json) -> Iterator[Json]:
    yield {"role": "assistant"}
    for key in ("reasoning_content", "content"):
        if message.get(key):
            yield from ({key: half} for half in halves(message[key]))
    for index, call in enumerate(message.get("tool_calls", ())):
        first, second = halves(call["function"]["arguments"])
        opening = call | {"index": index, "function": call["function"] | {"arguments": first}}
        yield {"tool_calls": [opening]}
        yield {"tool_calls": [{"index": index, "function": {"arguments": second}}]}
